"""The shared coefficients of the latency model, and a calibration's factors on them."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np

from planner.physics.arrays import BoolArray, Number
from planner.physics.layouts import Layouts
from planner.spec.calibration import Calibration, Factor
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
    "memory": ("byte_energy",),
    "wait": ("front_end", "first_token_steps", "kv_transfer", "wave_steps"),
    "window": ("window",),
}
EFFICIENCIES: dict[Factor, tuple[str, ...]] = {
    "memory": ("hbm_",),
    "compute": ("compute_bf16", "compute_fp8", "compute_fp4", "compute_unpacking"),
    "attention": ("compute_prefill_attention", "compute_decode_attention"),
    "links": ("link_",),
}
FACTORS = tuple(dict.fromkeys([*TIMES, *EFFICIENCIES]))


@cache
def default_coefficients() -> dict[str, float]:
    """The shipped values, in seconds and joules."""
    entries = read_shipped(SHIPPED)
    return {name: e["value"] * BASE_UNITS.get(e["unit"], 1) for name, e in entries.items()}


def scaled(coefficients: Coefficients, factors: Mapping[Factor, Number]) -> dict[str, Number]:
    """No efficiency rises above 1."""
    c = dict(coefficients)
    for factor, times in factors.items():
        for name in coefficients:
            if name.startswith(TIMES.get(factor, ())):
                c[name] = c[name] * times
            elif name.startswith(EFFICIENCIES.get(factor, ())):
                c[name] = np.minimum(c[name] / times, 1)
    return c


def covered(calibration: Calibration, layouts: Layouts) -> BoolArray:
    """The layouts on the GPU and the engines that were benchmarked."""
    on_gpu = layouts.per_gpu(lambda gpu: gpu.name.casefold() == calibration.gpu.casefold())
    return np.asarray(on_gpu & np.any([layouts.runs(e) for e in calibration.engines], axis=0))


def factors_on(calibration: Calibration, layouts: Layouts) -> dict[Factor, Number]:
    """A slowdown carries over, or a search would flee to whatever nobody measured. A speed-up
    holds only for the model, GPU and engines that showed it."""
    measured = covered(calibration, layouts) & (layouts.model.name == calibration.model)
    return {f: np.where(measured, v, max(v, 1)) for f, v in calibration.factors.items()}


def calibrated(
    coefficients: Coefficients, calibration: Calibration, layouts: Layouts
) -> Coefficients:
    return scaled(coefficients, factors_on(calibration, layouts))
