"""The bounds of a scenario, which its plans share, and its usual margins."""

from typing import NamedTuple

MIN_RATE = 1e-6
MAX_RATE = 1e6
MIN_SPEED = 1e-6
MAX_SPEED = 1e6
MAX_SERVICES = 1000
MAX_USERS = 100_000_000
MAX_REQUESTS = 10**12
MAX_SPARES = 100
HOURS = 24
USUAL_ERROR = 0.1
"""Of a predicted cost. A smaller saving is no reason to prefer one plan to another."""


class Margins(NamedTuple):
    link_load: float = 0.8
    headroom: float = 0.15
