"""The shared coefficients of the latency model."""

import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

Coefficients = Mapping[str, float]

SHIPPED = Path(__file__).with_name("coefficients.toml")

_TO_BASE_UNITS = {"µs": 1e-6}


@cache
def default_coefficients() -> Coefficients:
    """The shipped values, with times in seconds."""
    entries = tomllib.loads(SHIPPED.read_text(encoding="utf-8"))
    return {name: e["value"] * _TO_BASE_UNITS.get(e["unit"], 1) for name, e in entries.items()}
