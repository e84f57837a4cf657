"""The serving engines: the layouts that each accepts."""

from collections.abc import Iterator

import numpy as np

from planner.engines.rules import (
    Reason,
    Refusal,
    engine_refusals,
    overlap_refusals,
    physical_refusals,
)
from planner.engines.support import table_refusals
from planner.physics.arrays import BoolArray, FloatArray
from planner.physics.layouts import Layouts, decode_token_cap, has_no_table
from planner.spec.choices import ENGINES, Engine, Role

TITLES: dict[Engine, str] = {
    "vllm": "vLLM",
    "sglang": "SGLang",
    "trtllm": "TensorRT-LLM",
    "custom": "a custom engine",
}


def refusals(layouts: Layouts, role: Role) -> Iterator[Refusal]:
    """Every rule, with the layouts that break it on their own engine."""
    yield from physical_refusals(layouts)
    bound = ~has_no_table(layouts)
    for refusal in (*table_refusals(layouts, role), *engine_refusals(layouts)):
        yield refusal._replace(broken=refusal.broken & bound, is_the_engines=True)
    yield from overlap_refusals(layouts)


def accepted(layouts: Layouts, role: Role) -> BoolArray:
    refused = np.zeros(len(layouts), dtype=bool)
    for refusal in refusals(layouts, role):
        refused |= refusal.broken
    return ~refused


def first_refusal(layouts: Layouts, role: Role, row: int = 0) -> Reason | None:
    """Why one layout would not start, if it would not."""
    one = layouts.take(np.array([row]))
    for broken, rule, advice, is_the_engines in refusals(one, role):
        if not broken[0]:
            continue
        sizes = {"stage": one.stage_gpus[0], "size": one.size[0]}
        settings = dict(one.deployment(0, role, batch=1)) | sizes
        text, advice = rule(0) if callable(rule) else (rule.format(**settings), advice)
        return Reason(f"on {_title(one)}, {text}" if is_the_engines else text, advice)
    return None


def batch_cap(layouts: Layouts, role: Role) -> FloatArray:
    """The largest batch whose decoding tokens fit a step's budget and the all-to-all's buffers."""
    if role == "prefill":
        return np.full(len(layouts), np.inf)
    tokens = np.minimum(decode_token_cap(layouts, role), layouts.step_tokens(role))
    return np.asarray(tokens // (layouts.draft_tokens + 1))


def batch_refusal(layouts: Layouts, role: Role, batch: int) -> Reason | None:
    """Why the engine of a single layout would not take this batch, if it would not."""
    tokens, most = batch * (layouts.draft_tokens[0] + 1), decode_token_cap(layouts, role)[0]
    if role == "prefill" or tokens <= most:
        return None
    return Reason(
        f"on {_title(layouts)}, a DP rank sends at most {most:,.0f} tokens to experts in a step, "
        f"not {tokens:,.0f}.",
        "Lower --batch.",
    )


def _title(layouts: Layouts) -> str:
    return TITLES[ENGINES[layouts.engine[0]]]
