"""What each kind of feed-forward keeps on one GPU."""

from dataclasses import dataclass

import numpy as np

from planner.physics.arrays import Number
from planner.physics.matrices import Matrix, in_16_bits, up_and_down
from planner.spec.layers import Absent, Dense, FeedForward


@dataclass(frozen=True)
class FeedForwardShard:
    """One layer: the matrices that every token passes, and `slots` copies of one expert's."""

    unrouted: tuple[Matrix, ...]
    router: tuple[Matrix, ...] = ()
    expert: tuple[Matrix, ...] = ()
    slots: Number = 0


def feed_forward_shard(
    feed_forward: FeedForward,
    hidden: int,
    tp: Number = 1,
    ep: Number = 1,
    expert_tp: Number = 1,
    redundant_experts: Number = 0,
) -> FeedForwardShard:
    """Dense layers and shared experts follow attention: sharded by TP, whole on each DP rank."""
    if isinstance(feed_forward, Absent):
        return FeedForwardShard(())
    gated, kept = feed_forward.gated, feed_forward.unquantized
    if isinstance(feed_forward, Dense):
        up, down = up_and_down("dense", hidden, feed_forward.width / tp, gated)
        return FeedForwardShard(
            in_16_bits((up,), "up" in kept) + in_16_bits((down,), "down" in kept)
        )
    shared = up_and_down("shared", hidden, feed_forward.shared_width / tp, gated)
    expert = up_and_down("experts", hidden, feed_forward.width / expert_tp, gated)
    return FeedForwardShard(
        unrouted=in_16_bits(shared, "shared" in kept) if feed_forward.shared_width else (),
        router=(Matrix(None, feed_forward.experts, hidden),),
        expert=in_16_bits(expert, "routed" in kept),
        slots=np.ceil((feed_forward.experts + redundant_experts) / ep),
    )
