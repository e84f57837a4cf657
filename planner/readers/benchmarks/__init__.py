"""Benchmark tools' result files: which tool wrote each level of load, and which can be used."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from planner.readers.benchmarks.aiperf import (
    aiperf_level,
    genai_perf_level,
    is_aiperf,
    is_genai_perf,
)
from planner.readers.benchmarks.console import blocks_in, console_level, is_console
from planner.readers.benchmarks.guidellm import guidellm_level, is_guidellm, is_report, levels_in
from planner.readers.benchmarks.inference_perf import (
    GIVE_STAGES,
    inference_perf_level,
    is_inference_perf,
    is_request_log,
)
from planner.readers.benchmarks.level import Level, to_benchmark
from planner.readers.benchmarks.metrics_csv import HEAD_CHARACTERS, record_of_csv
from planner.readers.benchmarks.records import Record, json_records
from planner.readers.benchmarks.serving import is_sglang, is_vllm, sglang_level, vllm_level
from planner.spec.errors import InputError
from planner.spec.files import read_text
from planner.spec.runs import Benchmark
from planner.spec.units import MIB

MAX_FILE_BYTES = 256 * MIB
MAX_LEVELS = 10_000

T = TypeVar("T")

_TOOLS = (
    (is_sglang, sglang_level),
    (is_vllm, vllm_level),
    (is_guidellm, guidellm_level),
    (is_inference_perf, inference_perf_level),
    (is_aiperf, aiperf_level),
    (is_genai_perf, genai_perf_level),
)
_MAX_CSV_CHARACTERS = MIB
# An object may follow lines that were pasted or printed above it.
_JSON = re.compile(r"\A\s*[{\[]|^\{", re.MULTILINE)
_EXPECTED = (
    "is not a benchmark result. Expected the JSON or console text of vllm bench serve or of "
    "SGLang's serving benchmark, GuideLLM's JSON, AIPerf's profile_export_aiperf.json, "
    "genai-perf's *_genai_perf.json, or inference-perf's stage_*_lifecycle_metrics.json."
)


@dataclass(frozen=True)
class Reading:
    benchmarks: tuple[Benchmark, ...]
    skipped: tuple[str, ...] = ()
    """The levels that were left out, each with its place and the reason."""


def read_benchmarks(path: Path, text: str | None = None) -> Reading | None:
    """At least one benchmark, or None for text that is not JSON, a tool's CSV or its console's."""
    text = read_text(path, limit=MAX_FILE_BYTES) if text is None else text
    # First, as a log's prefix may begin like JSON.
    if is_console(text):
        return _reading(blocks_in(text, str(path)), console_level, str(path))
    if _JSON.search(text, 0, HEAD_CHARACTERS):
        return _reading(_levels(text, str(path)), _level, str(path))
    metrics = record_of_csv(text, str(path)) if len(text) <= _MAX_CSV_CHARACTERS else None
    return None if metrics is None else Reading((to_benchmark(_level(metrics)),))


def _reading(results: Iterable[T | InputError], level: Callable[[T], Level], place: str) -> Reading:
    benchmarks, errors = [], []
    for count, record in enumerate(results):
        if count == MAX_LEVELS:
            raise InputError(f"has more than {MAX_LEVELS:,} results. Split it.", place=place)
        if isinstance(record, InputError):
            errors.append(record)
            continue
        try:
            benchmarks.append(to_benchmark(level(record)))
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
        if isinstance(record, Record) and is_request_log(record):
            raise InputError(f"is inference-perf's log of requests. {GIVE_STAGES}", place=place)
        if isinstance(record, Record) and is_report(record):
            yield from levels_in(record)
        else:
            yield record


def _level(record: Record) -> Level:
    for wrote, level in _TOOLS:
        if wrote(record):
            return level(record)
    if record.has("experiments"):
        raise record.error("is genai-perf's log of requests. Give the *_genai_perf.json beside it.")
    raise record.error(_EXPECTED)
