"""The logarithmic axes of a chart that is drawn as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from planner.report.blocks import Chart

_MOST_TICKS = 9


@dataclass(frozen=True)
class Axis:
    """From `low` to `high` in powers of ten, between two pixels."""

    low: float
    high: float
    start: int
    end: int

    @classmethod
    def around(cls, values: Sequence[float], start: int, end: int) -> "Axis":
        logs = [math.log10(value) for value in values if value > 0] or [0]
        margin = max(0.04 * (max(logs) - min(logs)), 0.1)
        return cls(min(logs) - margin, max(logs) + margin, start, end)

    def at(self, value: float) -> float:
        share = (math.log10(value) - self.low) / (self.high - self.low) if value > 0 else 0
        return round(self.start + share * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        """The finest round values that have room."""
        powers = range(math.floor(self.low), math.ceil(self.high))
        for steps in ((1, 1.5, 2, 3, 4, 5, 6, 8), (1, 2, 5), (1,)):
            values = (step * 10.0**power for power in powers for step in steps)
            ticks = [value for value in values if self.low <= math.log10(value) <= self.high]
            if len(ticks) <= _MOST_TICKS:
                break
        return ticks


def axes_of(chart: Chart) -> tuple[Axis, Axis]:
    points = [point for series in chart.views[0].series for point in series.points]
    xs, ys = [point.x for point in points], [point.y for point in points]
    if chart.scatter:
        xs = ys = xs + ys
    return Axis.around([*xs, chart.target or 0], 70, 700), Axis.around(ys, 290, 10)
