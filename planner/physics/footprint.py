"""What a GPU holds besides the cache. The sizes follow vLLM's start-up logs on H100."""

from dataclasses import dataclass

import numpy as np

from planner.physics.arrays import FloatArray
from planner.physics.layouts import Layouts
from planner.physics.matrices import ACTIVATION_BYTES
from planner.physics.weights import weight_bytes
from planner.spec.choices import Role
from planner.spec.gpu import Gpu
from planner.spec.layers import Experts, FeedForward
from planner.spec.units import GIB, MIB

DRIVER_BYTES = 0.458 * GIB
CONTEXT_BYTES = 0.25 * GIB
COLLECTIVE_BYTES = 1.85 * GIB
ALL_TO_ALL_BYTES = 2 * GIB
# Sampling keeps several copies of the logits of a full batch, on every TP rank.
SAMPLER_BYTES_PER_WORD = 15_750


@dataclass(frozen=True)
class Footprint:
    """Bytes on the fullest GPU."""

    total: FloatArray
    weights: FloatArray
    activations: FloatArray
    runtime: FloatArray
    """The context and the buffers of collectives, which are taken before the weights load."""
    all_to_all: FloatArray

    @property
    def resident(self) -> FloatArray:
        return self.weights + self.runtime + self.all_to_all


def visible_bytes(gpu: Gpu) -> float:
    """The memory that a program sees, which is less than the driver reports."""
    return gpu.memory_mib * MIB - DRIVER_BYTES


def footprint(layouts: Layouts, role: Role) -> Footprint:
    return Footprint(
        total=layouts.per_gpu(visible_bytes),
        weights=weight_bytes(layouts),
        activations=_activation_bytes(layouts, role),
        runtime=CONTEXT_BYTES + COLLECTIVE_BYTES * (layouts.stage_gpus > 1),
        all_to_all=np.where(layouts.uses_all_to_all, ALL_TO_ALL_BYTES, 0.0),
    )


def _activation_bytes(layouts: Layouts, role: Role) -> FloatArray:
    """The peak: a full step in the widest feed-forward, or sampling, whichever takes more."""
    model = layouts.model
    width = max(_active_width(group.feed_forward) for group in model.layers)
    per_token = ACTIVATION_BYTES * (3 * width / layouts.tp + 4 * model.hidden)
    forward: FloatArray = layouts.step_tokens(role) * per_token
    return np.maximum(forward, SAMPLER_BYTES_PER_WORD * model.vocabulary)


def _active_width(feed_forward: FeedForward) -> int:
    if not isinstance(feed_forward, Experts):
        return feed_forward.width
    return feed_forward.top_k * feed_forward.width + feed_forward.shared_width
