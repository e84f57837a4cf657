"""The plans that a report names beside the chosen one."""

from planner.spec.plan import Alternative, Plan

ALTERNATIVES = {
    "one_pool": "one pool",
    "split_pools": "separate pools",
    "next_best": "next best GPU",
    "compact": "nearly as cheap",
    "smallest": "smallest",
    "with_16_bit_kv": "16-bit KV cache",
    "with_draft_tokens": "with MTP",
    "without_confidence": "at even odds",
}


def others(plan: Plan) -> dict[str, Alternative]:
    return {name: other for name in ALTERNATIVES if (other := getattr(plan, name))}


def remark(name: str, other: Alternative) -> str:
    if name == "with_draft_tokens":
        lead = other.lead
        return f"--draft-tokens {lead.draft_tokens}, if a step yields {lead.accepted:.2f} tokens"
    return "within the model's error: benchmark both" * (name == "next_best" and other.within_error)
