"""The kinds of attention and feed-forward that a layer can have."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from planner.spec.base import Spec, key_name
from planner.spec.units import Dimension, Tokens, whole

Heads = Annotated[int, whole(1, 4096)]
OptionalWidth = Annotated[int, whole(0, 10_000_000)]


class Absent(Spec):
    """The half of a layer that was left out."""

    kind: Literal["none"] = "none"
    width: ClassVar[int] = 0


class _Projected(Spec):
    unquantized: tuple[Literal["qkv", "output"], ...] = ()
    """Matrices that stay 16-bit in these layers, though `weights.quantized` names their part."""


class _KeyValueHeads(_Projected):
    heads: Heads
    kv_heads: Heads
    head_dim: Dimension
    value_dim: Dimension | None = None
    """Where values are not as wide as keys."""
    output_gate: bool = False
    head_gate: bool = False
    """One gate for each head, where `output_gate` has one for each value."""
    keys_as_values: bool = False
    """One matrix makes both. They are normed and rotated apart, so the cache still holds two."""
    shares_cache: bool = False
    """It attends to an earlier layer's keys and values, and makes none of its own."""

    @model_validator(mode="after")
    def _heads_form_groups(self) -> Self:
        if self.heads % self.kv_heads:
            raise ValueError(f"kv_heads ({self.kv_heads}) must divide heads ({self.heads}).")
        return self


class GroupedQuery(_KeyValueHeads):
    """Full attention; multi-head when `kv_heads` equals `heads`."""

    kind: Literal["grouped-query"] = "grouped-query"


class Sliding(_KeyValueHeads):
    """Attention over the last `window` tokens, or within chunks of that many."""

    kind: Literal["sliding", "chunked"] = "sliding"
    window: Tokens


class BlockSparse(_KeyValueHeads):
    """Attention over `top_k` tokens, in the blocks that a light indexer picks."""

    kind: Literal["block-sparse"] = "block-sparse"
    index_heads: Heads
    index_dim: Dimension
    top_k: Tokens


class _LatentHeads(_Projected):
    heads: Heads
    q_rank: OptionalWidth = 0
    kv_rank: Dimension
    nope_dim: Dimension
    rope_dim: OptionalWidth
    value_dim: Dimension
    output_gate: bool = False


class Latent(_LatentHeads):
    """Multi-head latent attention (MLA): all heads share one compressed cache."""

    kind: Literal["latent"] = "latent"


class SparseLatent(_LatentHeads):
    """Latent attention over the `top_k` tokens that a light indexer picks."""

    kind: Literal["sparse-latent"] = "sparse-latent"
    index_heads: Heads
    index_dim: Dimension
    top_k: Tokens
    shares_index: bool = False
    """It takes an earlier layer's picks, and has no indexer of its own."""


class Compressed(_Projected):
    """One vector is the key and the value of all heads. They attend to the last `window` tokens,
    and to an entry for every `ratio` tokens: all of those, or the `top_k` that an indexer picks."""

    kind: Literal["compressed"] = "compressed"
    heads: Heads
    head_dim: Dimension
    rope_dim: OptionalWidth
    q_rank: Dimension
    output_rank: Dimension
    output_groups: Heads
    window: Tokens
    ratio: OptionalWidth = 0
    index_heads: OptionalWidth = 0
    index_dim: OptionalWidth = 0
    top_k: OptionalWidth = 0

    @model_validator(mode="after")
    def _indexes_entries(self) -> Self:
        indexer = (self.index_heads, self.index_dim, self.top_k)
        if any(indexer) and not (all(indexer) and self.ratio):
            raise ValueError("an indexer needs index_heads, index_dim, top_k and a ratio.")
        return self


class Linear(_Projected):
    """Recurrent attention: a fixed state for each sequence and no cache for each token.

    Mamba-2 is of this form: its groups are the key heads, and its state size is the key size.
    """

    kind: Literal["linear", "mamba"] = "linear"
    heads: Heads
    key_heads: Heads
    key_dim: Dimension
    value_dim: Dimension
    conv_width: Annotated[int, whole(1, 1024)] = 4
    decay_rank: OptionalWidth = 0
    """Where each channel of the state decays at its own rate, as in Kimi's delta attention."""
    gate_rank: OptionalWidth = 0
    """Where the output's gate is of low rank."""


