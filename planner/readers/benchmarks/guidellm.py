"""GuideLLM's benchmarks.json: without a version, and versions 1 and 2."""

from planner.readers.benchmarks.level import MOST_FAILED, Level, Times, refuse_failed
from planner.readers.benchmarks.records import Record
from planner.spec.units import MILLISECOND


def is_report(record: Record) -> bool:
    return isinstance(record.get("benchmarks"), list)


def levels_in(report: Record) -> list[Record]:
    """A record for each level of load."""
    levels = enumerate(report.items("benchmarks"), start=1)
    return [Record(entry.data, f"{report.place}, level {n}") for n, entry in levels]


def is_guidellm(record: Record) -> bool:
    return record.get("metrics.request_totals", "request_totals") is not None


def guidellm_level(record: Record) -> Level:
    def total(status: str) -> tuple[str, str]:
        return f"metrics.request_totals.{status}", f"request_totals.{status}"

    def setting(name: str) -> tuple[str, str]:
        return f"config.strategy.{name}", f"args.strategy.{name}"

    completed, failed = record.needed(*total("successful")), record.number(*total("errored")) or 0
    refuse_failed(completed, failed, record.place)
    if record.get("run_stats.termination_reason") == "interrupted":
        raise record.error("the benchmark was cancelled. Run it to its end.")
    unfinished = record.number(*total("incomplete")) or 0
    is_cut = unfinished > MOST_FAILED * completed
    # Requests that the time limit cut short loaded the server as the others did.
    load = ("total", "successful") if is_cut else ("successful",)
    requests_per_s = record.needed(*_mean("requests_per_second"))
    kind = record.get(*setting("type_"))
    in_flight = record.needed(*_mean("request_concurrency", load))

    # `max_concurrency` is only a ceiling, which counts where a throughput run stood at it.
    cap = 1.0 if kind == "synchronous" else record.number(*setting("streams"))
    if kind == "throughput" and (ceiling := record.number(*setting("max_concurrency"))):
        cap = ceiling if completed + unfinished > ceiling else None
    return Level(
        tool="GuideLLM",
        place=record.place,
        input_tokens=record.needed(*_mean("prompt_token_count")),
        output_tokens=record.needed(*_mean("output_token_count")),
        ttft=_times(record, "time_to_first_token_ms"),
        # Not `time_per_output_token_ms`, which includes TTFT.
        tpot=_times(record, "inter_token_latency_ms"),
        requests_per_s=requests_per_s,
        output_tok_s=record.number(*_mean("output_tokens_per_second", load)),
        completed=completed + unfinished,
        failed=failed,
        latency_ms=(record.number(*_mean("request_latency")) or 0) / MILLISECOND,
        in_flight=in_flight,
        cap=cap,
        rate=record.rate(*setting("rate")),
        is_burst=kind == "throughput" and not cap,
        is_streamed=record.get("config.backend.stream") is not False,
        model=record.get("config.backend.model", "worker.backend_model"),
        remarks=(f"{unfinished:,.0f} unfinished requests count as load only.",) if is_cut else (),
    )


def _mean(metric: str, statuses: tuple[str, ...] = ("successful",)) -> list[str]:
    return [f"metrics.{metric}.{status}.mean" for status in statuses]


def _times(record: Record, metric: str) -> Times:
    path = f"metrics.{metric}.successful"
    return Times(record.number(f"{path}.median"), record.number(f"{path}.mean"))
