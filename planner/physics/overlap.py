"""The overlap schemes: which transfers of a layer run beside which of its compute."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from planner.physics.arrays import BoolArray, IntArray, Number
from planner.physics.layouts import Layouts


class Phase(NamedTuple):
    """Compute operators and transfers that start together; the longer side sets the time."""

    compute: tuple[str, ...] = ()
    links: tuple[str, ...] = ()


Schedule = tuple[Phase, ...]

SERIAL: Schedule = (
    Phase(compute=("qkv", "attention", "output")),
    Phase(links=("attention_reduce", "dispatch")),
    Phase(compute=("shared", "up", "down")),
    Phase(links=("combine", "feed_forward_reduce")),
)
SINGLE_BATCH: Schedule = (
    Phase(compute=("qkv", "attention", "output")),
    Phase(links=("attention_reduce",)),
    Phase(("shared",), ("dispatch",)),
    Phase(compute=("up",)),
    Phase(("down",), ("combine",)),
)
# Each microbatch computes while the other one's tokens travel. The all-reduce after attention
# stays on the compute stream.
TWO_MICROBATCH: Schedule = (
    Phase(("shared", "qkv"), ("dispatch",)),
    Phase(compute=("up", "down")),
    Phase(("attention", "output", "attention_reduce"), ("combine",)),
)
TWO_MICROBATCH_TP: Schedule = (
    Phase(("qkv", "attention", "output"), ("feed_forward_reduce",)),
    Phase(("shared", "up", "down"), ("attention_reduce",)),
)


def microbatches(layouts: Layouts) -> IntArray:
    return np.where(layouts.overlaps("two-microbatch"), 2, 1)


def schedules(layouts: Layouts, has_experts: bool) -> list[tuple[Schedule, BoolArray]]:
    """The schedules that overlap anything in one layer, each with the layouts that follow it."""
    two = layouts.overlaps("two-microbatch")
    tensor_only = layouts.dp == 1
    chosen = [(TWO_MICROBATCH_TP, two & tensor_only)]
    if has_experts:
        chosen.append((TWO_MICROBATCH, two & ~tensor_only))
        chosen.append((SINGLE_BATCH, layouts.overlaps("single-batch") & ~tensor_only))
    return chosen


def hidden_time(schedule: Schedule, seconds: Mapping[str, Number]) -> Number:
    """What a schedule saves one microbatch in one layer: a + b − max(a, b) in each phase."""
    return sum(
        np.minimum(_total(phase.compute, seconds), _total(phase.links, seconds))
        for phase in schedule
        if phase.compute and phase.links
    )


def _total(operators: tuple[str, ...], seconds: Mapping[str, Number]) -> Number:
    return sum(seconds.get(operator, 0) for operator in operators)
