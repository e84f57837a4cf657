"""The region that a chart shows, and its logarithmic axes, for text and for SVG."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from planner.report.blocks import Chart, Point, Series, View

Position = tuple[float, float]
"""Across and up, in cells from the middle of the first."""
Stroke = tuple[Position, Position]

# How many times the centre's figure, or how small a part of it, a buyer would still consider.
_NEAR_TARGET = 3
_NEAR_COST = 5
_NEAR_COST_WITH_NO_TARGET = 10
_RIVAL_ALLOWANCE = 2

_LEAST_SPAN = 1.5
_PADDING = 0.03
_ROUND_DIGITS = ((1,), (2, 5), (3,), (1.5, 4, 7), (6, 8, 2.5), (1.2, 1.8, 3.5, 4.5, 9))


def near_points(chart: Chart, view: View) -> list[Point]:
    """The points that someone would buy from, which a chart with a `focus` opens on.

    They lie around the chosen point, or else the first. With no target any speed will do, and
    only the cost puts a point out of reach.
    """
    points = [point for series in view.series for point in series.points]
    if not (chart.focus and points):
        return points
    centre = view.chosen or points[0]
    near_cost = _NEAR_COST if chart.target else _NEAR_COST_WITH_NO_TARGET

    def distance(point: Point) -> float:
        across = _ratio(point.x, centre.x) / _NEAR_TARGET if chart.target else 0
        return max(across, _ratio(point.y, centre.y) / near_cost)

    near = [point for point in points if distance(point) <= 1]
    # A series with no near point keeps its nearest, so that the comparison is not lost.
    rivals = (min(series.points, key=distance) for series in view.series if series.points)
    near += [point for point in rivals if 1 < distance(point) <= _RIVAL_ALLOWANCE]
    # One point alone shows no trade-off.
    return near if len(near) > 1 else sorted(points, key=distance)[:2]


def _ratio(one: float, other: float) -> float:
    return max(one / other, other / one)


@dataclass(frozen=True)
class LogAxis:
    """From `low` to `high` in `cells` steps: characters in a terminal, or pixels."""

    low: float
    high: float
    cells: int

    @classmethod
    def around(cls, values: Sequence[float], cells: int) -> "LogAxis":
        low, high = min(values), max(values)
        margin = max((high / low) ** _PADDING, math.sqrt(_LEAST_SPAN * low / high))
        return cls(low / margin, high * margin, cells)

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def position(self, value: float) -> float:
        return math.log(value / self.low) / math.log(self.high / self.low) * (self.cells - 1)

    def cell(self, value: float) -> int:
        return math.floor(self.position(value) + 0.5)

    def ticks(self, apart: int) -> dict[int, float]:
        """Round values by cell, the roundest first, with at least `apart` cells between them."""
        decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        ticks: dict[int, float] = {}
        for digits in _ROUND_DIGITS:
            if len(ticks) >= max(self.cells // (3 * apart), 4):
                break
            for value in (digit * 10.0**decade for decade in decades for digit in digits):
                cell = self.cell(value)
                if self.holds(value) and all(abs(cell - other) >= apart for other in ticks):
                    ticks[cell] = value
        return ticks


@dataclass(frozen=True)
class Axes:
    x: LogAxis
    y: LogAxis

    def holds(self, point: Point) -> bool:
        return self.x.holds(point.x) and self.y.holds(point.y)

    def cell(self, point: Point) -> tuple[int, int]:
        return self.x.cell(point.x), self.y.cell(point.y)

    def strokes(self, series: Series) -> Iterator[Stroke]:
        """The line through a series, cut off where it leaves the axes."""
        positions = [(self.x.position(p.x), self.y.position(p.y)) for p in series.points]
        for (x0, y0), (x1, y1) in pairwise(positions):
            enters, leaves = zip(_inside(x0, x1, self.x), _inside(y0, y1, self.y), strict=True)
            first, last = max(0, *enters), min(1, *leaves)
            if first <= last:
                start, end = ((x0 + (x1 - x0) * t, y0 + (y1 - y0) * t) for t in (first, last))
                yield start, end

    def beyond(self, view: View) -> str:
        """Say how many points are not shown, if any."""
        count = sum(not self.holds(point) for series in view.series for point in series.points)
        if not count:
            return ""
        return f"{count:,} {'point lies' if count == 1 else 'points lie'} beyond the axes"


def _inside(start: float, end: float, axis: LogAxis) -> tuple[float, float]:
    """The shares of the way from `start` to `end` at which it enters and leaves the axis."""
    if start == end:
        return (0, 1) if 0 <= start <= axis.cells - 1 else (1, 0)
    one, other = ((edge - start) / (end - start) for edge in (0, axis.cells - 1))
    return min(one, other), max(one, other)


def axes_of(chart: Chart, width: int, height: int) -> Axes:
    """The axes around the near points of the chart's first view, and a target not far off."""
    view = chart.views[0]
    points = near_points(chart, view) + ([view.chosen] if view.chosen else [])
    xs, ys = [point.x for point in points], [point.y for point in points]
    if chart.scatter:
        xs = ys = xs + ys
    elif chart.target and min(xs) / _NEAR_TARGET <= chart.target <= max(xs) * _NEAR_TARGET:
        xs.append(chart.target)
    return Axes(LogAxis.around(xs, width), LogAxis.around(ys, height))
