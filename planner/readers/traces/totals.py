"""Rows that each total the requests of a period. Only a replay needs them one by one."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Self

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.readers.traces.trace import Trace
from planner.spec.errors import InputError
from planner.spec.scenario import MAX_RATE
from planner.spec.units import HOUR, MAX_TOKENS

MAX_PLAYED = 1_000_000
"""The most requests that are synthesised from totals."""

NEEDS_LENGTH = (
    "has totals of tokens, and no count of requests. Give the mean length of a reply, as in "
    '--output 400, or of a prompt with --input; or add a column "requests".'
)


@dataclass(frozen=True)
class Totals:
    """Times are in seconds from the start of the first period with requests. Periods may overlap,
    as those of several keys do. Other fields are as in a `Trace`."""

    name: str
    start: FloatArray
    end: FloatArray
    covers: tuple[float, float]
    """The times between which the file has rows, idle periods too."""
    requests: FloatArray
    is_counted: bool
    """False if the log has only tokens. `requests` are then shares, until `counted` is called."""
    input: FloatArray
    output: FloatArray
    cached: FloatArray | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    starts_at: float | None = None
    first_date: datetime | None = None
    doubt: str | None = None
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return int(self.requests.sum())

    @property
    def duration(self) -> float:
        return float(self.end.max())

    @property
    def step(self) -> float:
        return float((self.end - self.start).max())

    @property
    def rate(self) -> float:
        return len(self) / self.duration

    @property
    def reuse(self) -> float | None:
        return None if self.cached is None else float(self.cached.sum() / self.input.sum())

    def before(self, times: FloatArray) -> FloatArray:
        """The requests before each time, if each period's come evenly."""
        return np.interp(times, *self._so_far)

    @cached_property
    def _so_far(self) -> tuple[FloatArray, FloatArray]:
        """The times at which the rate changes, and the requests before each."""
        rates = self.requests / (self.end - self.start)
        times, place = np.unique(np.concatenate([self.start, self.end]), return_inverse=True)
        # Rounding must leave no rate in an idle period.
        periods = np.cumsum(np.bincount(place, np.repeat([1, -1], len(rates))))
        rate = np.cumsum(np.bincount(place, np.concatenate([rates, -rates]))).clip(0) * (
            periods > 0
        )
        return times, np.concatenate([[0], np.cumsum(rate[:-1] * np.diff(times))])

    def scaled(self, load: float) -> Self:
        covers = self.covers[0] / load, self.covers[1] / load
        return replace(self, start=self.start / load, end=self.end / load, covers=covers)

    def counted(self, input: float | None, output: float | None) -> Self:
        """With the requests that one mean length implies. A row may hold less than a request, so
        all take the file's mean lengths."""
        if self.is_counted:
            return self
        if not (length := output or input):
            raise InputError(NEEDS_LENGTH, place=self.name)
        kind, tokens = ("output", self.output) if output else ("input", self.input)
        order = np.argsort(self.start, kind="stable")
        requests = _whole(tokens[order] / length)
        if (count := requests.sum()) < 2:
            cause = f"{self.name} has only {tokens.sum():,.0f} {kind} tokens: under two requests."
            raise InputError(cause, option=kind)
        rows, share = order[requests > 0], requests[requests > 0] / count
        note = (
            f"The log counts no requests. They are taken as its {kind} tokens ÷ {length:,.6g}, "
            "so the rate is only as right as that length."
        )
        return replace(
            self,
            start=self.start[rows],
            end=self.end[rows],
            requests=requests[requests > 0],
            is_counted=True,
            input=share * self.input.sum(),
            output=share * self.output.sum(),
            cached=None if self.cached is None else share * self.cached.sum(),
            warnings=(note, *self.warnings),
        ).checked(self.name)

    def checked(self, place: str) -> Self:
        """Refuse totals beyond the limits, and add a warning that says what is assumed of them."""
        if (np.maximum(self.input, self.output) > MAX_TOKENS * self.requests).any():
            cause = f"has a request of more than {MAX_TOKENS:,} tokens."
        elif (self.requests > MAX_RATE * (self.end - self.start)).any():
            cause = f"has a period of more than {MAX_RATE:,.0f} requests a second."
        elif not 2 <= self.requests.sum() < 2**53:
            cause = f"totals {self.requests.sum():,.0f} requests, and needs from 2 to 2^53."
        else:
            return replace(self, warnings=(" ".join(self._assumed()), *self.warnings))
        raise InputError(cause, place=place)

    def _assumed(self) -> Iterator[str]:
        yield (
            f"Each row totals the requests of {self.step:,.6g} s. For a replay or a percentile "
            "they are taken to arrive at random within it, all of its mean lengths, so real peaks "
            "and tails are worse."
        )
        if len(self) > MAX_PLAYED:
            first, last = self._busiest()
            yield (
                f"Only the busiest stretch of {MAX_PLAYED:,} is played: "
                f"{(last - first) / HOUR:,.3g} of the {self.duration / HOUR:,.4g} hours."
            )

    def _busiest(self) -> tuple[float, float]:
        """The shortest stretch with `MAX_PLAYED` requests. It starts or ends with a period."""
        times, requests = self._so_far
        if len(self) <= MAX_PLAYED:
            return float(times[0]), float(times[-1])
        firsts = np.concatenate([requests, requests - MAX_PLAYED]).clip(
            0, requests[-1] - MAX_PLAYED
        )
        # Half a request inwards, so that neither end lies across an idle time.
        starts, ends = (np.interp(firsts + n, requests, times) for n in (0.5, MAX_PLAYED - 0.5))
        best = np.argmin(ends - starts)
        return float(starts[best]), float(ends[best])

    def typical(self) -> Trace:
        """One request for each row, of its mean lengths."""
        input, output = (_lengths(tokens / self.requests) for tokens in (self.input, self.output))
        cached = None if self.cached is None else np.rint(self.cached / self.input * input)
        return Trace(self.name, self.start, input, output, _or_none(cached))

    def played(self) -> Trace:
        """Synthetic requests to replay, at random within each period: even gaps hide queueing."""
        first, last = self._busiest()
        start, end = self.start.clip(first, last), self.end.clip(first, last)
        counts = _whole(self.requests * (end - start) / (self.end - self.start)).astype(np.int64)
        row = np.repeat(np.arange(len(counts)), counts)
        times = np.random.default_rng(0).uniform(start[row], end[row]) - first
        order = np.argsort(times, kind="stable")
        # With these ends, the mean rate is the requests over the whole stretch.
        arrival = np.minimum(times[order], span := (last - first) * (1 - 1 / len(row)))
        arrival[[0, -1]] = 0, span

        def shared_out(tokens: FloatArray) -> FloatArray:
            return _whole((tokens / self.requests)[row])[order]

        input = _lengths(shared_out(self.input))
        cached = None if self.cached is None else np.minimum(shared_out(self.cached), input)
        return Trace(
            self.name,
            arrival,
            input,
            _lengths(shared_out(self.output)),
            _or_none(cached),
            self.skipped,
            doubt=self.doubt,
            warnings=self.warnings,
            step=self.step,
        )


def _whole(amounts: FloatArray) -> FloatArray:
    """Whole numbers with the same sum."""
    return np.diff(np.rint(np.cumsum(amounts)), prepend=0)


def _lengths(tokens: FloatArray) -> IntArray:
    return np.rint(tokens).clip(1).astype(np.int64)


def _or_none(tokens: FloatArray | None) -> IntArray | None:
    return None if tokens is None else tokens.astype(np.int64)
