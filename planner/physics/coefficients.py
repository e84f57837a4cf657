"""The shared coefficients of the latency model."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from planner.physics.arrays import Number

Coefficients = Mapping[str, Number]
"""A fit tries many sets of values at once, by giving each layout its own."""

SHIPPED = Path(__file__).with_name("coefficients.toml")

BASE_UNITS = {"µs": 1e-6, "ms": 1e-3, "pJ": 1e-12}


@cache
def default_coefficients() -> dict[str, float]:
    """The shipped values, in seconds and joules."""
    entries = tomllib.loads(SHIPPED.read_text(encoding="utf-8"))
    return {name: e["value"] * BASE_UNITS.get(e["unit"], 1) for name, e in entries.items()}
