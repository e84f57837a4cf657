"""Which layouts someone has run, and what is new in the others.

An aggregated pool needs a `Rule` that covers its levers. A prefill or decode pool needs a `Shape`
with its exact ways.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from planner.engines import TITLES
from planner.engines.memory import budget_of
from planner.physics.arrays import BoolArray, IntArray
from planner.physics.budget import CacheLoad
from planner.physics.layouts import Layouts, has_no_table
from planner.spec.choices import ENGINES, KV_DTYPES, OVERLAPS, Role
from planner.spec.errors import listed
from planner.spec.model import Model
from planner.spec.tested import (
    EXTRAS,
    LEVERS,
    LINKS,
    Lever,
    ModelClass,
    Rule,
    Shape,
    tested_rules,
    tested_shapes,
)

_WAYS: tuple[Lever, ...] = ("tp", "dp", "pp")
_NAMES: dict[Lever, str] = {
    "tp": "TP",
    "dp": "DP attention",
    "ep": "EP",
    "expert_tp": "experts cut by both EP and TP",
    "pp": "PP",
    "balancer": "redundant experts",
    "single-batch": "single-batch overlap",
    "two-microbatch": "two-microbatch overlap",
}
_PLACES = {
    "none": "on one GPU",
    "pcie": "over PCIe",
    "scale-up": "within one scale-up domain",
    "network": "over the network",
}
_CLASSES: dict[ModelClass, str] = {"dense": "a dense model", "moe": "an MoE model"}


def levers_of(layouts: Layouts) -> IntArray:
    """A bit for each of `LEVERS` that a layout uses."""
    uses: dict[Lever, BoolArray] = {
        "tp": layouts.tp > 1,
        "dp": layouts.dp > 1,
        "ep": layouts.ep > 1,
        "expert_tp": (layouts.ep > 1) & (layouts.ep < layouts.stage_gpus),
        "pp": layouts.pp > 1,
        "balancer": layouts.redundant_experts > 0,
        "single-batch": layouts.overlaps("single-batch"),
        "two-microbatch": layouts.overlaps("two-microbatch"),
    }
    return np.asarray(sum(used * _bits([lever]) for lever, used in uses.items()))


def link_of(layouts: Layouts, gpus: IntArray) -> IntArray:
    """The position in `LINKS` of what joins so many GPUs."""
    on_pcie = layouts.per_gpu(lambda gpu: gpu.scale_up_domain == 1)
    return np.select([gpus == 1, on_pcie, gpus <= layouts.island], [0, 1, 2], 3)


def class_of(model: Model) -> ModelClass:
    return "moe" if model.expert_layers else "dense"


def is_tested(
    layouts: Layouts, role: Role, prompt: int, named: Collection[Lever] = ()
) -> BoolArray:
    """A lever that is `named` is the user's own choice, and is not held against a layout."""
    tested = has_no_table(layouts)
    for _, rows in _evidence(layouts, role, prompt, named):
        tested[rows] = True
    return tested


def sources_of(layouts: Layouts, role: Role, prompt: int) -> list[str]:
    """Who has published a single layout."""
    evidence = _evidence(layouts, role, prompt, ())
    return [source for entry, rows in evidence if len(rows) for source in entry.sources]


def untested_in(layouts: Layouts, role: Role, prompt: int) -> tuple[str, ...]:
    """What a single layout has that no run had."""
    if is_tested(layouts, role, prompt)[0]:
        return ()
    if role == "both":
        return _beyond_nearest_rule(layouts, prompt)
    return (_new_shape(layouts, role),)


def _evidence(
    layouts: Layouts, role: Role, prompt: int, named: Collection[Lever]
) -> Iterator[tuple[Rule | Shape, IntArray]]:
    """Rules or shapes, each with the rows of the layouts that it covers."""
    if role == "both":
        return _by_rules(layouts, prompt, named)
    return _by_shapes(layouts, role, named)


def _by_rules(
    layouts: Layouts, prompt: int, named: Collection[Lever]
) -> Iterator[tuple[Rule, IntArray]]:
    levers = levers_of(layouts) & ~_bits(named)
    for rule, rows in _rules_in_place(layouts, prompt, named):
        suits = _has_levers(levers[rows], _bits(rule.levers) & ~_bits(named))
        for ways in (ways for ways in _WAYS if ways not in named):
            suits &= getattr(layouts, ways)[rows] <= getattr(rule, ways)
        yield rule, rows[suits]


def _rules_in_place(
    layouts: Layouts, prompt: int, named: Collection[Lever] = ()
) -> Iterator[tuple[Rule, IntArray]]:
    """Rules, each with the rows that it applies to whatever their levers are."""
    places = _Places(layouts, [gpu.vendor for gpu in layouts.gpus], named)
    on_two_nodes = layouts.size == 2 * layouts.per_gpu(lambda gpu: gpu.gpus_per_node)
    for rule in (rule for rule in tested_rules() if rule.prompt <= prompt):
        rows = places.rows(rule, rule.vendor)
        if rule.two_nodes:
            rows = rows[on_two_nodes[rows]]
            rows = rows[_too_large_for_one_node(layouts.take(rows))] if len(rows) else rows
        yield rule, rows


