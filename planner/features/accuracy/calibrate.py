"""`planner.calibrate`: read a team's benchmarks, fit factors to them, and say what is doubtful."""

import os
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from planner import engines
from planner.engines.support import engines_for
from planner.features.accuracy.factors import cross_validate, factors_for
from planner.features.accuracy.identity import contradiction, is_name_of, short_name
from planner.features.accuracy.misses import believable, figures_of, unreconciled
from planner.features.accuracy.predict import Case, layouts_of
from planner.physics.coefficients import default_coefficients
from planner.physics.footprint import footprint
from planner.question.effects import unused
from planner.question.models import resolve_model
from planner.question.options import Amount
from planner.readers.benchmarks import MAX_FILE_BYTES, read_benchmarks
from planner.readers.delimited import unread_notes
from planner.readers.table import read_rows
from planner.spec import catalogue
from planner.spec.calibration import Calibrated, Calibration, Figure
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, listed, located, shortened
from planner.spec.files import from_file, from_options, read_text, read_toml, user_path, write_toml
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.runs import Benchmark, Observation, Run
from planner.spec.units import MILLISECOND

_HEADER = 'Written by "planner calibrate". A factor above 1 makes its kind of time longer.'
# An error beyond this factor more likely means a wrong layout or GPU than a slow build.
_SUSPECT = 2


class LayoutOptions(TypedDict, total=False):
    """How the benchmarked server was run. A runs file says this in each row."""

    engine: str | None
    weights: str | None
    kv: str | None
    tp: Amount | None
    dp: Amount | None
    ep: Amount | None
    pp: Amount | None
    replicas: Amount | None
    draft_tokens: Amount | None
    prefill_tp: Amount | None
    prefill_dp: Amount | None
    prefill_ep: Amount | None
    prefill_replicas: Amount | None


def calibrate(
    files: Reference | Sequence[Reference],
    *,
    model: Reference,
    gpu: Reference,
    out: Reference | None = None,
    overwrite: bool = True,
    **layout: Unpack[LayoutOptions],
) -> Calibrated:
    """Fit a few factors to benchmark results or runs files, and write them to `out` if given.

    A result of another model is refused, and so is a run over 10 times off the prediction.
    Without `overwrite`, so is an `out` that holds a calibration of another model, GPU or engine.
    """
    paths = [user_path(f) for f in ([files] if isinstance(files, str | os.PathLike) else files)]
    with located(option="model"):
        shape = resolve_model(model)
    with located(option="gpu"):
        device = catalogue.find_gpu(gpu)
    target = None if out is None else user_path(out)
    earlier = _calibration_at(target) if target and os.path.exists(target) else None  # noqa: PTH110
    server = _server(shape, device, layout)
    cases: list[Case] = []
    remarks: list[str] = []
    for path in dict.fromkeys(paths):
        read, file_remarks = _read(path, shape, device, server, layout)
        cases, remarks = cases + read, remarks + file_remarks
    cases = [c for c in cases if c.run.tpot_ms or c.run.ttft_ms or c.run.output_tok_s]
    if not cases:
        raise InputError("no run has a TPOT, a TTFT or a throughput to fit to.")

    doubts = [doubt for case in cases for doubt in _doubts(case)]
    defaults = default_coefficients()
    cases, left_out = believable(cases, defaults, doubts)
    calibration = Calibration(
        model=shape.name,
        gpu=device.name,
        engines=tuple(dict.fromkeys(case.run.engine for case in cases)),
        runs=len(cases),
        tpot_runs=sum(bool(case.run.tpot_ms) for case in cases),
        corrected=True,
        factors=factors_for(cases, defaults),
    )
    if earlier and not overwrite and _subject(earlier) != _subject(calibration):
        cause = (
            f"{target} holds the calibration of {_subject(earlier)}. Name another file with "
            f"--out, or give --out {target} to replace it."
        )
        raise InputError(cause)
    if earlier:
        remarks.append(f"It replaces the calibration of {_subject(earlier)} in {target}.")
    figures = figures_of(cases, defaults, calibration.factors)
    misses = tuple(unreconciled(figures, len(cases)))
    doubts += [*left_out, *_far_off(figures), *misses]
    errors = cross_validate(cases, defaults)
    if target:
        write_toml(target, calibration.model_dump(), _HEADER, revises=True)
    return Calibrated(
        calibration=calibration,
        file=out and os.fspath(out),
        errors=errors,
        figures=figures,
        unreconciled=misses,
        doubts=tuple(dict.fromkeys(doubts)),
        remarks=tuple(dict.fromkeys(remarks)),
    )


def _calibration_at(path: Path) -> Calibration:
    try:
        return from_file(Calibration, read_toml(path), path)
    except InputError:
        cause = f"{path} exists and is no calibration. Name another file."
        raise InputError(cause, option="out") from None


def _subject(calibration: Calibration) -> str:
    return f"{calibration.model} on {calibration.gpu} with {listed(sorted(calibration.engines))}"


def _doubts(case: Case) -> Iterator[str]:
    """Signs that the server was not run as described."""
    layouts = layouts_of([case])
    if refusal := engines.first_refusal(layouts, "both"):
        yield f"This layout would not start: {refusal}"
    held = footprint(layouts, "both")
    if held.weights[0] > held.total[0]:
        yield f"The weights do not fit {layouts.size[0]} × {case.gpu.title}."


