"""Coefficients adjusted to a user's own benchmarks."""

from typing import Annotated, Literal

from pydantic import Field

from planner.spec.answer import Answer
from planner.spec.base import FormatVersion, Map, Name, Spec, one_of
from planner.spec.choices import Engine
from planner.spec.units import number, whole

# A calibration reproduces a figure if it comes within this share of it.
REPRODUCED = 0.15

_Factor = Literal[
    "latency",
    "sequence",
    "launch",
    "memory",
    "compute",
    "attention",
    "links",
    "wait",
    "window",
    "drafts",
]
Factor = Annotated[_Factor, one_of("factor", _Factor)]


class Calibration(Spec):
    """The content of a calibration file. A factor above 1 makes its kind of time longer."""

    format: FormatVersion = 1
    model: Name
    gpu: Name
    engines: Annotated[tuple[Engine, ...], Field(min_length=1, fail_fast=True)]
    runs: Annotated[int, whole(0, 10**9)] = 0
    tpot_runs: Annotated[int, whole(0, 10**9)] = 0
    """Those that have a TPOT. Only they count as evidence."""
    corrected: bool = False
    """Whether the factors multiply the shipped corrections. If not, they take their place."""
    factors: Map[Factor, Annotated[float, number(0.01, 100)]]

    @property
    def has_slowdown(self) -> bool:
        """Whether it also bears on what was not measured."""
        return any(factor > 1 for factor in self.factors.values())


class ErrorChange(Spec):
    """The median error on runs that were left out of the fit."""

    runs: int
    before: float
    after: float


class Figure(Spec):
    """One measurement of one run, and what is predicted of it without and with the factors."""

    run: str
    quantity: str
    """`tpot` or `ttft` in milliseconds, or `throughput` in tokens a second."""
    measured: float
    before: float
    after: float

    @property
    def error(self) -> float:
        return self.after / self.measured - 1

    @property
    def is_reproduced(self) -> bool:
        return abs(self.error) <= REPRODUCED


class Calibrated(Answer):
    """A calibration, and how much it helps."""

    calibration: Calibration
    file: str | None
    errors: Map[str, ErrorChange]
    """For `tpot`, `ttft` and `throughput`, where there are runs enough to leave some out."""
    figures: tuple[Figure, ...] = ()
    """Every measurement that was fitted."""
    unreconciled: tuple[str, ...] = ()
    """Where the factors miss the runs that they were fitted to. These are among `doubts` too."""
    doubts: tuple[str, ...]
    """Signs that the model, the GPU or the layout was not the one benchmarked."""
    remarks: tuple[str, ...]
