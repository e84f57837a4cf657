"""Many ways to run one model, as columns, so that an equation handles them all at once.

Each is matched with the rows of the engines' tables, so that only what is there is credited.
"""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import product
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from planner.physics.arrays import BoolArray, FloatArray, IntArray
from planner.spec.choices import DTYPES, ENGINES, KV_DTYPES, OVERLAPS, Dtype, Engine, Overlap, Role
from planner.spec.deployment import Deployment
from planner.spec.gpu import Gpu
from planner.spec.layers import KeyValue, shares_cache
from planner.spec.model import MXFP4_GROUP, Model, Stored, WeightFormat
from planner.spec.support import (
    UNNAMED,
    Feature,
    Row,
    balances_prompts,
    has_table,
    prefills_apart,
    rows_of,
    stored_form,
)
from planner.spec.units import GIB, MIB

# Columns that hold a position in a list of names.
NAMED: dict[str, tuple[str, ...]] = {
    "engine": ENGINES,
    "weight_dtype": DTYPES,
    "kv_dtype": KV_DTYPES,
    "overlap": OVERLAPS,
}
COUNTED = ("tp", "dp", "ep", "pp", "redundant_experts", "draft_tokens", "chunk_tokens")
COLUMNS = ("gpu", *NAMED, *COUNTED)

LARGE_GPU_BYTES = 60 * GIB


T = TypeVar("T")


class _InUse(NamedTuple):
    names: list[Dtype]
    rows: IntArray


