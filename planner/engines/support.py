"""The engines' tables as rules, and as the settings of a launch."""

from collections.abc import Hashable, Iterator
from functools import cache, partial

import numpy as np

from planner.engines.rules import Reason, Refusal, splits_fp8_blocks
from planner.physics.arrays import BoolArray, IntArray
from planner.physics.layouts import Layouts, fact_of, has_no_table, suiting
from planner.spec.choices import ENGINES, FABRIC_TITLES, Engine, Role
from planner.spec.errors import listed
from planner.spec.gpu import Gpu
from planner.spec.support import LOCAL, UNNAMED, Feature, Row, has_table, rows_of, standing_notes

# What a feature is called, and the way to do without it.
_WORDS: dict[Feature, tuple[str, str]] = {
    "gpu": ("serving", "Use --engine custom for a build of your own."),
    "model": ("this model", "Choose another --engine."),
    "weights": ("loading the checkpoint", "Choose other --weights or another --engine."),
    "split_blocks": ("cutting the experts' FP8 blocks by TP", "Raise --ep."),
    "kv_cache": ("the KV cache", "Choose another --kv."),
    "attention_dp": ("DP attention", "Use --dp 1."),
    "expert_parallel": ("EP", "Use --ep 1."),
    "pipeline": ("PP", "Use --pp 1."),
    "all_to_all": ("the experts' all-to-all", "Use --ep 1 or --dp 1."),
    "balancer": ("expert load balancing (EPLB)", "Leave out --redundant-experts."),
    "single_batch": ("single-batch overlap", "Use --overlap none."),
    "two_microbatch": ("two-microbatch overlap", "Use --overlap none."),
    "drafts": ("multi-token prediction", "Leave out --draft-tokens."),
    "eagle": ("an EAGLE-3 draft", "Leave out --draft-tokens."),
    "kv_transfer": ("KV transfer between pools", "Use --role both."),
    "kv_transport": ("KV transfer between pools", "Use --role both."),
    "multi_node": ("a replica that spans machines", "Keep it within one."),
}
_VALUED = {
    "gpu": "on {} GPUs",
    "node_gpus": "on nodes of {} GPUs",
    "family": "for the {} architecture",
    "attention": "with {} attention",
    "hidden": "at a hidden size of {}",
    "weights": "with {} weights",
    "method": "from the quantiser {}",
    "kv": "with a cache in {}",
    "overlap": "with overlap {}",
    "ranks": "over {} ranks",
    "role": "in role {}",
}
_WITH_OR_WITHOUT = {
    "scale_up": "a scale-up link",
    "experts": "experts",
    "wide_keys": "keys wider than values",
    "shared_cache": "layers that share a KV cache",
    "weight_only": "weights that are multiplied in 16 bits",
    "multimodal": "a multimodal model",
    "one_domain": "the replica in one scale-up domain",
    "attention_tp": "TP",
    "attention_dp": "DP attention",
    "expert_parallel": "EP",
    "expert_tp": "experts sharded by TP",
    "whole_groups": "whole groups in each expert's shard",
    "pipeline": "PP",
    "all_to_all": "an all-to-all",
    "balancer": "redundant experts",
    "drafts": "draft tokens",
}
_WAYS_OUT = {"attention_tp": "Use --tp 1 or --dp 1.", "expert_tp": "Make --ep 1, or TP × DP."}
# A row for the choice that was made says more than a row for another choice on the same hardware.
_DISTANCES = {"kv": 7, "weights": 7, "attention_dp": 9, "attention": 3}
_MOST_LISTED = 5


def features_used(layouts: Layouts, role: Role) -> dict[Feature, BoolArray]:
    always = np.ones(len(layouts), dtype=bool)
    return {
        "gpu": always,
        "model": always,
        "weights": always,
        "split_blocks": splits_fp8_blocks(layouts),
        "kv_cache": always,
        "attention_dp": layouts.dp > 1,
        "expert_parallel": layouts.ep > 1,
        "pipeline": layouts.pp > 1,
        "balancer": layouts.redundant_experts > 0,
        "single_batch": layouts.overlaps("single-batch"),
        "two_microbatch": layouts.overlaps("two-microbatch"),
        "all_to_all": layouts.uses_all_to_all,
        "eagle" if layouts.model.eagle else "drafts": layouts.draft_tokens > 0,
        "kv_transfer": always & (role != "both"),
        "kv_transport": always & (role != "both"),
        "multi_node": _spans_machines(layouts),
    }


def table_refusals(layouts: Layouts, role: Role) -> Iterator[Refusal]:
    """The layouts that use a feature in a way that no row of their engine's table lists."""
    bound = ~has_no_table(layouts)
    for feature, used in features_used(layouts, role).items():
        if (used := used & bound).any():
            broken = used & (_usable(layouts, feature, role) == 0)
            yield Refusal(broken, partial(_why, layouts, role, feature))


