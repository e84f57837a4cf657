"""The operators that `--kernels` looks up for a model, and the interface that times them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from planner.features.measure.answer import Sizes
from planner.physics.attention import attention_shard
from planner.physics.matrices import ACTIVATION_BYTES, Matrix, dtype_of, stored_bytes
from planner.physics.measured import (
    attention_shape,
    product_shape,
    rows_per_expert,
    unrouted_matrices,
)
from planner.physics.tables import AttentionShape, ProductShape
from planner.physics.weights import feed_forward_shard
from planner.spec.choices import Dtype
from planner.spec.errors import InputError
from planner.spec.layers import Experts
from planner.spec.model import Model
from planner.spec.workload import DEFAULT_INPUT, DEFAULT_OUTPUT

_USUAL_TP = (1, 2, 4, 8)


@dataclass(frozen=True)
class Product:
    """A GEMM, timed at each row count in `sizes`. For routed experts, batch is experts per GPU."""

    shape: ProductShape
    dtype: Dtype
    sizes: tuple[int, ...]
    routed: bool = False
    ways: int = field(default=1, compare=False)
    """The first TP, or for routed experts EP, that has this shape."""

    @property
    def table(self) -> str:
        return self.shape.table(routed=self.routed)

    def flops(self, rows: int) -> float:
        n, k, batch = self.shape
        return 2 * batch * rows * n * k

    def bytes(self, rows: int, dtype: Dtype) -> float:
        n, k, batch = self.shape
        return batch * ((n + rows) * k * stored_bytes(dtype) + rows * n * ACTIVATION_BYTES)

    def __str__(self) -> str:
        return f"the {self.shape.label}"


@dataclass(frozen=True)
class Decode:
    """Attention over a 16-bit cache. Sizes are sequences, each of `context` tokens."""

    shape: AttentionShape
    context: int
    cache_values: int
    """KV cache values per token. MLA has fewer, since one latent is both key and value."""
    sizes: tuple[int, ...]
    dtype: Dtype = "bf16"
    table = "mla"

    @property
    def is_latent(self) -> bool:
        return self.cache_values == self.shape.kv_heads * self.shape.key_dim

    def flops(self, sequences: int) -> float:
        return 2 * sequences * self.context * self._query_and_output_values

    def bytes(self, sequences: int, dtype: Dtype) -> float:
        values = self.context * self.cache_values + self._query_and_output_values
        return sequences * values * stored_bytes(dtype)

    @property
    def _query_and_output_values(self) -> int:
        shape = self.shape
        return shape.positions * shape.heads * (shape.key_dim + shape.value_dim)

    def __str__(self) -> str:
        drafts = f" with {self.shape.positions} positions" if self.shape.positions > 1 else ""
        return f"attention of {self.shape.heads} heads over {self.context:,} tokens{drafts}"


Job = Product | Decode
Call = Callable[[], object]


@dataclass(frozen=True)
class Kernel:
    """One library's way to run a job."""

    library: str
    dtype: Dtype
    prepare: Callable[[int], Call]
    """Makes the inputs of one size, and gives the call to time."""


class Bench(Protocol):
    """A device with its libraries."""

    title: str
    memory_mib: float | None
    """None for a CPU."""
    remarks: list[str]

    def kernels(self, job: Job) -> Sequence[Kernel]:
        """The kernels that can run the job, best first. There is at least one."""

    def seconds(self, job: Job, kernel: Kernel, size: int) -> float:
        """Raises MemoryError if the size does not fit."""


def jobs_of(model: Model, sizes: Sizes) -> list[Job]:
    """One job for each distinct shape."""
    _refuse_what_cannot_be_timed(model, sizes)
    weights = sizes.weights or model.weights.dtype
    # The draft model runs one position at a time, and verification runs them all.
    positions = sorted({1, 1 + sizes.draft_tokens})
    tokens = tuple(sorted({batch * each for batch in sizes.batch for each in positions}))
    contexts = contexts_of(model, sizes)
    jobs: list[Job] = []
    for tp in sizes.tp or [tp for tp in _USUAL_TP if _splits_heads(model, tp)]:
        jobs += (
            Product(product_shape(matrix), dtype_of(model, matrix.part, weights), tokens, ways=tp)
            for matrix in _unrouted(model, tp)
        )
        jobs += _attention(model, tp, positions, contexts, sizes.batch)
    for layer in model.expert_layers:
        jobs += _routed(model, layer, weights, sizes.ep, tokens)
    return list(dict.fromkeys(jobs))


