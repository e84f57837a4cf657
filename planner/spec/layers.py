"""The kinds of attention and feed-forward that a layer can have."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from planner.spec.base import Spec
from planner.spec.units import Dimension, Tokens, whole

Heads = Annotated[int, whole(1, 4096)]
OptionalWidth = Annotated[int, whole(0, 10_000_000)]


class _KeyValueHeads(Spec):
    heads: Heads
    kv_heads: Heads
    head_dim: Dimension
    output_gate: bool = False

    @model_validator(mode="after")
    def _heads_form_groups(self) -> Self:
        if self.heads % self.kv_heads:
            raise ValueError(f"kv_heads ({self.kv_heads}) must divide heads ({self.heads}).")
        return self


class GroupedQuery(_KeyValueHeads):
    """Full attention; multi-head when `kv_heads` equals `heads`."""

    kind: Literal["grouped-query"] = "grouped-query"


class Sliding(_KeyValueHeads):
    """Attention over the last `window` tokens."""

    kind: Literal["sliding"] = "sliding"
    window: Tokens


class _LatentHeads(Spec):
    heads: Heads
    q_rank: OptionalWidth = 0
    kv_rank: Dimension
    nope_dim: Dimension
    rope_dim: OptionalWidth
    value_dim: Dimension


class Latent(_LatentHeads):
    """Multi-head latent attention (MLA): all heads share one compressed cache."""

    kind: Literal["latent"] = "latent"


class SparseLatent(_LatentHeads):
    """Latent attention over the `top_k` tokens that a light indexer picks."""

    kind: Literal["sparse-latent"] = "sparse-latent"
    index_heads: Heads
    index_dim: Dimension
    top_k: Tokens


class Linear(Spec):
    """Recurrent attention: a fixed state for each sequence and no cache for each token."""

    kind: Literal["linear"] = "linear"
    heads: Heads
    key_heads: Heads
    key_dim: Dimension
    value_dim: Dimension
    conv_width: Annotated[int, whole(1, 1024)] = 4


class Dense(Spec):
    """A gated feed-forward: gate, up and down matrices of `width`."""

    kind: Literal["dense"] = "dense"
    width: Dimension


class Experts(Spec):
    """Routed gated experts of `width`, beside an optional shared one."""

    kind: Literal["experts"] = "experts"
    experts: Annotated[int, whole(1, 65_536)]
    top_k: Heads
    width: Dimension
    shared_width: OptionalWidth = 0

    @model_validator(mode="after")
    def _enough_experts(self) -> Self:
        if self.top_k > self.experts:
            raise ValueError(f"top_k ({self.top_k}) must not exceed experts ({self.experts}).")
        return self


Attention = GroupedQuery | Sliding | Latent | SparseLatent | Linear
FeedForward = Dense | Experts


class LayerGroup(Spec):
    """`count` layers of one shape, wherever they lie in the stack."""

    count: Annotated[int, whole(1, 10_000)]
    attention: Annotated[Attention, Field(discriminator="kind")]
    feed_forward: Annotated[FeedForward, Field(discriminator="kind")]
