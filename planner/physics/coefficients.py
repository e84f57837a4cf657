"""The shared coefficients of the latency model, and the factors that scale them."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from planner.physics.arrays import Number
from planner.spec.calibration import Factor
from planner.spec.choices import ENGINES
from planner.spec.files import read_shipped
from planner.spec.support import has_table

Coefficients = Mapping[str, Number]
"""A fit tries many sets of values at once, by giving each layout its own."""

SHIPPED = Path(__file__).with_name("coefficients.toml")

BASE_UNITS = {"µs": 1e-6, "ms": 1e-3, "pJ": 1e-12}

# The coefficients that each factor scales, by the start of their names.
TIMES: dict[Factor, tuple[str, ...]] = {
    "latency": ("host_", "rocm_layer", "launch_floor", "attention_floor", "all_reduce_latency"),
    "sequence": ("sequence_",),
    "launch": (*(f"eager_{engine}" for engine in ENGINES if has_table(engine)), "front_end"),
    "compute": ("flop_energy", "traffic_", "width_bytes"),
    "links": ("all_to_all_latency",),
    "wait": ("front_end", "first_token_steps", "kv_transfer", "wave_steps"),
    "window": ("window",),
    "drafts": ("draft_passes",),
}
EFFICIENCIES: dict[Factor, tuple[str, ...]] = {
    "memory": ("hbm_",),
    "compute": ("compute_bf16", "compute_fp8", "compute_fp4", "compute_unpacking"),
    "attention": ("compute_prefill_attention", "compute_decode_attention"),
    "links": ("link_",),
}
FACTORS = tuple(dict.fromkeys([*TIMES, *EFFICIENCIES]))
# These count steps or passes, which the other factors lengthen already.
COUNTS: tuple[Factor, ...] = ("wait", "window", "drafts")


@cache
def default_coefficients() -> dict[str, float]:
    """The shipped values, in seconds and joules."""
    entries = read_shipped(SHIPPED)
    return {name: e["value"] * BASE_UNITS.get(e["unit"], 1) for name, e in entries.items()}


def direction(factor: Factor, name: str) -> int:
    """1 if the factor multiplies this coefficient, −1 if it divides it, and otherwise 0."""
    return name.startswith(TIMES.get(factor, ())) - name.startswith(EFFICIENCIES.get(factor, ()))


def scaled(coefficients: Coefficients, factors: Mapping[Factor, Number]) -> dict[str, Number]:
    c = dict(coefficients)
    for factor, times in factors.items():
        for name, sign in _scaled_by(factor):
            c[name] = c[name] * times if sign > 0 else c[name] / times
    return c


@cache
def _scaled_by(factor: Factor) -> list[tuple[str, int]]:
    return [(name, sign) for name in default_coefficients() if (sign := direction(factor, name))]


def within_peak(coefficients: Coefficients) -> dict[str, Number]:
    """No factor takes a GPU beyond its data sheet."""
    shares = sum(EFFICIENCIES.values(), ())
    return {n: np.minimum(v, 1) if n.startswith(shares) else v for n, v in coefficients.items()}
