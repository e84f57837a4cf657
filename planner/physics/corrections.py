"""How well an engine runs a model on a GPU generation, which no equation knows.

A fitted table holds factors on parts of a step. Each row refines those of the level above it, and a
user's calibration is the last level.
"""

import csv
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from planner.physics.arrays import BoolArray, FloatArray, Number
from planner.physics.layouts import Layouts
from planner.spec import catalogue
from planner.spec.calibration import Calibration, Factor
from planner.spec.choices import ENGINES
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.support import has_table

SHIPPED = Path(__file__).with_name("corrections.csv")

CORRECTED: tuple[Factor, ...] = ("latency", "memory", "compute", "launch", "links", "drafts")

LEVELS = (
    ("vendor", "engine"),
    ("generation", "engine"),
    ("model",),
    ("model", "generation", "engine"),
    ("model", "generation", "engine", "weights"),
)


class Build(NamedTuple):
    """What decides which kernels run. As the key of a row, an empty field stands for any."""

    vendor: str = ""
    model: str = ""
    generation: str = ""
    engine: str = ""
    weights: str = ""

    def at(self, level: tuple[str, ...]) -> "Build":
        return Build(**{name: getattr(self, name) for name in level})


def build_on(model: str, gpu: Gpu, engine: str, weights: str) -> Build:
    return Build(gpu.vendor, model, gpu.generation, engine, weights)


def known_name(model: Model) -> str:
    """Corrections go by a model's shape, not by what it is called."""
    known = catalogue.same_shape(model)
    return known.name if known else ""


def per_build(layouts: Layouts, figure: Callable[[Build], Any]) -> NDArray[Any]:
    """A figure of each layout's build. There are far fewer builds than layouts."""
    model, dtypes = known_name(layouts.model), layouts.weight_dtypes
    builds = list(product(layouts.gpus, ENGINES, dtypes.names))
    which = (layouts.gpu * len(ENGINES) + layouts.engine) * len(dtypes.names) + dtypes.rows
    return np.array([figure(build_on(model, *build)) for build in builds]).take(which, axis=0)


class Row(NamedTuple):
    """`runs` have a TPOT, and were measured from the month `first` to `last`."""

    runs: int
    first: str
    last: str
    factors: tuple[float, ...]
    """One for each of `CORRECTED`. Above 1, that part of a step takes longer."""


@dataclass(frozen=True)
class Corrections:
    """The content of `corrections.csv`."""

    rows: Mapping[Build, Row] = field(default_factory=dict)
    _products: dict[Build, FloatArray] = field(default_factory=dict, compare=False, repr=False)

    def of(self, build: Build) -> FloatArray:
        """The product of its rows. An engine with no table has none: it is the physics alone."""
        if build not in self._products:
            factors = np.ones(len(CORRECTED))
            for level in LEVELS if has_table(build.engine) else ():
                if all(getattr(build, name) for name in level) and (
                    row := self.rows.get(build.at(level))
                ):
                    factors = factors * row.factors
            self._products[build] = factors
        return self._products[build]

    def on(self, layouts: Layouts, calibration: Calibration | None = None) -> dict[Factor, Number]:
        """The factors of each layout, through all levels."""
        factors: dict[Factor, Number] = {}
        if self.rows:
            factors |= zip(CORRECTED, per_build(layouts, self.of).T, strict=True)
        for name, value in (self.last_level(layouts, calibration) if calibration else {}).items():
            factors[name] = factors.get(name, 1) * value
        return factors

    def last_level(self, layouts: Layouts, calibration: Calibration) -> dict[Factor, Number]:
        """A calibration's factors on top of the table's.

        A slowdown carries over, or a search would flee to whatever nobody measured. A speed-up
        holds only for the model, GPU and engines that showed it.
        """
        measured = is_calibrated(calibration, layouts)
        factors: dict[Factor, Number] = {
            name: np.where(measured, value, max(value, 1))
            for name, value in calibration.factors.items()
        }
        if not calibration.corrected:
            # It was fitted to the bare physics, so it already holds what the table would add.
            for name, value in self.on(layouts).items():
                factors[name] = factors.get(name, 1) / np.where(measured, value, 1)
        return factors

    def to_csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow([*Build._fields, "runs", "first", "last", *CORRECTED])
        for build, row in self.rows.items():
            writer.writerow([*build, *row[:3], *(f"{value:.2f}" for value in row.factors)])
        return text.getvalue()


def is_calibrated(calibration: Calibration, layouts: Layouts) -> BoolArray:
    """The layouts of the model, the GPU and the engines that were benchmarked."""
    on_gpu = layouts.per_gpu(lambda gpu: gpu.name.casefold() == calibration.gpu.casefold())
    on_engine = np.any([layouts.runs(engine) for engine in calibration.engines], axis=0)
    model = layouts.model
    # A config went by its title until the catalogue gained a model of its shape.
    was_named = model.title.casefold() == calibration.model and model.name == known_name(model)
    return np.asarray(on_gpu & on_engine & (model.name == calibration.model or was_named))


@cache
def default_corrections() -> Corrections:
    rows = {}
    for cells in csv.DictReader(SHIPPED.read_text(encoding="utf-8").splitlines()):
        factors = tuple(float(cells[name]) for name in CORRECTED)
        row = Row(int(cells["runs"]), cells["first"], cells["last"], factors)
        rows[Build(*(cells[name] for name in Build._fields))] = row
    return Corrections(rows)