@dataclass(frozen=True)
class Layouts:
    """One row for each deployment of `model`, all but its batch. `gpu` indexes `gpus`."""

    model: Model
    gpus: tuple[Gpu, ...]
    gpu: IntArray
    engine: IntArray
    weight_dtype: IntArray
    kv_dtype: IntArray
    overlap: IntArray
    tp: IntArray
    dp: IntArray
    ep: IntArray
    pp: IntArray
    redundant_experts: IntArray
    draft_tokens: IntArray
    chunk_tokens: IntArray
    """0 stands for the default of the role."""
    _memo: dict[Hashable, Any] = field(default_factory=dict, compare=False, repr=False)
    """Shared by all that are taken from these, which have the same model and GPUs."""

    @classmethod
    def of(cls, model: Model, gpus: Sequence[Gpu], deployments: Sequence[Deployment]) -> Self:
        keys = [gpu.key for gpu in gpus]
        columns = {"gpu": [keys.index(d.gpu_key) for d in deployments]}
        columns |= {c: [NAMED[c].index(getattr(d, c)) for d in deployments] for c in NAMED}
        columns |= {c: [getattr(d, c) or 0 for d in deployments] for c in COUNTED}
        arrays: dict[str, Any] = {name: np.array(values) for name, values in columns.items()}
        return cls(model, tuple(gpus), **arrays)

    def deployment(self, row: int, role: Role, batch: int) -> Deployment:
        settings: dict[str, Any] = {c: names[getattr(self, c)[row]] for c, names in NAMED.items()}
        settings |= {c: int(getattr(self, c)[row]) for c in COUNTED}
        settings["chunk_tokens"] = int(self.take(np.array([row])).step_tokens(role)[0])
        gpu = self.gpus[self.gpu[row]]
        return Deployment(gpu=gpu.name, cloud=gpu.cloud, role=role, batch=batch, **settings)

    def __len__(self) -> int:
        return len(self.gpu)

    def take(self, rows: IntArray | BoolArray | slice) -> Self:
        columns = {column: getattr(self, column)[rows] for column in COLUMNS}
        return type(self)(self.model, self.gpus, _memo=self._memo, **columns)

    def memoized(self, name: Hashable, compute: Callable[[], T]) -> T:
        """For a table that depends only on the model, the GPUs and the weight dtypes in use."""
        key = name, id(self.model), id(self.gpus), *self.weight_dtypes.names
        if key not in self._memo:
            # The entry holds the model and the GPUs, so that their ids are not used again.
            self._memo[key] = compute(), self.model, self.gpus
        table: T = self._memo[key][0]
        return table

    def per_gpu(self, figure: Callable[[Gpu], Any]) -> NDArray[Any]:
        return np.array([figure(gpu) for gpu in self.gpus]).take(self.gpu)

    def per_weight_dtype(self, figure: Callable[[Dtype], Any]) -> NDArray[Any]:
        used = self.weight_dtypes
        return np.array([figure(dtype) for dtype in used.names]).take(used.rows)

    def per_gpu_and_weights(
        self, figure: Callable[[Gpu, Dtype], Any], name: Hashable = None
    ) -> NDArray[Any]:
        """A figure may be a tuple of numbers. One with a `name` is worked out only once."""
        used = self.weight_dtypes

        def table() -> NDArray[Any]:
            return np.array([figure(*pair) for pair in product(self.gpus, used.names)], float)

        figures = self.memoized(name, table) if name else table()
        return figures.take(self.gpu * len(used.names) + used.rows, axis=0)

    @cached_property
    def weight_dtypes(self) -> _InUse:
        """Seldom is there more than one, and their figures are slow to work out."""
        present = np.bincount(self.weight_dtype, minlength=1) > 0
        present[0] |= not len(self)
        names = [DTYPES[i] for i in np.flatnonzero(present)]
        return _InUse(names, (np.cumsum(present) - 1).take(self.weight_dtype))

    def has(self, column: str, name: str) -> BoolArray:
        matches: BoolArray = getattr(self, column) == NAMED[column].index(name)
        return matches

    def stored_as(self, formats: Collection[WeightFormat]) -> BoolArray:
        """The layouts whose checkpoint has one of these formats."""
        stored = stored_forms(self, lambda form: form.format in formats)
        return np.array(stored.values).take(stored.which)

    def runs(self, engine: Engine) -> BoolArray:
        return self.has("engine", engine)

    def overlaps(self, overlap: Overlap) -> BoolArray:
        return self.has("overlap", overlap)

    def built_on(self, architectures: Collection[str]) -> BoolArray:
        return self.per_gpu(lambda gpu: gpu.architecture in architectures)

    @cached_property
    def stage_gpus(self) -> IntArray:
        return self.tp * self.dp

    @cached_property
    def size(self) -> IntArray:
        """GPUs of one replica."""
        return self.stage_gpus * self.pp

    @cached_property
    def expert_tp(self) -> IntArray:
        """Ways in which each routed expert is sharded."""
        return np.asarray(np.maximum(self.stage_gpus // self.ep, 1))

    @cached_property
    def in_step(self) -> IntArray:
        """The DP ranks that take each step together, because they share their experts."""
        return self.dp if self.model.expert_layers else np.ones_like(self.dp)

    @cached_property
    def prefills_apart(self) -> BoolArray:
        """Whether prompts get steps of their own, rather than joining one that decodes."""
        return np.array([prefills_apart(engine) for engine in ENGINES]).take(self.engine)

    @cached_property
    def balances_prompts(self) -> BoolArray:
        """Whether DP ranks hold their prompts back, to take them in the same step."""
        return np.array([balances_prompts(engine) for engine in ENGINES]).take(self.engine)

    @cached_property
    def island(self) -> IntArray:
        return self.per_gpu(lambda gpu: gpu.island)

    @cached_property
    def uses_all_to_all(self) -> BoolArray:
        """Whether tokens go to their experts alone, rather than being gathered on every GPU."""
        spread: BoolArray = (self.dp > 1) & (self.ep == self.stage_gpus)
        if not spread.any():
            return spread
        return spread & (has_no_table(self) | (suiting(self, "all_to_all") > 0))

    def step_tokens(self, role: Role) -> IntArray:
        """The most tokens that one DP rank takes in a step: its chunked-prefill budget."""
        large = self.per_gpu(lambda gpu: gpu.memory_mib * MIB >= LARGE_GPU_BYTES)
        default = np.where(large, {"both": 8192, "prefill": 16_384, "decode": 2048}[role], 2048)
        return np.where(self.chunk_tokens > 0, self.chunk_tokens, default)


class Fact(NamedTuple):
    """`values[which]` is each layout's."""

    values: tuple[Hashable, ...]
    which: IntArray | int = 0

    def of(self, layout: int) -> Hashable:
        return self.values[self.which if isinstance(self.which, int) else self.which[layout]]


def _whether(holds: BoolArray) -> Fact:
    return Fact((False, True), holds.view(np.int8))


def stored_forms(layouts: Layouts, figure: Callable[[Stored], Hashable]) -> Fact:
    """A figure of the checkpoint that each layout would load."""
    model, used = layouts.model, layouts.weight_dtypes

    def distinct_forms() -> tuple[list[Stored], IntArray]:
        cases = product(layouts.gpus, ENGINES, used.names)
        forms = [stored_form(model, dtype, gpu, engine) for gpu, engine, dtype in cases]
        distinct = list(dict.fromkeys(forms))
        return distinct, np.array([distinct.index(form) for form in forms])

    forms, of_case = layouts.memoized("stored forms", distinct_forms)
    case = (layouts.gpu * len(ENGINES) + layouts.engine) * len(used.names) + used.rows
    return Fact(tuple(map(figure, forms)), of_case.take(case))


def _ranks(layouts: Layouts) -> Fact:
    return Fact(tuple(range(layouts.stage_gpus.max(initial=0) + 1)), layouts.stage_gpus)


def _whole_groups(layouts: Layouts) -> Fact:
    """Whether TP cuts the experts only between their groups of MXFP4 weights."""
    width = math.gcd(*(layer.width for layer in layouts.model.expert_layers))
    return _whether(width % (MXFP4_GROUP * layouts.expert_tp) == 0)


def _weight_only(layouts: Layouts) -> Fact:
    main = layouts.model.weights
    return _whether(layouts.has("weight_dtype", main.dtype) & main.weight_only)


FACTS: dict[str, Callable[[Layouts], Fact]] = {
    "gpu": lambda layouts: Fact(tuple(gpu.generation for gpu in layouts.gpus), layouts.gpu),
    "scale_up": lambda layouts: Fact(
        tuple(gpu.scale_up_domain > 1 for gpu in layouts.gpus), layouts.gpu
    ),
    "node_gpus": lambda layouts: Fact(
        tuple(gpu.gpus_per_node for gpu in layouts.gpus), layouts.gpu
    ),
    "family": lambda layouts: Fact((layouts.model.architecture or UNNAMED,)),
    "attention": lambda layouts: Fact((frozenset(kind.kind for kind in layouts.model.attentions),)),
    "experts": lambda layouts: Fact((bool(layouts.model.expert_layers),)),
    "multimodal": lambda layouts: Fact((layouts.model.multimodal,)),
    "wide_keys": lambda layouts: Fact(
        (any(isinstance(a, KeyValue) and a.value_dim for a in layouts.model.attentions),)
    ),
    "shared_cache": lambda layouts: Fact((any(map(shares_cache, layouts.model.attentions)),)),
    "weight_only": _weight_only,
    "hidden": lambda layouts: Fact((layouts.model.routed_width,)),
    "weights": lambda layouts: stored_forms(layouts, lambda form: form.format),
    "method": lambda layouts: stored_forms(layouts, lambda form: form.method or UNNAMED),
    "kv": lambda layouts: Fact(KV_DTYPES, layouts.kv_dtype),
    "overlap": lambda layouts: Fact(OVERLAPS, layouts.overlap),
    "ranks": _ranks,
    "one_domain": lambda layouts: _whether(layouts.size <= layouts.island),
    "attention_tp": lambda layouts: _whether(layouts.tp > 1),
    "attention_dp": lambda layouts: _whether(layouts.dp > 1),
    "expert_parallel": lambda layouts: _whether(layouts.ep > 1),
    "expert_tp": lambda layouts: _whether(layouts.expert_tp > 1),
    "whole_groups": _whole_groups,
    "pipeline": lambda layouts: _whether(layouts.pp > 1),
    "all_to_all": lambda layouts: _whether(layouts.uses_all_to_all),
    "balancer": lambda layouts: _whether(layouts.redundant_experts > 0),
    "drafts": lambda layouts: _whether(layouts.draft_tokens > 0),
}
"""What a row may ask of a layout, besides the `role` of its pool."""


def fact_of(layouts: Layouts, name: str, role: Role) -> Fact:
    return Fact((role,)) if name == "role" else FACTS[name](layouts)


def suiting(layouts: Layouts, feature: Feature, role: Role | None = None) -> IntArray:
    """For each layout, a bit for each row of the feature that suits it; with no role, in any."""
    bits = _bits(feature, "engine", ENGINES).take(layouts.engine)
    for name in _facts_asked(feature):
        if role or name != "role":
            fact = fact_of(layouts, name, role or "both")
            bits &= _bits(feature, name, fact.values).take(fact.which)
    return bits


def of_first_row(
    layouts: Layouts, feature: Feature, role: Role, figure: Callable[[Row], float], absent: float
) -> FloatArray:
    """A figure of the row that would be launched, or `absent` where there is none."""
    bits = suiting(layouts, feature, role)
    # The exponent of the lowest bit is its position plus one, and that of 0 is 0.
    return np.asarray(np.take([absent, *map(figure, rows_of(feature))], np.frexp(bits & -bits)[1]))


def decode_token_cap(layouts: Layouts, role: Role) -> FloatArray:
    """The most tokens of a DP rank's step that its all-to-all takes."""
    most = of_first_row(layouts, "all_to_all", role, lambda row: row.decode_tokens, np.inf)
    return np.where(layouts.uses_all_to_all, most, np.inf)


def decodes_eagerly(layouts: Layouts, role: Role) -> BoolArray:
    """Whether the all-to-all that the role needs turns CUDA graphs off."""
    if not (direct := layouts.uses_all_to_all).any():
        return direct
    graphs = of_first_row(layouts, "all_to_all", role, lambda row: row.graphs, 1)
    return np.asarray(direct & (graphs == 0))


def has_no_table(layouts: Layouts) -> BoolArray:
    return np.array([not has_table(engine) for engine in ENGINES]).take(layouts.engine)


@cache
def _facts_asked(feature: Feature) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for row in rows_of(feature) for name in row.facts))


@lru_cache(maxsize=4096)
def _bits(feature: Feature, fact: str, values: tuple[Hashable, ...]) -> IntArray:
    def suits(row: Row, value: Hashable) -> bool:
        return row.engine == value if fact == "engine" else row.allows(fact, value)

    rows = list(enumerate(rows_of(feature)))
    return np.array([sum(1 << i for i, row in rows if suits(row, value)) for value in values])