def rows_launched(
    layouts: Layouts, role: Role, *, kv_crosses: bool, routes_prefixes: bool = False
) -> dict[Feature, Row]:
    """For a single layout that its engine accepts: the first row that suits each feature used."""
    used = [feature for feature, uses in features_used(layouts, role).items() if uses[0]]
    if layouts.model.text_only and layouts.model.multimodal:
        used.append("text_only")
    if routes_prefixes:
        used.append("prefix_routing")
    bits = {feature: int(_usable(layouts, feature, role, kv_crosses)[0]) for feature in used}
    # A later feature's flag replaces an earlier one's, and what the hardware needs comes last.
    order = sorted(filter(bits.get, bits), key=lambda feature: feature == "gpu")
    return {f: rows_of(f)[(bits[f] & -bits[f]).bit_length() - 1] for f in order}


def engines_for(gpu: Gpu) -> tuple[Engine, ...]:
    """The engines whose tables list this hardware."""
    rows = (row for row in rows_of("gpu") if row.allows("gpu", gpu.generation))
    return tuple(dict.fromkeys(row.engine for row in rows))


def support_notes(engine: Engine, gpu: Gpu) -> Iterator[str]:
    """What an answer should say of how far its engine is known to work."""
    if not engines_for(gpu):
        yield (
            f"No engine is known to support {gpu.title}, so these figures are for a custom "
            "engine, and there is no launch command."
        )
    elif not gpu.architecture and has_table(engine):
        yield f"{gpu.title} gives no architecture, and is taken to be {gpu.generation}."
    yield from standing_notes(engine)


def _spans_machines(layouts: Layouts) -> BoolArray:
    return np.asarray(layouts.size > layouts.per_gpu(lambda gpu: gpu.gpus_per_node))


def _usable(layouts: Layouts, feature: Feature, role: Role, kv_crosses: bool = True) -> IntArray:
    """A bit for each row that suits the layout, and works over the link that its traffic takes.

    Until a plan has placed its pools, a KV cache may have to cross any fabric that there is.
    """
    bits = suiting(layouts, feature, role)
    if not any(row.over for row in rows_of(feature)):
        return bits
    crosses = kv_crosses if feature == "kv_transport" else _spans_machines(layouts)
    on_fabric = layouts.per_gpu(lambda gpu: _rows_over(feature, gpu.node_fabric or LOCAL))
    return np.asarray(bits & np.where(crosses, on_fabric, _rows_over(feature, LOCAL)))


@cache
def _rows_over(feature: Feature, link: str) -> int:
    rows = enumerate(rows_of(feature))
    return sum(1 << i for i, row in rows if row.over is None or link in row.over)


def _why(layouts: Layouts, role: Role, feature: Feature, layout: int) -> Reason:
    """By the row that comes nearest: what this layout has, and what the row needs."""
    name, way_out = _WORDS[feature]
    rows = [row for row in rows_of(feature) if row.engine == ENGINES[layouts.engine[layout]]]
    if not rows:
        return Reason(f"there is no {name}.", way_out)
    fabric = layouts.gpus[layouts.gpu[layout]].node_fabric
    if fabric and suiting(layouts, feature, role)[layout]:
        return Reason(f"{name} is not known to work over {FABRIC_TITLES[fabric]}.", way_out)
    has = {f: fact_of(layouts, f, role).of(layout) for row in rows for f in row.facts}
    misses = [[f for f in row.facts if not row.allows(f, has[f])] for row in rows]
    nearest = min(misses, key=lambda facts: sum(_DISTANCES.get(fact, 2) for fact in facts))
    if feature == "weights" and "weights" not in nearest:
        name = f"loading {has['weights']} weights"
    if feature == "kv_cache":
        name = f"a KV cache in {has['kv']}"
        if has["attention"] != frozenset(["grouped-query"]) and "attention" not in nearest:
            name += f" {_phrase('attention', has['attention'])}"
    way_out = next((_WAYS_OUT[fact] for fact in nearest if fact in _WAYS_OUT), way_out)
    cause = f"{name} is not supported {listed(_phrase(fact, has[fact]) for fact in nearest)}"
    if has.get("family") == UNNAMED and "family" in nearest:
        return Reason(f"{cause}.", "Give the model file its architecture.")
    if len(nearest) == 1 and (fact := nearest[0]) in _VALUED:
        others = (
            row.when.get(fact, ())
            for row, miss in zip(rows, misses, strict=True)
            if miss == nearest
        )
        values = frozenset().union(*others) - {UNNAMED}
        if 0 < len(values) <= _MOST_LISTED and fact != "attention":
            cause += f", only {_phrase(fact, values, 'or')}"
    return Reason(f"{cause}.", way_out)


def _phrase(fact: str, value: Hashable, conjunction: str = "and") -> str:
    if fact in _WITH_OR_WITHOUT:
        return f"{'with' if value else 'without'} {_WITH_OR_WITHOUT[fact]}"
    values = sorted(value) if isinstance(value, frozenset) else [value]
    return _VALUED[fact].format(listed(map(str, values), conjunction))
