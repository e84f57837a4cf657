"""The logarithmic axes of a chart, for text and for SVG."""

import math
from dataclasses import dataclass

from planner.report.blocks import Chart


@dataclass(frozen=True)
class LogAxis:
    """From `low` to `high` in `cells` steps: characters in a terminal, or pixels."""

    low: float
    high: float
    cells: int

    def cell(self, value: float) -> int:
        if self.high == self.low:
            return self.cells // 2
        return round(math.log(value / self.low) / math.log(self.high / self.low) * (self.cells - 1))

    def ticks(self, apart: int) -> dict[int, float]:
        """Round values by cell, the roundest first, with at least `apart` cells between them."""
        decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        ticks: dict[int, float] = {}
        for digits in ((1,), (2, 5), (3,), (1.5, 4, 6, 7, 8)):
            if len(ticks) >= 4:
                break
            for value in (digit * 10.0**decade for decade in decades for digit in digits):
                cell = self.cell(value)
                if self.low <= value <= self.high and all(abs(cell - c) >= apart for c in ticks):
                    ticks[cell] = value
        return ticks if len(ticks) > 1 else {self.cell(v): v for v in (self.low, self.high)}


def axes_of(chart: Chart, width: int, height: int) -> tuple[LogAxis, LogAxis]:
    """The axes that span the points of the chart's first view."""
    points = (point for series in chart.views[0].series for point in series.points)
    xs, ys = zip(*((point.x, point.y) for point in points), strict=True)
    if chart.scatter:
        xs = ys = xs + ys
    return LogAxis(min(xs), max(xs), width), LogAxis(min(ys), max(ys), height)
