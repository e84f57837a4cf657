"""`vllm bench serve --save-result`."""

from dataclasses import replace

from planner.readers.benchmarks.level import Level
from planner.readers.benchmarks.records import Record
from planner.readers.benchmarks.serving import flat_level


def wrote(record: Record) -> bool:
    return record.has("tokenizer_id")


def level(record: Record) -> Level:
    failed = record.number("failed")
    if failed is None:
        failed = max((record.number("num_prompts") or 0) - record.needed("completed"), 0)
    return replace(
        flat_level(record, "vLLM", failed=failed),
        accepted=record.number("spec_decode_acceptance_length"),
        model=record.get("model_id"),
    )