def _too_large_for_one_node(layouts: Layouts) -> BoolArray:
    """Whether the weights, sharded by TP over one node, and the engine's overhead leave no cache.

    No other setting of the layout, and no length, has a part in this.
    """
    zeros, ones = np.zeros_like(layouts.tp), np.ones_like(layouts.tp)
    on_one_node = replace(
        layouts,
        tp=layouts.per_gpu(lambda gpu: gpu.gpus_per_node),
        dp=ones,
        ep=ones,
        pp=ones,
        kv_dtype=zeros + KV_DTYPES.index("bf16"),
        overlap=zeros + OVERLAPS.index("none"),
        redundant_experts=zeros,
        draft_tokens=zeros,
        chunk_tokens=zeros,
    )
    return budget_of(on_one_node, CacheLoad("both", 1, 1, 1)).room <= 0


def _by_shapes(
    layouts: Layouts, role: Role, named: Collection[Lever]
) -> Iterator[tuple[Shape, IntArray]]:
    extras = levers_of(layouts) & _bits(EXTRAS) & ~_bits(named)
    places = _Places(layouts, [gpu.generation for gpu in layouts.gpus], named)
    for shape in tested_shapes():
        if (shape.role, shape.model_class) != (role, class_of(layouts.model)):
            continue
        if not len(rows := places.rows(shape, shape.generation)):
            continue
        suits = _has_levers(extras[rows], _bits(shape.extras))
        for ways in (ways for ways in _WAYS if ways not in named):
            suits &= getattr(layouts, ways)[rows] == getattr(shape, ways)
        if "ep" not in named:
            # EP over all of a stage's GPUs follows a TP or DP that is named.
            is_whole = shape.ep == shape.tp * shape.dp > 1
            suits &= layouts.ep[rows] == (layouts.stage_gpus[rows] if is_whole else shape.ep)
        yield shape, rows[suits]


class _Places:
    """Finds layouts by their engine, their link, and their GPU's family: a vendor or generation."""

    def __init__(self, layouts: Layouts, families: list[str], named: Collection[Lever]) -> None:
        self._families = families
        family = np.array([families.index(name) for name in families]).take(layouts.gpu)
        link = link_of(layouts, layouts.stage_gpus if "pp" in named else layouts.size)
        self._codes = (family * len(ENGINES) + layouts.engine) * len(LINKS) + link

    def rows(self, entry: Rule | Shape, family: str) -> IntArray:
        if family not in self._families:
            return np.zeros(0, dtype=np.int64)
        code = self._families.index(family) * len(ENGINES) + ENGINES.index(entry.engine)
        return np.flatnonzero(self._codes == code * len(LINKS) + LINKS.index(entry.link))


def _new_shape(layouts: Layouts, role: Role) -> str:
    ways = layouts.deployment(0, role, 1).ways
    pool = f"a {role} pool " + (f"of {ways} " if layouts.size[0] > 1 else "") + _place(layouts)
    if is_tested(layouts, role, 0, named=EXTRAS)[0]:
        pool = f"{listed(_NAMES[lever] for lever in _levers(layouts) if lever in EXTRAS)} in {pool}"
    generation = layouts.gpus[layouts.gpu[0]].generation
    model = _CLASSES[class_of(layouts.model)]
    return f"{pool}, for {model} on {_engine(layouts)} and {generation} GPUs"


def _beyond_nearest_rule(layouts: Layouts, prompt: int) -> tuple[str, ...]:
    used = _levers(layouts)
    in_place = (rule for rule, rows in _rules_in_place(layouts, prompt) if len(rows))
    # Against a rule that shares no lever, each would be called new by itself.
    near = [rule for rule in in_place if not used or set(used).intersection(rule.levers)]
    if near:
        return min((tuple(_differences(layouts, rule)) for rule in near), key=len)
    pool = f"an aggregated pool {_place(layouts)} on {_engine(layouts)}"
    if used:
        pool += f", with {listed(_NAMES[lever] for lever in used)}"
    if layouts.size[0] > layouts.island[0]:
        pool += f", on {layouts.size[0]} GPUs for a model of this size"
    return (pool,)


def _place(layouts: Layouts) -> str:
    return _PLACES[LINKS[link_of(layouts, layouts.size)[0]]]


def _engine(layouts: Layouts) -> str:
    return TITLES[ENGINES[layouts.engine[0]]]


def _differences(layouts: Layouts, rule: Rule) -> Iterator[str]:
    used = _levers(layouts)
    shared = [_NAMES[lever] for lever in used if lever in rule.levers]
    added = [_NAMES[lever] for lever in used if lever not in rule.levers]
    yield from (f"{name} beside {listed(shared)}" if shared else name for name in added)
    lacks = [_NAMES[lever] for lever in rule.levers if lever not in (*used, *EXTRAS)]
    if lacks and not added:
        yield f"{listed(shared or ['this layout'])} without {listed(lacks, 'or')}"
    for ways in (ways for ways in _WAYS if ways in rule.levers):
        if (wide := getattr(layouts, ways)[0]) > (most := getattr(rule, ways)):
            yield f"{ways.upper()}{wide}, where the widest run had {most}"


def _levers(layouts: Layouts) -> list[Lever]:
    return [lever for lever in LEVERS if levers_of(layouts)[0] & _bits([lever])]


def _has_levers(levers: IntArray, shown: int) -> BoolArray:
    return np.asarray(levers | (shown & _bits(EXTRAS)) == shown)


def _bits(levers: Collection[Lever]) -> int:
    return sum(1 << LEVERS.index(lever) for lever in set(levers))
