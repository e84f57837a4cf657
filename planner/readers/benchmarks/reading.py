"""A file's levels of load: which tool wrote each, and which can be used."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from planner.readers.benchmarks import aiperf, genai_perf, guidellm, metrics_csv, sglang, vllm
from planner.readers.benchmarks.level import Level, to_benchmark
from planner.readers.benchmarks.records import Record, json_records
from planner.spec.errors import InputError
from planner.spec.files import read_text
from planner.spec.runs import Benchmark
from planner.spec.units import MIB

MAX_FILE_BYTES = 256 * MIB
MAX_LEVELS = 10_000

_MAX_CSV_CHARACTERS = MIB
# An object may follow lines that were pasted or printed above it.
_JSON = re.compile(r"\A\s*[{\[]|^\{", re.MULTILINE)
_EXPECTED = (
    "is not a benchmark result. Expected the JSON of vllm bench serve --save-result, of SGLang's "
    "serving benchmark or of GuideLLM, AIPerf's profile_export_aiperf.json, or genai-perf's "
    "*_genai_perf.json."
)


@dataclass(frozen=True)
class Reading:
    benchmarks: tuple[Benchmark, ...]
    skipped: tuple[str, ...] = ()
    """The levels that were left out, each with its place and the reason."""


def read_benchmarks(path: Path) -> Reading | None:
    """At least one benchmark, or None for text that is neither JSON nor a tool's CSV."""
    text = read_text(path, limit=MAX_FILE_BYTES)
    if _JSON.search(text, 0, metrics_csv.HEAD_CHARACTERS):
        return _from_json(text, str(path))
    metrics = metrics_csv.read(text, str(path)) if len(text) <= _MAX_CSV_CHARACTERS else None
    if metrics is None:
        return None
    tool = aiperf if aiperf.wrote(metrics) else genai_perf
    return Reading((to_benchmark(tool.level(metrics)),))


def _from_json(text: str, place: str) -> Reading:
    benchmarks, errors = [], []
    for count, record in enumerate(_levels(text, place)):
        if count == MAX_LEVELS:
            raise InputError(f"has more than {MAX_LEVELS:,} results. Split it.", place=place)
        if isinstance(record, InputError):
            errors.append(record)
            continue
        try:
            benchmarks.append(to_benchmark(_level(record)))
        except InputError as error:
            errors.append(error)
    if benchmarks:
        return Reading(tuple(benchmarks), tuple(map(str, errors)))
    if not errors:
        raise InputError("holds no benchmark results.", place=place)
    rest = " Nothing else in the file can be used either." if len(errors) > 1 else ""
    raise InputError(errors[0].cause + rest, place=errors[0].place)


def _levels(text: str, place: str) -> Iterator[Record | InputError]:
    for record in json_records(text, place):
        if isinstance(record, Record) and guidellm.is_report(record):
            yield from guidellm.split(record)
        else:
            yield record


def _level(record: Record) -> Level:
    for tool in (sglang, vllm, guidellm, aiperf, genai_perf):
        if tool.wrote(record):
            level: Level = tool.level(record)
            return level
    if record.has("experiments"):
        raise record.error("is genai-perf's log of requests. Give the *_genai_perf.json beside it.")
    raise record.error(_EXPECTED)
