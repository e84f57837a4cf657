"""The prefixes that a service's requests share, and the host memory that may keep them."""

from collections.abc import Iterator, Mapping
from typing import Any

from planner.engines.sglang.memory import has_several_pools
from planner.physics.reuse import Turns, reuse_of
from planner.spec.errors import InputError
from planner.spec.model import Model
from planner.spec.units import time_text
from planner.spec.workload import DEFAULT_THINK_TIME, MOST_CACHED, Conversation, Workload


def with_conversations(
    workload: Workload, model: Model, given: Mapping[str, Any]
) -> tuple[Workload, tuple[str, ...]]:
    """Apply --turns, --shared-prefix and --offload. Return the workload, and what was assumed."""
    if given["think_time"] is not None and not (given["turns"] or given.get("people")):
        cause = "is the time between turns. Give --turns, or --people."
        raise InputError(cause, option="think_time")
    notes: list[str] = []
    if given["turns"] or given["shared_prefix"]:
        workload = _in_turns(workload, model, given, notes)
    elif given["offload"] and not (workload.prefix_hit or workload.reuse):
        cause = "keeps prefixes that return. Give --turns, or a --trace that has hash_ids."
        raise InputError(cause, option="offload")
    if given.get("people"):
        notes.append(_think_note("Each person's next request", given))
    if workload.role != "decode":
        workload = workload.model_copy(update={"offload": given["offload"] or None})
    return workload, (*notes, *_cache_notes(workload, model))


def conversation_of(given: Mapping[str, Any]) -> Conversation:
    think = DEFAULT_THINK_TIME if given["think_time"] is None else given["think_time"]
    return Conversation(
        turns=given["turns"] or 1, think_time=think, shared_prefix=given["shared_prefix"] or 0
    )


def _in_turns(
    workload: Workload, model: Model, given: Mapping[str, Any], notes: list[str]
) -> Workload:
    conversation = conversation_of(given)
    if conversation.shared_prefix >= workload.input:
        raise InputError(
            f"must be shorter than the mean prompt, {workload.input:,} tokens, of which it is a "
            "part. Raise --input.",
            option="shared_prefix",
        )
    turns = Turns.of(conversation, workload.input, workload.output)
    longest = workload.longest + round(turns.last_prompt) - workload.input
    changes: dict[str, object] = {
        "longest": min(longest, model.max_context),
        "longest_input": min(round(turns.last_prompt), model.max_context),
        "input_sd": round(turns.prompt_sd(workload.input_sd), 1),
    }
    if turns.count > 1:
        notes.append(_growth_note(turns, workload))
    if turns.count > 1 and not given.get("people"):
        notes.append(_think_note("The next turn", given))
    if longest > model.max_context:
        notes.append(f"The last turns are cut to the model's {model.max_context:,} tokens.")
    if given["prefix_hit"] is not None:
        notes.append("--prefix-hit stands in for the hit rate that the turns would give.")
    elif reuse := reuse_of(workload.model_copy(update={"conversation": conversation})):
        changes |= {"conversation": conversation, "prefix_hit": min(reuse.hits[-1], MOST_CACHED)}
    return workload.model_copy(update=changes)


def _growth_note(turns: Turns, workload: Workload) -> str:
    reply = "the reply"
    if turns.kept < workload.output:
        reply = f"{turns.kept:,.0f} of the reply (all of it would not fit --input)"
    return (
        f"Prompts grow from {turns.shared + turns.new:,.0f} to {turns.last_prompt:,.0f} tokens, "
        f"by {turns.new:,.0f} new ones and {reply} each turn."
    )


def _think_note(subject: str, given: Mapping[str, Any]) -> str:
    think = time_text(conversation_of(given).think_time)
    hint = " Set yours with --think-time." if given["think_time"] is None else ""
    return f"{subject} comes at random, a mean of {think} after a reply.{hint}"


def _cache_notes(workload: Workload, model: Model) -> Iterator[str]:
    if reuse_of(workload) is None:
        return
    yield "Prefix hits are at full load, and count only behind a prefix-aware router."
    if not workload.offload:
        yield "Idle prefixes stay only in GPU memory that the batch leaves. --offload adds more."
    if has_several_pools(model):
        yield "An idle sequence keeps only its last state or window. An engine may keep more."
