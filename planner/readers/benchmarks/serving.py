"""The flat object that vLLM's and SGLang's benchmarks share, as one grew out of the other."""

from planner.readers.benchmarks.level import Level, Times, refuse_failed
from planner.readers.benchmarks.records import Record


def flat_level(record: Record, tool: str, *, failed: float = 0) -> Level:
    completed = record.needed("completed")
    refuse_failed(completed, failed, record.place)
    duration = record.number("duration")
    requests_per_s = completed / duration if duration else record.needed("request_throughput")
    if record.get("request_rate") is None:
        raise record.error('"request_rate" is missing or null.')
    is_trace = record.get("request_rate") == "trace"
    # A replayed trace has no stated rate, so the one that was achieved stands for it.
    rate = requests_per_s if is_trace else record.rate("request_rate")
    cap = record.number("max_concurrency")
    return Level(
        tool=tool,
        place=record.place,
        # The lengths that were asked for are bounds of a range, and can be twice the mean.
        input_tokens=record.needed("total_input_tokens") / completed,
        output_tokens=record.needed("total_output_tokens") / completed,
        ttft=_times(record, "ttft"),
        tpot=_times(record, "tpot"),
        requests_per_s=requests_per_s,
        output_tok_s=record.number("output_throughput"),
        completed=completed,
        failed=failed,
        latency_ms=record.number("mean_e2el_ms", "mean_e2e_latency_ms"),
        cap=cap,
        rate=rate,
        is_burst=not rate and not cap,
    )


def _times(record: Record, name: str) -> Times:
    median = record.number(f"median_{name}_ms", f"p50_{name}_ms")
    return Times(median, record.number(f"mean_{name}_ms"))
