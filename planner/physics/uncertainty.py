"""How far a prediction may be off, from the errors on runs that its fit did not see."""

import tomllib
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, Number
from planner.physics.layouts import Layouts
from planner.spec.model import Model

SHIPPED = Path(__file__).with_name("uncertainty.toml")

Quantity = Literal["tpot", "ttft", "throughput"]
Cause = Literal["GPU", "model", "vendor", "architecture", "regime"]

RANGE = (0.1, 0.9)


@dataclass(frozen=True)
class Uncertainty:
    """The content of `uncertainty.toml`."""

    probabilities: list[float]
    quantiles: dict[str, dict[str, list[float]]]
    """Of log(measured / predicted), by software stack and quantity, where all was measured."""
    widening: dict[Cause, float]
    gpus: list[str]
    vendors: list[str]
    models: list[str]
    layers: list[str]
    largest: dict[str, float]

    def with_measured(self, gpu: str, model: str) -> Self:
        return replace(self, gpus=[*self.gpus, gpu], models=[*self.models, model])

    def causes(self, layouts: Layouts, context: Number, idealised: bool) -> dict[Cause, BoolArray]:
        """What no run has covered, of each layout. `idealised` times are not an engine's."""
        model, everywhere = layouts.model, np.ones(len(layouts), dtype=bool)
        beyond = [getattr(layouts, ways) > self.largest[ways] for ways in ("tp", "dp", "pp")]
        beyond += [everywhere & (context > self.largest["context"]), everywhere & idealised]
        beyond += [
            layouts.runs("custom"),
            ~layouts.overlaps("none"),
            layouts.has("kv_dtype", "fp4"),
        ]
        beyond.append(layouts.redundant_experts > 0)
        beyond.append((layouts.size > 1) & layouts.per_gpu(lambda gpu: gpu.scale_up_domain == 1))
        return {
            "GPU": layouts.per_gpu(lambda gpu: gpu.name not in self.gpus),
            "model": everywhere & (model.name not in self.models),
            "vendor": layouts.per_gpu(lambda gpu: gpu.vendor not in self.vendors),
            "architecture": everywhere & (not layer_kinds(model) <= set(self.layers)),
            "regime": np.any(beyond, axis=0),
        }

    def width(self, causes: dict[Cause, BoolArray]) -> FloatArray:
        """Causes are taken as independent, so the variances that they add are summed."""
        added = sum(applies * (self.widening[cause] ** 2 - 1) for cause, applies in causes.items())
        return np.asarray(np.sqrt(1 + added))

    def factor(
        self, layouts: Layouts, width: Number, quantity: Quantity, chance: float
    ) -> FloatArray:
        """The multiple of a prediction below which a measurement falls with this chance."""
        quantile = layouts.per_gpu(
            lambda gpu: np.interp(
                chance,
                self.probabilities,
                self.quantiles["rocm" if gpu.on_rocm else "cuda"][quantity],
            )
        )
        return np.asarray(np.exp(quantile * width))


@dataclass(frozen=True)
class Margins:
    """Multiples of the predicted times that are not exceeded, with a given chance."""

    tpot: Number = 1
    ttft: Number = 1
    cycle: Number = 1


def margins(uncertainty: Uncertainty, layouts: Layouts, width: Number, chance: float) -> Margins:
    return Margins(
        tpot=uncertainty.factor(layouts, width, "tpot", chance),
        ttft=uncertainty.factor(layouts, width, "ttft", chance),
        cycle=1 / uncertainty.factor(layouts, width, "throughput", 1 - chance),
    )


def layer_kinds(model: Model) -> set[str]:
    return {f"{group.attention.kind} with {group.feed_forward.kind}" for group in model.layers}


@cache
def default_uncertainty() -> Uncertainty:
    content: dict[str, Any] = tomllib.loads(SHIPPED.read_text(encoding="utf-8"))
    return Uncertainty(**content)
