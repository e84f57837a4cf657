"""How far a prediction may be off, from the errors on left-out runs with as much evidence."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, IntArray, Number
from planner.physics.corrections import (
    Build,
    Corrections,
    Row,
    default_corrections,
    is_calibrated,
    known_name,
    per_build,
)
from planner.physics.layouts import Layouts
from planner.spec.calibration import Calibration
from planner.spec.choices import EVIDENCE, Evidence, Role
from planner.spec.files import read_shipped
from planner.spec.model import Model

SHIPPED = Path(__file__).with_name("uncertainty.toml")

Quantity = Literal["tpot", "ttft", "throughput"]
Cause = Literal["GPU", "model", "vendor", "architecture", "regime"]
STACKS = ("cuda", "rocm")

RANGE = (0.1, 0.9)

ENOUGH_RUNS = 10
"""Fewer published runs than this may all be of one load or one odd server."""
# A user's own runs are of the server and the load that they plan for.
_ENOUGH_CALIBRATION_RUNS = 3


class Support(NamedTuple):
    """The runs behind a prediction, and the first and the last month of those."""

    evidence: Evidence
    runs: int = 0
    period: tuple[str, str] | None = None


@dataclass(frozen=True)
class Coverage:
    """What the runs of a fit have."""

    gpus: list[str]
    vendors: list[str]
    layers: list[str]
    largest: dict[str, float]
    shortest_output: float


@dataclass(frozen=True)
class Uncertainty:
    """The content of `uncertainty.toml`, and the runs that count as evidence."""

    probabilities: list[float]
    quantiles: dict[Evidence, dict[str, dict[Quantity, list[float]]]]
    """Of log(measured / predicted), by level of evidence and software stack."""
    widening: dict[Cause, float]
    """A GPU or a model that no run has adds nothing to the range of its level of evidence."""
    coverage: Coverage
    corrections: Corrections = field(default_factory=default_corrections)
    calibration: Calibration | None = None
    """A user's own runs, which vouch for their GPU, engines and model."""

    def support(self, layout: Layouts) -> Support:
        """That of one layout."""
        if self.calibration and self._vouched(layout)[0]:
            return Support("measured", self.calibration.tpot_runs)
        return self._support_of(Build(*map(str, per_build(layout, tuple)[0])))

    def levels(self, layouts: Layouts) -> IntArray:
        """Each layout's place in `EVIDENCE`."""
        levels = per_build(layouts, lambda build: EVIDENCE.index(self._support_of(build).evidence))
        return np.where(self._vouched(layouts), EVIDENCE.index("measured"), levels)

    def causes(
        self, layouts: Layouts, input: Number, output: Number, idealised: bool = False
    ) -> dict[Cause, BoolArray]:
        """What no run has covered, of each layout. `idealised` times are not an engine's."""
        model, everywhere = layouts.model, np.ones(len(layouts), dtype=bool)
        seen, unvouched = self.coverage, ~self._vouched(layouts)
        beyond = [
            *(getattr(layouts, ways) > seen.largest[ways] for ways in ("tp", "dp", "pp")),
            everywhere & (input + output > seen.largest["tokens"]),
            everywhere & (output < seen.shortest_output),
            layouts.runs("custom") | idealised,
            ~layouts.overlaps("none"),
            layouts.redundant_experts > 0,
            layouts.has("kv_dtype", "fp4"),
            layouts.has("weight_dtype", "int8") | (model.weights.method == "bitsandbytes"),
        ]
        return {
            "GPU": layouts.per_gpu(lambda gpu: gpu.name not in seen.gpus) & unvouched,
            "model": (self._runs_of(Build(model=known_name(model))) is None) & unvouched,
            "vendor": layouts.per_gpu(lambda gpu: gpu.vendor not in seen.vendors),
            "architecture": (not layer_kinds(model) <= set(seen.layers)) & unvouched,
            "regime": np.any(beyond, axis=0),
        }

    def width(self, causes: dict[Cause, BoolArray]) -> FloatArray:
        """Causes are taken as independent, so the variances that they add are summed."""
        added = sum(causes[cause] * (factor**2 - 1) for cause, factor in self.widening.items())
        return np.asarray(np.sqrt(1 + added))

    def factor(
        self, layouts: Layouts, width: Number, quantity: Quantity, chance: float
    ) -> FloatArray:
        """The multiple of a prediction below which a measurement falls with this chance."""
        curves = [self.quantiles[level][stack][quantity] for level in EVIDENCE for stack in STACKS]
        quantiles = np.array([np.interp(chance, self.probabilities, curve) for curve in curves])
        which = self.levels(layouts) * len(STACKS) + layouts.per_gpu(lambda gpu: gpu.on_rocm)
        return np.asarray(np.exp(quantiles[which] * width))

    def _support_of(self, build: Build) -> Support:
        """A model's runs elsewhere say nothing of a vendor or an engine that has none."""
        if row := self._runs_of(build.at(("model", "generation", "engine"))):
            evidence: Evidence = "measured"
        elif self._runs_of(build.at(("vendor", "engine"))) and (
            row := self._runs_of(build.at(("model",)))
        ):
            evidence = "related"
        else:
            return Support("none")
        return Support(evidence, row.runs, (row.first, row.last) if row.first else None)

    def _runs_of(self, build: Build) -> Row | None:
        row = self.corrections.rows.get(build)
        is_of_a_model = build.model or build.vendor
        return row if row and is_of_a_model and row.runs >= ENOUGH_RUNS else None

    def _vouched(self, layouts: Layouts) -> BoolArray:
        if self.calibration and self.calibration.tpot_runs >= _ENOUGH_CALIBRATION_RUNS:
            return is_calibrated(self.calibration, layouts)
        return np.zeros(len(layouts), dtype=bool)


@dataclass(frozen=True)
class Margins:
    """Multiples of the predicted times that are not exceeded, with a given chance."""

    tpot: Number = 1
    ttft: Number = 1
    cycle: Number = 1

    def of_prefill(self, role: Role) -> Number:
        """In a prefill pool, computing a prompt is all of its cycle."""
        return self.cycle if role == "prefill" else self.ttft


def margins(uncertainty: Uncertainty, layouts: Layouts, width: Number, chance: float) -> Margins:
    return Margins(
        tpot=uncertainty.factor(layouts, width, "tpot", chance),
        ttft=uncertainty.factor(layouts, width, "ttft", chance),
        cycle=1 / uncertainty.factor(layouts, width, "throughput", 1 - chance),
    )


def layer_kinds(model: Model) -> set[str]:
    return {mechanism for group in model.layers for mechanism in group.mechanisms}


@cache
def default_uncertainty() -> Uncertainty:
    content = read_shipped(SHIPPED)
    return Uncertainty(coverage=Coverage(**content.pop("coverage")), **content)
