"""The object per metric, with a unit and statistics, that AIPerf and genai-perf share."""

from planner.readers.benchmarks.level import Level, Times, refuse_failed
from planner.readers.benchmarks.records import Record

_MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "µs": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3}


def metrics_level(metrics: Record, tool: str) -> Level:
    completed = metrics.number("request_count.avg")
    failed = metrics.number("error_request_count.avg") or 0
    refuse_failed(completed, failed, metrics.place)
    return Level(
        tool=tool,
        place=metrics.place,
        input_tokens=metrics.needed("input_sequence_length.avg"),
        # Not `output_token_count`, which leaves out reasoning.
        output_tokens=metrics.needed("output_sequence_length.avg"),
        ttft=_times(metrics, "time_to_first_token" if not metrics.has("ttft") else "ttft"),
        tpot=_times(metrics, "inter_token_latency"),
        requests_per_s=metrics.needed("request_throughput.avg"),
        output_tok_s=metrics.number("output_token_throughput.avg"),
        completed=completed,
        failed=failed,
        latency_ms=_times(metrics, "request_latency").mean,
    )


def load_remarks(cap: float | None, rate: float | None) -> tuple[str, ...]:
    unknown = "The file does not say how load was sent, so concurrency is the mean in flight."
    return () if cap or rate else (unknown,)


def _times(metrics: Record, name: str) -> Times:
    values = [metrics.number(f"{name}.{statistic}") for statistic in ("p50", "avg")]
    if not any(values):
        if metrics.get(f"{name}.p99"):
            raise metrics.error(f'"{name}" has a p99, but neither a median nor a mean.')
        return Times()
    scale = _MILLISECONDS.get(str(metrics.get(f"{name}.unit")).casefold())
    if scale is None:
        raise metrics.error(f'the unit of "{name}" must be ns, us, ms or sec.')
    return Times(*(value and value * scale for value in values))
