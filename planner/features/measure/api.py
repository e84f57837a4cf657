"""`planner.measure`: time a model's kernels on the local device, and write kernel tables."""

import math
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from planner.features.measure.answer import Measurement, Sizes
from planner.features.measure.folder import Files, check_writable
from planner.features.measure.jobs import Bench, contexts_of, jobs_of
from planner.features.measure.run import first_line, time_jobs
from planner.question.models import resolve_model
from planner.question.options import Amount
from planner.spec import catalogue
from planner.spec.base import Progress
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, located
from planner.spec.files import from_options, user_path
from planner.spec.gpu import Gpu

Amounts = Amount | Sequence[Amount]
"""One amount, several in a list, or several joined by commas."""


def measure(
    model: Reference,
    *,
    out: Reference,
    gpu: Reference | None = None,
    device: str | None = None,
    tp: Amounts | None = None,
    ep: Amounts | None = None,
    batch: Amounts | None = None,
    context: Amounts | None = None,
    weights: str | None = None,
    draft_tokens: Amount = 0,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Measurement:
    """Time the model's decode operators on this machine, and write kernel tables to `out`.

    It needs PyTorch. `progress` is told the steps that are done, and the steps in all.
    Tables that it did not write are replaced only with `overwrite`.
    """
    shape = resolve_model(model)
    lists = {"tp": tp, "ep": ep, "batch": batch, "context": context}
    sizes = from_options(Sizes, {**lists, "weights": weights, "draft_tokens": draft_tokens})
    jobs = jobs_of(shape, sizes)
    with located(option="gpu"):
        name = None if gpu is None else _prefix(gpu)
    folder = _folder(out)
    bench = open_bench(_device(device))
    found = gpu_name(bench.title, bench.memory_mib, catalogue.gpus().values())
    name = name or found
    files = Files.reserve(folder, name, overwrite=overwrite)

    timed, remarks = time_jobs(bench, jobs, progress or (lambda done, total: None))
    if not timed:
        raise InputError(f"nothing could be timed. {remarks[-1]}", option="device")
    tables = files.write(bench.title, timed)

    in_catalogue = name.casefold() in catalogue.gpus()
    if in_catalogue and name.casefold() != found:
        remarks.insert(0, f"The tables are named {name}, but their times are of {bench.title}.")
    if files.replaces_tables:
        remarks.append(f"They replace the tables for {name} that the folder had.")
    has_file = gpu is not None and catalogue.is_path(gpu)
    needed = None if in_catalogue or has_file else f"{name}.toml"
    options = {
        "--gpu": needed or gpu or name,
        "--context": contexts_of(shape, sizes)[0],
        "--weights": sizes.weights,
        "--kernels": folder,
    }
    words = [word for pair in options.items() if pair[1] for word in pair]
    return Measurement(
        model=shape.name,
        model_title=shape.title,
        gpu=name,
        device=bench.title,
        folder=str(folder),
        tables=tables,
        note=str(files.note),
        remarks=tuple(remarks),
        command=shlex.join(map(str, ["planner", "plan", model, *words])),
        gpu_file_needed=needed,
    )


def open_bench(device: str | None) -> Bench:
    try:
        from planner.features.measure.device import Device
    except (ImportError, OSError) as error:
        raise InputError(
            f"measuring needs PyTorch, which cannot be imported ({first_line(error)}). Install "
            "the planner with its extra, as in pip install '.[measure]', or run pip install torch."
        ) from None
    return Device(device)


def _prefix(gpu: Reference) -> str:
    name = catalogue.find_gpu(gpu).name if catalogue.is_path(gpu) else os.fspath(gpu).strip()
    if not re.fullmatch(r"\w[\w .+-]{0,79}", name):
        raise InputError(f'"{name}" cannot start a file\'s name. Give one such as h100.')
    return name


def _folder(out: Reference) -> Path:
    with located(option="out"):
        if not catalogue.name_of(out):
            raise InputError("name a folder, such as kernels.")
    folder = user_path(out)
    check_writable(folder)
    return folder


def _device(device: str | None) -> str | None:
    if device is None:
        return None
    if not re.fullmatch(r"cpu|cuda(:[0-9]{1,3})?", name := str(device).strip().casefold()):
        cause = f'unknown device "{device}". Choose from cpu, cuda or cuda:N.'
        raise InputError(cause, option="device")
    return name


# Cards that share a chip's name and memory, at other clocks.
_VARIANTS = {"pcie", "nvl", "d", "laptop", "workstation"}


def gpu_name(title: str, memory_mib: float | None, known: Iterable[Gpu]) -> str:
    """The catalogue's name if its words and its memory agree, or else one made from the title."""
    if memory_mib is None:
        return "cpu"
    words = _words(title)
    alike = [
        gpu.name
        for gpu in known
        if set(_words(gpu.name)) <= set(words)
        and _VARIANTS.intersection(words) <= set(_words(gpu.title))
        and math.isclose(gpu.memory_mib, memory_mib, rel_tol=0.08)
    ]
    return max(alike, key=len, default="-".join(words))


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.casefold())
