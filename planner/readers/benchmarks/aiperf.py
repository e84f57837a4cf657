"""AIPerf's summary: metrics under `records` or at the top, and load in `loadgen` or `phases`."""

from dataclasses import replace

from planner.readers.benchmarks.level import Level
from planner.readers.benchmarks.metrics import load_remarks, metrics_level
from planner.readers.benchmarks.records import Record

# What genai-perf, whose files look alike, never writes.
_MARKS = (
    "aiperf_version",
    "was_cancelled",
    "benchmark_duration",
    "inter_chunk_latency",
    "input_config.loadgen",
    "input_config.phases",
)


def wrote(record: Record) -> bool:
    return record.has("input_config") and record.get(*_MARKS) is not None


def level(record: Record) -> Level:
    if record.get("was_cancelled") is True:
        raise record.error("the benchmark was cancelled. Run it to its end.")
    load = _load(record)
    cap, rate = load.number("concurrency"), load.rate("request_rate", "rate")
    named = [item.get("name") for item in record.items("input_config.models.items")]
    named += [item.data for item in record.items("input_config.endpoint.model_names")]
    return replace(
        metrics_level(Record(record.get("records") or record.data, record.place), "AIPerf"),
        cap=cap,
        rate=rate,
        is_streamed=record.get("input_config.endpoint.streaming") is not False,
        model=next(iter(named), None),
        remarks=load_remarks(cap, rate),
    )


def _load(record: Record) -> Record:
    phases = [p for p in record.items("input_config.phases") if not p.get("exclude_from_results")]
    loads = {(phase.number("concurrency"), phase.rate("request_rate", "rate")) for phase in phases}
    if len(loads) > 1:
        raise record.error("mixes phases of different load in one result. Run each by itself.")
    return phases[0] if phases else Record(record.get("input_config.loadgen"), record.place)