def contexts_of(model: Model, sizes: Sizes) -> tuple[int, ...]:
    """The contexts asked for; else `plan`'s default, or half the limit of a short-context model."""
    if model.max_context >= DEFAULT_INPUT + DEFAULT_OUTPUT:
        return sizes.context or (DEFAULT_INPUT + DEFAULT_OUTPUT // 2,)
    return sizes.context or (max(model.max_context // 2, 1),)


def _unrouted(model: Model, tp: int) -> Iterator[Matrix]:
    for attention in model.attentions:
        shard = attention_shard(attention, model.hidden, tp)
        yield from (*shard.inputs, *shard.outputs)
    for group in model.layers:
        yield from unrouted_matrices(model, group.feed_forward, tp)


def _attention(
    model: Model, tp: int, positions: Sequence[int], contexts: Sequence[int], batch: tuple[int, ...]
) -> Iterator[Decode]:
    for attention in model.attentions:
        shard = attention_shard(attention, model.hidden, tp)
        assert shard.kernel is not None
        for each in positions:
            shape = attention_shape(shard.heads, shard.kernel, each)
            for context in contexts:
                attended = int(min(context, shard.attended_entries))
                yield Decode(shape, attended, round(float(shard.cache_values)), batch)


def _routed(
    model: Model, layer: Experts, weights: Dtype, eps: Sequence[int] | None, tokens: Sequence[int]
) -> Iterator[Product]:
    eps = eps or sorted({*_doublings(1, layer.experts), layer.experts})
    fewest = int(rows_per_expert(tokens[0], layer, 0))
    # To interpolate between two measured EP sizes, both curves must cover the row counts.
    for ep, wider in zip(eps, [*eps[1:], eps[-1]], strict=True):
        rows = _doublings(fewest, int(rows_per_expert(tokens[-1] * wider, layer, 0)))
        shard = feed_forward_shard(layer, model.hidden, ep=ep)
        for matrix in shard.expert:
            shape = product_shape(matrix)._replace(batch=int(shard.slots))
            yield Product(shape, dtype_of(model, matrix.part, weights), rows, routed=True, ways=ep)


def _doublings(least: int, most: int) -> tuple[int, ...]:
    return tuple(least << power for power in range((most // least).bit_length()))


def _splits_heads(model: Model, tp: int) -> bool:
    shards = (attention_shard(attention, model.hidden, tp) for attention in model.attentions)
    return all(s.kernel and s.heads % 1 == 0 and s.kernel[0] % 1 == 0 for s in shards)


def _refuse_what_cannot_be_timed(model: Model, sizes: Sizes) -> None:
    for attention in model.attentions:
        if attention_shard(attention, model.hidden, 1).kernel is None:
            raise InputError(
                f"{model.title} has {attention.kind} attention, which kernel tables cannot hold. "
                "Plan it without --kernels."
            )
    for tp in sizes.tp or ():
        if not _splits_heads(model, tp):
            cause = f"TP {tp} does not split the heads and KV heads of {model.title} evenly."
            raise InputError(cause, option="tp")
    if sizes.ep and sizes.ep[-1] > 1 and not model.expert_layers:
        raise InputError("EP needs a model with experts, and this one is dense.", option="ep")
    experts = max((layer.experts for layer in model.expert_layers), default=1)
    if sizes.ep and sizes.ep[-1] > experts:
        cause = (
            f"EP {sizes.ep[-1]} is more than the {experts} experts. EP {experts} times one a GPU."
        )
        raise InputError(cause, option="ep")
    if sizes.draft_tokens and not model.can_draft:
        cause = "draft tokens need multi-token prediction layers, and this model has none."
        raise InputError(cause, option="draft_tokens")
    if sizes.context and sizes.context[-1] > model.max_context:
        cause = f"{model.title} takes at most {model.max_context:,}, not {sizes.context[-1]:,}."
        raise InputError(cause, option="context")