class ShortConv(_Projected):
    """A gated convolution over the last `conv_width` tokens, as in LFM2. Its inputs are all that a
    sequence keeps."""

    kind: Literal["conv"] = "conv"
    channels: Dimension
    conv_width: Annotated[int, whole(1, 1024)] = 3
    value_dim: ClassVar[int] = 1

    @property
    def heads(self) -> int:
        """Each channel is convolved alone, so TP shards channels as it does heads."""
        return self.channels


class Dense(Spec):
    """Up and down matrices of `width`, and a gate beside the first if `gated`."""

    kind: Literal["dense"] = "dense"
    width: Dimension
    gated: bool = True
    embedding_width: OptionalWidth = 0
    """Where the layer has an embedding table of its own, as in Gemma's per-layer embeddings."""
    residual_rank: OptionalWidth = 0
    """Where a low-rank branch runs beside the layer, as in Gemma 3n's LAuReL."""
    unquantized: tuple[Literal["up", "down"], ...] = ()


class Experts(Spec):
    """Routed experts of `width`, beside an optional shared one."""

    kind: Literal["experts"] = "experts"
    experts: Annotated[int, whole(1, 65_536)]
    top_k: Heads
    width: Dimension
    shared_width: OptionalWidth = 0
    latent_width: OptionalWidth = 0
    """Where tokens are projected down to this before they go to their experts."""
    gated: bool = True
    unquantized: tuple[Literal["routed", "shared"], ...] = ()

    @model_validator(mode="after")
    def _enough_experts(self) -> Self:
        if self.top_k > self.experts:
            raise ValueError(f"top_k ({self.top_k}) must not exceed experts ({self.experts}).")
        return self


KeyValue = GroupedQuery | Sliding | BlockSparse
Recurrent = Linear | ShortConv
Attention = KeyValue | Latent | SparseLatent | Compressed | Recurrent
FeedForward = Dense | Experts | Absent


def shares_cache(attention: Attention | Absent) -> bool:
    return isinstance(attention, KeyValue) and attention.shares_cache


def _plain_kind(part: Any) -> Any:
    """The kind picks the class, so it is read before any class has seen the keys."""
    if not isinstance(part, dict):
        return part
    kinds = {key: key_name(part[key]).replace("_", "-") for key in part if key_name(key) == "kind"}
    return {"kind" if key in kinds else key: kinds.get(key, value) for key, value in part.items()}


_PLAIN_KIND = BeforeValidator(_plain_kind)


class LayerGroup(Spec):
    """`count` layers of one shape, wherever they lie in the stack."""

    count: Annotated[int, whole(1, 10_000)]
    attention: Annotated[Attention | Absent, Field(discriminator="kind"), _PLAIN_KIND]
    feed_forward: Annotated[FeedForward, Field(discriminator="kind"), _PLAIN_KIND]

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if isinstance(self.attention, Absent) and isinstance(self.feed_forward, Absent):
            raise ValueError("a layer needs an attention or a feed-forward. Leave this group out.")
        return self

    @property
    def title(self) -> str:
        first = "no" if isinstance(self.attention, Absent) else self.attention.kind
        rest = self.feed_forward
        return f"{first} attention, {'no feed-forward' if isinstance(rest, Absent) else rest.kind}"

    @property
    def mechanisms(self) -> set[str]:
        """Its features that need special kernels. Only a run that had them is evidence for them."""
        first, rest = self.attention, self.feed_forward
        has = {
            "a shared indexer": isinstance(first, SparseLatent) and first.shares_index,
            "a decay for each channel": isinstance(first, Linear) and first.decay_rank,
            "keys wider than values": isinstance(first, KeyValue) and first.value_dim,
            "a gate for each head": isinstance(first, KeyValue) and first.head_gate,
            "a shared cache": shares_cache(first),
            "per-layer embeddings": isinstance(rest, Dense) and rest.embedding_width,
            "latent experts": isinstance(rest, Experts) and rest.latent_width,
        }
        return {f"{first.kind} with {rest.kind}", *(name for name in has if has[name])}
