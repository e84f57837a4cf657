"""Everything that the latency model is fitted to, and the files that it is read from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from planner.features.accuracy.kernel_terms import (
    KernelShare,
    deepep_term,
    kernel_terms,
    share_terms,
)
from planner.features.accuracy.predict import Case
from planner.features.accuracy.terms import Term
from planner.question.models import resolve_model
from planner.readers.kernels import gpus_with_tables, read_tables
from planner.readers.table import read_rows
from planner.spec import catalogue
from planner.spec.errors import located
from planner.spec.files import is_lock_file, read_lines
from planner.spec.runs import Run

# The model that the published kernel tables time, and the GPU of DeepEP's table.
_TIMED_MODEL, _DEEPEP_GPU = "deepseek-v3", "h800"
_PLAIN_MODEL = "llama-3.1-8b"
_FIRST_TOKEN_ONLY = "runs_first_token.csv"
_LABS, _NEWER = "labs", "newer"
_SETTINGS, _SHARES = "runs_settings.csv", "kernel_shares.csv"
# Facts about each file that its publisher states outside the columns.
_DEFAULTS: dict[str, dict[str, object]] = {
    _FIRST_TOKEN_ONLY: {"source": "runs"},
    "runs_one_stream.csv": {"source": "accelmark"},
    "tandemn.csv": {"eager": True},
}
# The newer runs have the same source as `runs.csv`, whose last export has ten months' medians.
_MAIN_SOURCE, _MEDIANS_EXPORTED, _MEDIANS_SINCE = "inferencex", "2026-07", "2025-09"
_LOAD = {"model", "gpu", "engine", "weight_dtype", "mtp", "concurrency"}
_LOAD |= {"input_tokens", "output_tokens", "replicas", "prefill_replicas"}
_LAYOUT = {"tp", "dp", "ep", "prefill_tp", "prefill_dp", "prefill_ep"}
# Match a row of settings to its run by load and TPOT, or else by load and layout.
_SAME_RUN = (_LOAD | {"tpot_ms"}, _LOAD | _LAYOUT)
_SET = _LAYOUT | {"kv_dtype", "draft_tokens"}
# The concurrency of an offline run, with every request queued at the start.
_ALL_AT_ONCE = 1e7


@dataclass(frozen=True)
class Corpus:
    """The named file's `runs`, and the data found beside it, whose files `used` lists."""

    runs: Sequence[Case]
    more_runs: Sequence[Case]
    kernels: Sequence[Term]
    used: Sequence[str]

    @property
    def all_runs(self) -> list[Case]:
        return [*self.runs, *self.more_runs]


def read_cases(path: Path, unread: list[str] | None = None, **defaults: object) -> list[Case]:
    defaults = {"source": path.stem} | _DEFAULTS.get(path.name, {}) | defaults
    with located(place=str(path)):
        runs = read_rows(path, Run, defaults=defaults, exact=True, unread=unread)
        return cases_of(runs, path.parent)


def cases_of(runs: Iterable[Run], folder: Path) -> list[Case]:
    """Look up each run's model and GPU, and give it the catalogue's spelling of their names."""
    model_of = cache(partial(resolve_model, folder=folder))
    gpu_of = cache(partial(catalogue.find_gpu, folder=folder))
    found = ((run, model_of(run.model), gpu_of(run.gpu)) for run in runs)
    return [
        Case(run.model_copy(update={"model": model.name, "gpu": gpu.name}), model, gpu)
        for run, model, gpu in found
    ]


def corpus_around(path: Path, unread: list[str] | None = None) -> Corpus:
    """The runs of `path` with the `runs_*.csv`, `labs/`, `newer/` and `kernels/` beside it. A file
    in `labs/` or `newer/` has those beside that folder, and `runs.csv`."""
    runs, path = read_cases(path, unread), path.absolute()
    is_nested = path.parent.name in (_LABS, _NEWER)
    folder = path.parent.parent if is_nested else path.parent

    def others(pattern: str) -> list[Path]:
        files = sorted(folder.glob(pattern))
        return [f for f in files if f != path and f.name != _SETTINGS and not is_lock_file(f)]

    beside = others("runs*.csv" if is_nested else "runs_*.csv")
    more = [case for other in beside for case in _usable(read_cases(other), other)]
    used = [other.name for other in beside]
    for name in (_LABS, _NEWER):
        if cases := [case for other in others(f"{name}/*.csv") for case in _runs_in(other)]:
            more, used = more + cases, [*used, f"{name}/"]
    if (settings := folder / _NEWER / _SETTINGS).is_file():
        known = read_cases(settings)
        runs, more = (_of_main_source(cases, known) for cases in (runs, more))
    model = catalogue.find_model(_TIMED_MODEL)
    kernels = [deepep_term(model, catalogue.find_gpu(_DEEPEP_GPU))]
    if (tables := folder / "kernels").is_dir():
        used.append("kernels/")
        for name in gpus_with_tables(tables):
            kernels += kernel_terms(model, catalogue.find_gpu(name), read_tables(tables, name))
    if (shares := folder / _NEWER / _SHARES).is_file():
        kernels += share_terms(catalogue.find_model(_PLAIN_MODEL), read_rows(shares, KernelShare))
    return Corpus(runs, more, kernels, [*used, "DeepEP's table"])


def _of_main_source(cases: Sequence[Case], settings: Sequence[Case]) -> list[Case]:
    """Add the known settings and measurement periods to the main source's runs."""

    def names_of(run: Run) -> list[tuple[object, ...]]:
        return [tuple(run.model_dump(include=fields).items()) for fields in _SAME_RUN]

    known = {name: c.run.model_dump(include=_SET) for c in settings for name in names_of(c.run)}

    def completed(case: Case) -> Case:
        run = case.run
        if run.source == "runs":
            found = next((known[name] for name in names_of(run) if name in known), {})
            run = run.model_copy(update=found | {"source": _MAIN_SOURCE})
        is_median = (run.source, run.exported) == (_MAIN_SOURCE, _MEDIANS_EXPORTED)
        return replace(case, run=run, since=_MEDIANS_SINCE if is_median else None)

    return list(map(completed, cases))


def _runs_in(path: Path) -> list[Case]:
    """A file's closed-loop or offline runs. A file of any other type gives none."""
    columns = next(iter(read_lines(path)), "").strip().split(",")
    if "concurrency" in columns:
        return read_cases(path)
    is_offline = {"output_tok_s", "num_prompts"} <= set(columns)
    return read_cases(path, concurrency=_ALL_AT_ONCE) if is_offline else []


def _usable(cases: list[Case], path: Path) -> list[Case]:
    """Keep only the TTFT of the TTFT-only file, whose runs repeat others on older builds."""
    if path.name != _FIRST_TOKEN_ONLY:
        return cases
    unknown = {"tpot_ms": None, "output_tok_s": None}
    return [replace(case, run=case.run.model_copy(update=unknown)) for case in cases]
