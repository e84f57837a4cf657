"""How tokens spread over experts, and how much more the busiest GPU gets than the mean."""

import numpy as np

from planner.physics.arrays import FloatArray, Number
from planner.physics.coefficients import Coefficients
from planner.physics.layouts import Layouts
from planner.physics.load import Load
from planner.spec.layers import Experts


def experts_hit(experts: Number, top_k: int, tokens: Number) -> FloatArray:
    """Expected distinct experts that `tokens` tokens route to; each is read from HBM once."""
    return np.asarray(experts * (1 - (1 - top_k / experts) ** tokens))


def busiest_rank(
    layouts: Layouts, layer: Experts, slots: Number, load: Load, c: Coefficients
) -> tuple[FloatArray, FloatArray]:
    """The experts that the busiest GPU reads in one layer, and the rows that it computes.

    The largest of ep near-normal loads lies about √(ln ep) deviations above their mean.
    """
    ep, tokens = layouts.ep, load.mean_tokens * layouts.dp
    routed = tokens * layer.top_k
    hit = experts_hit(layer.experts + layouts.redundant_experts, layer.top_k, tokens)
    spread = 0 if load.balanced else c["imbalance"] * np.sqrt(ep * np.log(ep))
    # Redundant experts even out the popular ones, but not the luck of a small batch.
    relief = np.minimum(layouts.redundant_experts / (c["redundancy_needed"] * layer.experts), 1)
    popularity = 1 - (1 - c["imbalance_left"]) * relief
    reads = np.clip((hit + spread * np.sqrt(hit)) / ep, 1, slots)
    rows = routed / ep * (1 + spread * np.sqrt(1 / routed + popularity**2 / layer.experts))
    return reads, np.maximum(rows, 1)
