"""An engine of one's own, for teams that write kernels: only physics limits it."""

import math
from collections.abc import Iterator

from planner.engines.rules import Refusal
from planner.physics.arrays import FloatArray
from planner.physics.footprint import Footprint
from planner.physics.layouts import Layouts
from planner.spec.choices import Role

TITLE = "a custom engine"
DISPATCH_TOKENS = math.inf


def refusals(layouts: Layouts, role: Role) -> Iterator[Refusal]:
    return iter(())


def cache_room(layouts: Layouts, held: Footprint, role: Role, fraction: float | None) -> FloatArray:
    """The fraction is of all memory, and by default nothing is held back."""
    return (fraction or 1) * held.total - held.resident - held.activations