def _far_off(figures: Sequence[Figure]) -> Iterator[str]:
    slowdowns = [f.measured / f.before for f in figures if f.quantity == "tpot"]
    times = statistics.median(slowdowns or [1])
    if max(times, 1 / times) > _SUSPECT:
        yield (
            f"The measured TPOT is {times:.2g} times the uncalibrated one. It is believed, but "
            "builds seldom differ so much."
        )


def _model_remarks(benchmarks: Sequence[Benchmark], model: Model) -> Iterator[str]:
    """Refuses a result that is plainly of another model."""
    for name, place in {b.model: b.place for b in benchmarks if b.model}.items():
        shown = shortened(short_name(name))
        if sign := contradiction(name, model):
            raise InputError(
                f'is a benchmark of "{shown}", not of {model.title}: {sign}. Give --model the '
                "model that was served, as a Hugging Face id or its config.json.",
                place=place,
            )
        if not is_name_of(name, model):
            yield f'The model that was served as "{shown}" is taken to be {model.title}.'


def _server(model: Model, gpu: Gpu, layout: LayoutOptions) -> Run:
    """The server's layout, as a `Run` with a placeholder load."""
    given: dict[str, Any] = {name: value for name, value in layout.items() if value is not None}
    given["weight_dtype"] = given.pop("weights", model.weights.dtype)
    given["kv_dtype"] = given.pop("kv", "bf16")
    if any(name.startswith("prefill_") for name in given):
        given = {f"prefill_{name}": 1 for name in ("tp", "dp", "ep", "replicas")} | given
    unloaded = {"input_tokens": 1, "output_tokens": 1, "concurrency": 1}
    given.setdefault("engine", "vllm" if engines_for(gpu) else "custom")
    names = {"model": model.name, "gpu": gpu.name}
    return from_options(Run, unloaded | names | given, weight_dtype="weights", kv_dtype="kv")


def _read(
    path: Path, model: Model, gpu: Gpu, server: Run, layout: LayoutOptions
) -> tuple[list[Case], list[str]]:
    # A pipe can be read only once.
    text = read_text(path, limit=MAX_FILE_BYTES)
    reading = read_benchmarks(path, text)
    if reading is None:
        return _matching_rows(path, text, model, gpu, server, layout)
    names = list(_model_remarks(reading.benchmarks, model))
    yielded = max(b.accepted or 1 for b in reading.benchmarks)
    if yielded > (server.draft_tokens or 0) + 1:
        cause = f"used speculative decoding, at {yielded:.3g} tokens a step. Give --draft-tokens."
        raise InputError(cause, place=str(path))
    is_open = layout.get("engine") is None and bool(engines_for(gpu))
    cases = []
    for benchmark in reading.benchmarks:
        engine = benchmark.engine if is_open and benchmark.engine else server.engine
        run = server.model_copy(update=_load(benchmark) | {"engine": engine})
        cases.append(Case(run, model, gpu))
    served_by = " and ".join(dict.fromkeys(case.run.engine for case in cases))
    ways = " ".join(f"{w.upper()}{getattr(server, w)}" for w in ("tp", "dp", "ep", "pp"))
    remarks = [
        f"The server is taken to be {server.replicas} × {ways} on {served_by}, with "
        f"{server.weight_dtype} weights and a {server.kv_dtype} cache.",
        *names,
        *(f"{path.name}: {remark}" for b in reading.benchmarks for remark in b.remarks),
        *(f"Left out: {reason}" for reason in reading.skipped),
    ]
    return cases, remarks


def _load(benchmark: Benchmark) -> dict[str, Any]:
    """A benchmark's load and results, as fields of a `Run`.

    In an open loop, throughput is only the offered rate and some requests only wait, so the
    concurrency is that of the decoding requests, by Little's law.
    """
    load = benchmark.model_dump(include=set(Observation.model_fields))
    if not benchmark.is_closed_loop and benchmark.output_tok_s and benchmark.tpot_ms:
        decoding = benchmark.output_tok_s * benchmark.tpot_ms * MILLISECOND
        load |= {"concurrency": max(min(decoding, benchmark.concurrency), 1), "output_tok_s": None}
    return load


def _matching_rows(
    path: Path, text: str, model: Model, gpu: Gpu, server: Run, layout: LayoutOptions
) -> tuple[list[Case], list[str]]:
    """The rows of a runs file that are of this model and GPU, and of the engine if one is given."""
    unread: list[str] = []
    rows = read_rows(path, Run, exact=True, unread=unread, lines=text.split("\n"))
    matching = [
        Case(run, model, gpu)
        for run in rows
        if _is_named(run.model, model.name, *model.aliases)
        and _is_named(run.gpu, gpu.name)
        and (layout.get("engine") is None or run.engine == server.engine)
    ]
    if not matching:
        engine = f" with {server.engine}" if layout.get("engine") else ""
        raise InputError(f"has no run of {model.name} on {gpu.name}{engine}.", place=str(path))
    remarks = [f"{path.name}: {note}" for note in unread_notes(unread)]
    if len(matching) < len(rows):
        remarks.append(f"{path.name}: {len(matching):,} of {len(rows):,} rows are of this server.")
    names = (name for name in layout if name != "engine")
    remarks += unused(layout, names, f"on {path.name}, where each row has its own layout")
    return matching, remarks


def _is_named(cell: str, *names: str) -> bool:
    return Path(catalogue.name_of(cell)).name.removesuffix(".toml") in map(str.casefold, names)
