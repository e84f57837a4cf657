"""The flat object that vLLM's and SGLang's benchmarks share, as one grew out of the other."""

from dataclasses import replace

from planner.readers.benchmarks.level import (
    RAMPED,
    TPOT_DERIVED,
    Level,
    Times,
    queueing,
    refuse_failed,
    tpot_from_latency,
)
from planner.readers.benchmarks.records import Record


def is_vllm(record: Record) -> bool:
    return record.has("tokenizer_id")


def vllm_level(record: Record) -> Level:
    if record.get("ramp_up_strategy"):
        raise record.error(RAMPED)
    failed = record.number("failed")
    if failed is None:
        failed = max((record.number("num_prompts") or 0) - record.needed("completed"), 0)
    return replace(
        _flat_level(record, "vLLM", failed=failed),
        accepted=record.number("spec_decode_acceptance_length"),
        model=record.get("model_id"),
    )


def is_sglang(record: Record) -> bool:
    return record.has("total_output_tokens_retokenized")


def sglang_level(record: Record) -> Level:
    found = replace(
        _flat_level(record, "SGLang"),
        engine="vllm" if record.get("backend") in ("vllm", "vllm-chat") else "sglang",
        in_flight=record.number("concurrency"),
        accepted=record.number("accept_length"),
        model=record.get("server_info.served_model_name", "server_info.model_path"),
        checkpoint=record.get("server_info.model_path"),
    )
    if record.has("mean_tpot_ms", "median_tpot_ms") or found.output_tokens < 2:
        return found
    return _with_tpot_from_latency(found, record)


def _with_tpot_from_latency(found: Level, record: Record) -> Level:
    """Files of 2024 have no TPOT, and their median ITL misses the stalls of prefill."""
    if record.number("median_itl_ms") == 0:
        return replace(found, is_streamed=False)
    ttft_ms = record.needed("mean_ttft_ms", "median_ttft_ms")
    latency_ms = record.needed("mean_e2e_latency_ms")
    if found.ttft.mean is None and (queue := queueing(found)):
        raise record.error(
            f"has no TPOT, and its latency cannot be split into waiting and decoding: {queue}."
        )
    return replace(
        found,
        tpot=tpot_from_latency(latency_ms, ttft_ms, found.output_tokens),
        remarks=(TPOT_DERIVED,),
    )


def _flat_level(record: Record, tool: str, *, failed: float = 0) -> Level:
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
