"""A second source of operator times: measured kernel tables, with their article's link formulas.

The method times decode only, and adds nothing for the host, the output head or uneven routing.
A time that the tables do not hold is NaN, and `gaps` says why.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from planner.physics.arrays import FloatArray, IntArray, Number
from planner.physics.attention import attention_shard
from planner.physics.feed_forward import feed_forward_shard
from planner.physics.interpolation import between_curves, on_curve
from planner.physics.layouts import Layouts
from planner.physics.links import Transfer, ring_bytes
from planner.physics.load import Load
from planner.physics.matrices import ACTIVATION_BYTES, Matrix
from planner.physics.operators import Ends, Seconds, Transfers
from planner.physics.weights import feed_forward_on
from planner.spec.errors import listed
from planner.spec.layers import Attention, Dense, Experts, FeedForward, LayerGroup
from planner.spec.tables import AttentionShape, Curve, KernelTables, ProductShape
from planner.spec.units import GIB

LINK_FLOOR = 5e-6
_DISPATCH_BYTES = 1.0


@dataclass(frozen=True)
class Measured:
    """Implements `Timing`. A size below those measured takes the smallest, unless `strict`."""

    tables: Mapping[str, KernelTables]
    strict: bool = False
    is_measured = True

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


def rows_per_expert(tokens: Number, layer: Experts, redundant: Number) -> FloatArray:
    """An even share of the tokens, padded to a power of two as the grouped kernel is run."""
    even = tokens * layer.top_k / (layer.experts + redundant)
    return np.asarray(2 ** np.ceil(np.log2(np.maximum(even, 1)) - 1e-9))


class MeasuredOperators:
    """Implements `Operators`."""

    prompt_slowdown = 1.0

    def __init__(self, layouts: Layouts, source: Measured) -> None:
        self.layouts, self._strict = layouts, source.strict
        self.gaps: list[str] = []
        self.remarks: list[str] = []
        key = layouts.tp * len(layouts.gpus) + layouts.gpu
        self._groups = [
            _Alike(
                rows, source.tables[layouts.gpus[layouts.gpu[rows[0]]].name], layouts.tp[rows[0]]
            )
            for rows in (np.flatnonzero(key == value) for value in np.unique(key))
        ]
        self._network = layouts.per_gpu(lambda gpu: source.tables[gpu.name].network_rate)
        self._scale_up = layouts.per_gpu(lambda gpu: source.tables[gpu.name].all_reduce_rate)

    def attention(self, attention: Attention, load: Load) -> Seconds:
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
        hidden = self.layouts.model.hidden
        kind = self._timed_as(feed_forward)
        # The method keeps a shared expert whole on every GPU.
        sharded = isinstance(kind, Dense)
        shared = self._each(
            lambda g: self._products(
                g, feed_forward_shard(kind, hidden, g.tp if sharded else 1).unrouted, load
            )
        )
        if isinstance(kind, Dense):
            return {"shared": shared}
        up, down = (self._experts(kind, m, load) for m in feed_forward_shard(kind, hidden).expert)
        return {"shared": shared, "up": up, "down": down}

    def transfers(self, feed_forward: FeedForward, load: Load) -> Transfers:
        layouts, hidden = self.layouts, self.layouts.model.hidden
        busy = ring_bytes(2 * load.tokens * hidden * ACTIVATION_BYTES, layouts.tp) / self._scale_up
        reduce = Transfer(np.maximum(busy, LINK_FLOOR) * (layouts.tp > 1), scale_up=busy)
        timed_as_dense = isinstance(self._timed_as(feed_forward), Dense)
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

    def ends(self, load: Load) -> Ends:
        layouts = self.layouts
        outside = self._gap_where(layouts.pp > 1, "the method has no pipeline stages")
        outside = outside + self._gap_where(
            layouts.tp > layouts.island, "the method keeps TP inside a node"
        )
        return Ends(compute={"head": outside}, pipeline=Transfer())

    def cache_transfer(self, sent: Number) -> Transfer:
        return Transfer(sent / self._network, network=sent / self._network)

    def _timed_as(self, feed_forward: FeedForward) -> FeedForward:
        """The method times the few dense layers of an expert model as expert layers."""
        experts = self.layouts.model.expert_layers
        return experts[0] if experts and isinstance(feed_forward, Dense) else feed_forward

    def _each(self, time: Callable[[_Alike], Number]) -> FloatArray:
        seconds = np.empty(len(self.layouts))
        for group in self._groups:
            seconds[group.rows] = time(group)
        return seconds

    def _products(self, group: _Alike, matrices: Iterable[Matrix], load: Load) -> Number:
        total: Number = 0
        for shape in map(product_shape, matrices):
            what = f"{f'{shape.batch} × ' * (shape.batch > 1)}{shape.n} × {shape.k} product"
            if (curve := group.tables.products.get(shape)) is None:
                return self._gap(f"they have no {what}")
            rows = group.of(load.tokens)
            total = total + on_curve(curve, rows) + self._outside([curve], rows, "tokens")
        return total

    def _experts(self, layer: Experts, matrix: Matrix, load: Load) -> FloatArray:
        layouts, shape = self.layouts, product_shape(matrix)
        slots = feed_forward_on(layouts, layer).slots
        rows = rows_per_expert(load.tokens * layouts.dp, layer, layouts.redundant_experts)

        def time(g: _Alike) -> Number:
            if (curves := g.tables.experts.get(shape)) is None:
                return self._gap(f"they have no grouped {shape.n} × {shape.k} product")
            held, each = g.of(slots), g.of(rows)
            seconds, longest = between_curves(curves, held, each)
            fewest, most = min(curves), max(curves)
            unmeasured = self._gap_where(
                (held < fewest) | (held > most), f"they have {fewest} to {most} experts on a GPU"
            )
            return (
                seconds
                + unmeasured
                + self._outside(curves.values(), each, "rows an expert", longest)
            )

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
            drafts = f" with {positions} positions" * (positions > 1)
            return self._gap(f"they have no attention for {heads}{drafts}")
        context = float(np.minimum(np.max(load.context), shard.attended_tokens))
        sequences = group.of(load.sequences)
        nearest = min(max(context, min(curves)), max(curves))
        if nearest != context:
            self._note(
                self.remarks,
                f"Attention was measured at a context of {nearest:,.0f}, not {context:,.0f}: its "
                "time is scaled by the tokens in the cache.",
            )
        seconds, longest = between_curves(curves, nearest, sequences * context / nearest)
        return seconds + self._outside(curves.values(), sequences, "sequences", longest)

    def _outside(
        self, curves: Iterable[Curve], size: Number, unit: str, most: Number | None = None
    ) -> Number:
        """0 within the measured sizes and NaN above them."""
        sizes = [measured for curve in curves for measured in curve]
        least, most = min(sizes), max(sizes) if most is None else most
        if self._strict:
            most = np.where(size < least, 0, most)
        elif np.any(size < least):
            self._note(
                self.remarks,
                f"Fewer than {least} {unit} were not measured: the time is that of {least}.",
            )
        return self._gap_where(np.asarray(size > most), f"they go up to {np.max(most):,.0f} {unit}")

    def _gap_where(self, outside: Number, reason: str) -> Number:
        return np.where(outside, self._gap(reason), 0) if np.any(outside) else 0

    def _gap(self, reason: str) -> float:
        self._note(self.gaps, reason)
        return np.nan

    @staticmethod
    def _note(notes: list[str], note: str) -> None:
        if note not in notes:
            notes.append(note)
