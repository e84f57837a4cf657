"""genai-perf's summary, with a flat or a nested `input_config`."""

from dataclasses import replace

from planner.readers.benchmarks.level import Level
from planner.readers.benchmarks.metrics import load_remarks, metrics_level
from planner.readers.benchmarks.records import Record, as_float

# Tokenising a reply again adds some tenths to its length; the fault multiplies it by five.
_MISCOUNTED = 3
_UNCHECKED = (
    "genai-perf 24.11 and 24.12 count about five times too many output tokens, and this file "
    "has no asked length to check against."
)


def wrote(record: Record) -> bool:
    return record.has("input_config")


def level(record: Record) -> Level:
    config = Record(record.get("input_config"), record.place)
    found = metrics_level(record, "genai-perf")
    is_streamed = config.get("streaming", "endpoint.streaming") is not False
    asked = _asked_output(config)
    if is_streamed and asked and found.output_tokens > _MISCOUNTED * asked:
        raise record.error(
            f"reports {found.output_tokens:,.0f} output tokens a request where {asked:,.0f} were "
            "asked for. genai-perf 24.11 and 24.12 count about five times too many, which spoils "
            "the decode time and throughput too. Run it again with a later release."
        )
    rate = config.rate("request_rate", "perf_analyzer.stimulus.request_rate")
    cap = None if rate else config.number("concurrency", "perf_analyzer.stimulus.concurrency")
    models = config.items("model") or config.items("model_names")
    return replace(
        found,
        cap=cap,
        rate=rate,
        is_streamed=is_streamed,
        model=models[0].data if models else None,
        remarks=load_remarks(cap, rate) + (() if asked else (_UNCHECKED,)),
    )


def _asked_output(config: Record) -> float | None:
    """genai-perf writes -1 or 0 for a length that was not set."""
    paths = (
        "output_tokens_mean",
        "input.output_tokens.mean",
        "extra_inputs.max_tokens",
        "input.extra.max_tokens",
    )
    return next((n for path in paths if (n := as_float(config.get(path))) > 0), None)
