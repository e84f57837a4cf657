"""A second source of operator times: measured kernel tables, with their article's link formulas.

The method times decode only, and adds nothing for the host, the output head or uneven routing.
A time that the tables do not hold is NaN, and `gaps` says why.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from planner.physics.arrays import FloatArray, IntArray, Number
from planner.physics.attention import attention_shard
from planner.physics.corrections import Corrections
from planner.physics.layouts import Layouts
from planner.physics.links import Transfer, ring_bytes
from planner.physics.load import Load
from planner.physics.matrices import ACTIVATION_BYTES, Matrix, dtype_of
from planner.physics.operators import Ends, Scheduling, Seconds, Transfers
from planner.physics.tables import (
    AttentionShape,
    KernelTables,
    ProductShape,
    between_curves,
    on_curve,
)
from planner.physics.uncertainty import Uncertainty, default_uncertainty
from planner.physics.weights import feed_forward_on, feed_forward_shard
from planner.spec.choices import DTYPES, KV_DTYPES, Dtype
from planner.spec.errors import listed
from planner.spec.layers import Absent, Attention, Dense, Experts, FeedForward, LayerGroup
from planner.spec.model import Model
from planner.spec.units import GIB

LINK_FLOOR = 5e-6
_DISPATCH_BYTES = 1.0
_PUBLISHED_PRODUCTS = "fp8"
_MEASURED_CACHE = "bf16"


@dataclass(frozen=True)
class Measured:
    """Implements `Timing`. A size below those measured takes the smallest, unless `strict`."""

    tables: Mapping[str, KernelTables]
    strict: bool = False
    is_measured = True

    @property
    def uncertainty(self) -> Uncertainty:
        # No serving run has corrected these times.
        return replace(default_uncertainty(), corrections=Corrections())

    def __call__(self, layouts: Layouts) -> "MeasuredOperators":
        return MeasuredOperators(layouts, self)

    def describe(self, gpus: Iterable[str]) -> list[str]:
        used = [self.tables[gpu] for gpu in gpus]
        if not used:
            return []
        names = listed(t.name + (f" ({t.measured_on})" if t.measured_on else "") for t in used)
        links = (
            f"Links send one copy of a token to each other node at {t.network_rate / GIB:g} GiB/s, "
            f"and all-reduce at {t.all_reduce_rate / GIB:g} GiB/s."
            for t in used
        )
        return [
            f"Times are from the kernel tables of {names}, with nothing for the host, the output "
            "head or uneven routing.",
            *dict.fromkeys(links),
            *dict.fromkeys(note for t in used for note in t.notes),
        ]


@dataclass(frozen=True)
class _Alike:
    """Layouts whose matrices have the same shapes."""

    rows: IntArray
    tables: KernelTables
    tp: int

    def of(self, figure: Number) -> Number:
        return figure[self.rows] if isinstance(figure, np.ndarray) and figure.ndim else figure


def product_shape(matrix: Matrix) -> ProductShape:
    return ProductShape(*(round(float(size)) for size in (matrix.n, matrix.k, matrix.groups)))


def attention_shape(
    heads: Number, kernel: tuple[Number, int, int], positions: int
) -> AttentionShape:
    kv_heads, key_dim, value_dim = kernel
    return AttentionShape(
        round(float(heads)), round(float(kv_heads)), key_dim, value_dim, positions
    )


def timed_as(model: Model, feed_forward: FeedForward) -> FeedForward:
    """The method times the few dense layers of an expert model as expert layers."""
    experts = model.expert_layers
    return experts[0] if experts and isinstance(feed_forward, Dense) else feed_forward


def unrouted_matrices(model: Model, feed_forward: FeedForward, tp: int) -> tuple[Matrix, ...]:
    """The method shards a dense feed-forward, and keeps a shared expert whole on every GPU."""
    kind = timed_as(model, feed_forward)
    return feed_forward_shard(kind, model.hidden, tp if isinstance(kind, Dense) else 1).unrouted


def rows_per_expert(tokens: Number, layer: Experts, redundant: Number) -> FloatArray:
    """An even share of the tokens, padded to a power of two as the grouped kernel is run."""
    even = tokens * layer.top_k / (layer.experts + redundant)
    return np.asarray(2 ** np.ceil(np.log2(np.maximum(even, 1)) - 1e-9))


class MeasuredOperators:
    """Implements `Operators`."""

    def __init__(self, layouts: Layouts, source: Measured) -> None:
        self.layouts, self._strict = layouts, source.strict
        self.has_graphs = True
        self.gaps: list[str] = []
        self.remarks: list[str] = []
        key = layouts.tp * len(layouts.gpus) + layouts.gpu
        self._groups = [
            _Alike(
                rows, source.tables[layouts.gpus[layouts.gpu[rows[0]]].name], layouts.tp[rows[0]]
            )
            for rows in (np.flatnonzero(key == value) for value in np.unique(key))
        ]
        self._weights: list[Dtype] = [DTYPES[i] for i in np.unique(layouts.weight_dtype)]
        self._caches = [KV_DTYPES[i] for i in np.unique(layouts.kv_dtype)]
        self._network = layouts.per_gpu(lambda gpu: source.tables[gpu.name].network_rate)
        self._scale_up = layouts.per_gpu(lambda gpu: source.tables[gpu.name].all_reduce_rate)

    def attention(self, attention: Attention | Absent, load: Load) -> Seconds:
        if isinstance(attention, Absent):
            return {}
        hidden = self.layouts.model.hidden

        def projections(side: str) -> FloatArray:
            return self._each(
                lambda g: self._products(
                    g, getattr(attention_shard(attention, hidden, g.tp), side), load
                )
            )

        core = self._each(lambda g: self._core(g, attention, load))
        return {"qkv": projections("inputs"), "attention": core, "output": projections("outputs")}

    def feed_forward(self, feed_forward: FeedForward, load: Load) -> Seconds:
        model, hidden = self.layouts.model, self.layouts.model.hidden
        kind = timed_as(model, feed_forward)
        shared = self._each(lambda g: self._products(g, unrouted_matrices(model, kind, g.tp), load))
        if not isinstance(kind, Experts):
            return {"shared": shared}
        up, down = (self._experts(kind, m, load) for m in feed_forward_shard(kind, hidden).expert)
        return {"shared": shared, "up": up, "down": down}

    def transfers(self, feed_forward: FeedForward, load: Load) -> Transfers:
        layouts, hidden = self.layouts, self.layouts.model.hidden
        busy = ring_bytes(2 * load.tokens * hidden * ACTIVATION_BYTES, layouts.tp) / self._scale_up
        reduce = Transfer(np.maximum(busy, LINK_FLOOR) * (layouts.tp > 1), scale_up=busy)
        timed_as_dense = not isinstance(timed_as(layouts.model, feed_forward), Experts)
        transfers = {
            "attention_reduce": reduce,
            "feed_forward_reduce": reduce * ((layouts.dp == 1) | timed_as_dense),
        }
        if isinstance(feed_forward, Experts):
            nodes = np.ceil(layouts.stage_gpus / layouts.island)
            copies = load.tokens / layouts.tp * np.minimum(nodes - 1, feed_forward.top_k)
            for name, size in (("dispatch", _DISPATCH_BYTES), ("combine", ACTIVATION_BYTES)):
                busy = copies * hidden * size / self._network
                sent = Transfer(np.maximum(busy, LINK_FLOOR), network=busy)
                transfers[name] = sent * (layouts.dp > 1)
        return transfers

    def host(self, group: LayerGroup) -> Number:
        return 0

    def ends(self, load: Load, of_eagle: bool = False) -> Ends:
        layouts = self.layouts
        outside = self._gap_where(layouts.pp > 1, "the method has no pipeline stages")
        outside = outside + self._gap_where(
            layouts.tp > layouts.island, "the method keeps TP inside a node"
        )
        return Ends(compute={"head": outside}, pipeline=Transfer())

    def eager_time(self) -> Number:
        return 0

    def draft_overhead(self) -> Number:
        return 1

    def scheduling(self) -> Scheduling:
        return Scheduling()

    def cache_transfer(self, sent: Number) -> Transfer:
        return Transfer(sent / self._network, network=sent / self._network)

    def _each(self, time: Callable[[_Alike], Number]) -> FloatArray:
        seconds = np.empty(len(self.layouts))
        for group in self._groups:
            seconds[group.rows] = time(group)
        return seconds

    def _products(self, group: _Alike, matrices: Iterable[Matrix], load: Load) -> Number:
        total: Number = 0
        for matrix in matrices:
            shape = product_shape(matrix)
            if (curve := group.tables.products.get(shape)) is None:
                return self._gap(f"they have no {shape.label}")
            self._note_other_weights(group.tables, matrix, routed=False)
            rows = group.of(load.tokens)
            outside = self._outside(rows, min(curve), max(curve), "tokens")
            total = total + on_curve(curve, rows) + outside
        return total

    def _experts(self, layer: Experts, matrix: Matrix, load: Load) -> FloatArray:
        layouts, shape = self.layouts, product_shape(matrix)
        slots = feed_forward_on(layouts, layer).slots
        rows = rows_per_expert(load.tokens * layouts.dp, layer, layouts.redundant_experts)

        def time(g: _Alike) -> Number:
            if (curves := g.tables.experts.get(shape)) is None:
                return self._gap(f"they have no grouped {shape.label}")
            self._note_other_weights(g.tables, matrix, routed=True)
            held, each = g.of(slots), g.of(rows)
            seconds, least, longest = between_curves(curves, held, each)
            fewest, most = min(curves), max(curves)
            unmeasured = self._gap_where(
                (held < fewest) | (held > most), f"they have {fewest} to {most} experts on a GPU"
            )
            return seconds + unmeasured + self._outside(each, least, longest, "rows an expert")

        spread = self._gap_where(layouts.expert_tp > 1, "the method needs EP over all GPUs")
        return np.asarray(self._each(time) + spread)

    def _core(self, group: _Alike, attention: Attention, load: Load) -> Number:
        shard = attention_shard(attention, self.layouts.model.hidden, group.tp)
        if shard.kernel is None:
            return self._gap(f"their format cannot hold {attention.kind} attention")
        positions = int(np.max(group.of(load.positions)))
        shape = attention_shape(shard.heads, shard.kernel, positions)
        if (curves := group.tables.attention.get(shape)) is None:
            heads = f"{shape.heads} heads of {shape.key_dim}"
            drafts = f" with {positions} positions" if positions > 1 else ""
            return self._gap(f"they have no attention for {heads}{drafts}")
        context = float(np.minimum(np.max(load.context), shard.attended_entries))
        nearest = min(max(context, min(curves)), max(curves))
        # At another context, the measured batch with as many tokens in its cache stands in.
        sequences = group.of(load.sequences) * context / nearest
        seconds, least, most = between_curves(curves, nearest, sequences)
        unit = "sequences"
        if nearest != context:
            unit = f"sequences' worth of cache at a context of {nearest:,.0f}"
            if np.any(sequences >= least):
                self._note(
                    self.remarks,
                    f"Attention was measured at a context of {nearest:,.0f}, not {context:,.0f}: "
                    "its time is that of the batch with as many tokens in the cache.",
                )
        if others := [kv for kv in self._caches if kv != _MEASURED_CACHE]:
            self._note(
                self.remarks,
                f"Attention was measured on a {_MEASURED_CACHE} cache: {listed(others, 'or')} "
                "takes the same time here, and saves only memory.",
            )
        # A batch that stands in is an estimate already, so even `strict` takes the smallest.
        return seconds + self._outside(sequences, least, most, unit, lenient=nearest != context)

    def _note_other_weights(self, tables: KernelTables, matrix: Matrix, *, routed: bool) -> None:
        noted = tables.dtypes.get(product_shape(matrix).table(routed=routed))
        ran = noted or (_PUBLISHED_PRODUCTS,)
        for weights in self._weights:
            if (wanted := dtype_of(self.layouts.model, matrix.part, weights)) not in ran:
                source = (
                    f"The tables' note says that products ran in {listed(ran)}"
                    if noted
                    else f"Tables with no note of their dtype are taken as {ran[0]} products, "
                    "like the published ones"
                )
                self._note(
                    self.remarks,
                    f"{source}: {wanted} weights take the same times here, and change only memory.",
                )

    def _outside(
        self, size: Number, least: Number, most: Number, unit: str, *, lenient: bool = False
    ) -> Number:
        """0 within the measured sizes and NaN above them."""
        outside = self._gap_where(
            np.asarray(size > most), f"they go up to {np.max(most):,.0f} {unit}"
        )
        if np.any(below := np.asarray(size < least)):
            start = f"{np.max(least * below):,.0f}"
            if self._strict and not lenient:
                return outside + self._gap_where(below, f"they start at {start} {unit}")
            self._note(
                self.remarks,
                f"Fewer than {start} {unit} were not measured: the time is that of {start}.",
            )
        return outside

    def _gap_where(self, outside: Number, reason: str) -> Number:
        return np.where(outside, self._gap(reason), 0) if np.any(outside) else 0

    def _gap(self, reason: str) -> float:
        self._note(self.gaps, reason)
        return np.nan

    @staticmethod
    def _note(notes: list[str], note: str) -> None:
        if note not in notes:
            notes.append(note)
