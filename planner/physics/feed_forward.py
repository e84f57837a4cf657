"""What each kind of feed-forward keeps on one GPU."""

from dataclasses import dataclass

import numpy as np

from planner.physics.arrays import Number
from planner.physics.matrices import Matrix, gated
from planner.spec.layers import Dense, FeedForward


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
    if isinstance(feed_forward, Dense):
        return FeedForwardShard(gated("dense", hidden, feed_forward.width / tp))
    shared = feed_forward.shared_width
    return FeedForwardShard(
        unrouted=gated("shared", hidden, shared / tp) if shared else (),
        router=(Matrix(None, feed_forward.experts, hidden),),
        expert=gated("experts", hidden, feed_forward.width / expert_tp),
        slots=np.ceil((feed_forward.experts + redundant_experts) / ep),
    )
