"""The plans beside the chosen one: the ladder, and what other options would cost."""

from planner.report import renting, words
from planner.report.blocks import Block, Detail, Facts, Note, Section, Table, Text
from planner.report.words import dollars, duration, figure
from planner.spec.plan import Alternative, Plan, Rung
from planner.spec.scenario import USUAL_ERROR

# The alternatives shown in a terminal: a label, and the least saving that is shown (None: any).
_WORTH_TAKING: dict[str, tuple[str, float | None]] = {
    "quicker": ("lower TTFT", None),
    "one_pool": ("aggregated", None),
    "tested": ("tested layouts", None),
    "with_fp8_weights": ("FP8 checkpoint", 0),
    "with_fp4_weights": ("FP4 checkpoint", 0),
    "with_draft_tokens": ("spec. decoding", 0),
    "with_unreleased_engine": ("TensorRT-LLM", 0),
    "with_all_layouts": ("untested layouts", 0),
    "with_mixed_gpus": ("mixed GPU types", 0),
    "with_any_count": ("paying per GPU", 0),
    "cheapest_per_token": ("more GPUs", USUAL_ERROR),
}
_IN_DOCUMENTS = {
    "next_best": "next best GPU",
    "with_better_evidence": "better evidence",
    "split_pools": "disaggregated",
    "compact": "nearly as cheap",
    "smallest": "fewest GPUs",
    "with_16_bit_kv": "16-bit KV cache",
    "without_confidence": "without --confidence",
}


def ladder_blocks(plan: Plan) -> list[Block]:
    labels = ["Lowest bill", *[""] * (len(plan.ladder) - 2), "Lowest per token"]
    labels = labels if len(plan.ladder) > 1 else ["Cheapest"]
    has_clouds = len({row.lead.cloud for row in plan.ladder}) > 1
    rows = [
        {"": label, "rent": renting.briefly(row, with_cloud=has_clouds)} | _costs(row)
        for label, row in zip(labels, plan.ladder, strict=True)
    ]
    workload = plan.services[0].workload
    prompts = ", prompts included" if workload.role == "both" else ""
    tokens = words.per_million(workload) + prompts
    spare = (
        f"A plan for --rate keeps {plan.services[0].targets.headroom:.0%} of that capacity spare"
    )
    return [
        Table(list(rows[0]), [list(row.values()) for row in rows], chosen=[len(rows) - 1]),
        Note(f"At full load, {tokens}.\n{spare}.", "faint"),
    ]


def _costs(row: Rung) -> dict[str, str]:
    costs = {">GPU-hours per M tokens": figure(row.gpu_hours_per_million_tokens or 0)}
    if row.cost_per_month is not None and row.cost_per_million_tokens is not None:
        costs = {
            ">a month": dollars(row.cost_per_month),
            ">per M tokens": dollars(row.cost_per_million_tokens),
        }
    return costs | {">serves up to": f"{figure(row.rate)} req/s"}


def others(plan: Plan) -> dict[str, Alternative]:
    """Every alternative that the plan has, by its key."""
    names = ("cheapest_to_rent", *_WORTH_TAKING, *_IN_DOCUMENTS)
    return {name: other for name in names if (other := getattr(plan, name))}


def worth_taking(plan: Plan) -> Section:
    rows = [
        (label, _compared(plan, name, other))
        for name, (label, least) in _WORTH_TAKING.items()
        if (other := getattr(plan, name)) and other.pools != plan.pools
        if least is None or -(other.extra_cost or 0) > least + 1e-9
    ]
    return Section("With other options", [Facts(rows)])


def the_rest(plan: Plan) -> Detail[Section] | None:
    rows = [
        (label, _compared(plan, name, other))
        for name, label in _IN_DOCUMENTS.items()
        if (other := getattr(plan, name)) and other.pools != plan.pools
    ]
    return Detail(Section("Other plans", [Facts(rows)])) if rows else None


def _compared(plan: Plan, name: str, other: Alternative) -> Text:
    """An alternative's GPUs, its objective against the plan's, and the flags that ask for it."""
    costs = words.costs(other, "per million")
    if plan.objective == "cost_per_hour":
        costs = costs[:-1]
    elif plan.objective == "cost_per_million_tokens":
        costs = costs[-1:]
    line = ", ".join([words.gpus(other), *costs])
    if other.extra_cost is not None:
        line += f" ({other.extra_cost:+.0%})" if abs(other.extra_cost) >= 0.005 else " (the same)"
    flags, remark = other.flags or "", _remark(name, other) or ""
    how = ("\n", flags, "; " if flags and remark else "", remark) if flags or remark else ""
    return line, Detail(f", as {words.layouts(other)}"), how


def _remark(name: str, other: Alternative) -> str | None:
    remarks = {
        "quicker": f"TTFT {duration(other.ttft_ms or 0)}",
        "with_fp8_weights": "check the quality of its replies",
        "with_fp4_weights": "check the quality of its replies",
        "with_draft_tokens": f"at an acceptance length of {other.lead.accepted:.2f}",
        "with_unreleased_engine": "needs a build newer than its release",
        "with_all_layouts": "nobody has run it, so benchmark it",
        "with_any_count": "if your provider rents it so",
    }
    if name == "next_best" and other.within_error:
        return "within the model's error: benchmark both"
    return remarks.get(name)
