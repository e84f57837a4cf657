"""Time every job. A size or a library that fails loses only that curve, not the whole run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from planner.features.measure.jobs import Bench, Job, Kernel
from planner.physics.tables import Curve
from planner.spec.base import Progress
from planner.spec.choices import Dtype

# Tile boundaries make real kernels a little faster at a larger size, but not by this factor.
_NOISY_FALL = 1.5


@dataclass(frozen=True)
class Timed:
    """A job's times, all from one library."""

    job: Job
    library: str
    dtype: Dtype
    curve: Curve

    @property
    def ran(self) -> str:
        instead = "" if self.dtype == self.job.dtype else f" in place of {self.job.dtype}"
        return f"{self.dtype}{instead} with {self.library}"


def time_jobs(
    bench: Bench, jobs: Sequence[Job], progress: Progress
) -> tuple[list[Timed], list[str]]:
    """The curves that have a point, and remarks on what fell short."""
    total, done = sum(len(job.sizes) for job in jobs), 0
    timed: list[Timed] = []
    remarks: list[str] = []
    for job in jobs:
        kernels = bench.kernels(job)
        for kernel in kernels:
            curve: Curve = {}
            try:
                for size in job.sizes:
                    progress(done + len(curve), total)
                    curve[size] = _seconds(bench, job, kernel, size)
            except MemoryError:
                remarks.append(_cut_short(job, curve, "Memory ran out"))
            except _KernelError as error:
                if kernel is not kernels[-1]:
                    remarks.append(
                        f"{kernel.library} failed in {kernel.dtype}, so the next library was "
                        f"used: {error}"
                    )
                    continue
                remarks.append(_cut_short(job, curve, f"{kernel.library} failed ({error})"))
            if curve:
                timed.append(Timed(job, kernel.library, kernel.dtype, curve))
            break
        done += len(job.sizes)
    progress(total, total)
    return timed, list(
        dict.fromkeys([*_substitutes(timed), *_noise(timed), *bench.remarks, *remarks])
    )


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class _KernelError(Exception):
    """Whatever a library raised: compiled extensions and other releases raise many types."""


def _seconds(bench: Bench, job: Job, kernel: Kernel, size: int) -> float:
    try:
        return bench.seconds(job, kernel, size)
    except MemoryError:
        raise
    except Exception as error:
        raise _KernelError(first_line(error)) from error


def _cut_short(job: Job, curve: Curve, cause: str) -> str:
    if not curve:
        return f"{cause} on {job}: the tables lack it."
    return f"{cause} on {job} at size {job.sizes[len(curve)]:,}: it stops at {max(curve):,}."


def _noise(timed: Sequence[Timed]) -> Iterator[str]:
    falls = [
        (each.curve[small] / each.curve[large], small, large, each.job)
        for each in timed
        for small, large in combinations(sorted(each.curve), 2)
        if each.curve[small] > _NOISY_FALL * each.curve[large] > 0
    ]
    if falls:
        factor, small, large, job = max(falls, key=lambda fall: fall[0])
        yield (
            f"Time falls as the size grows on {len({fall[-1] for fall in falls})} of {len(timed)} "
            f"curves: {job} took {factor:.1f} times as long at size {small:,} as at {large:,}. "
            "The machine may be busy: measure again when it is idle."
        )


def _substitutes(timed: Sequence[Timed]) -> Iterator[str]:
    for wanted, ran in dict.fromkeys((each.job.dtype, each.dtype) for each in timed):
        if wanted != ran:
            same = [each.dtype for each in timed if each.job.dtype == wanted]
            yield (
                f"No {wanted} kernel could run here for {same.count(ran)} of the {len(same)} "
                f"{wanted} shapes: their times are those of {ran}."
            )
