"""A line chart in text. Series differ by marker as well as colour, so that it reads in a pipe."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from planner.report.terminal import Phrases, indented

_ROWS = 16
_MARKERS = "o+x#@%&=sviwmzakcdeghn"
_COLOURS = ("cyan", "magenta", "yellow", "green", "blue", "red")

Point = tuple[float, float]
Cell = tuple[int, int]


@dataclass(frozen=True)
class _LogAxis:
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


@dataclass(frozen=True)
class Chart:
    """Both axes are logarithmic. Where series meet, the earlier one is on top."""

    series: Sequence[tuple[str, Sequence[Point]]]
    x_title: str
    y_title: str
    y_label: Callable[[float], str]
    marked_x: float | None = None
    scatter: bool = False
    """Points are not joined, both axes have one range, and dots mark where x equals y."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        xs, ys = zip(*(point for _, points in self.series for point in points), strict=True)
        if self.scatter:
            xs = ys = xs + ys
        y = _LogAxis(min(ys), max(ys), _ROWS)
        labels = {row: self.y_label(value) for row, value in y.ticks(apart=2).items()}
        margin = max(map(len, labels.values())) + 2
        x = _LogAxis(min(xs), max(xs), max(options.max_width - margin - 5, 10))
        canvas = self._canvas(x, y)

        yield Text(f"  {self.y_title}", "dim")
        for row in reversed(range(_ROWS)):
            edge = f"{labels.get(row, ''):>{margin}} {'┤' if row in labels else '│'}"
            cells = (canvas.get((column, row), " ") for column in range(x.cells))
            yield Text.assemble((edge, "dim"), *cells, no_wrap=True)
        ticks = x.ticks(apart=7)
        rule = "".join("┬" if column in ticks else "─" for column in range(x.cells))
        yield Text(f"{'':{margin}} └{rule}", "dim", no_wrap=True)
        numbers = ""
        for column, value in sorted(ticks.items()):
            label = f"{value:,.6g}"
            numbers = numbers.ljust(margin + 2 + column - len(label) // 2) + label
        yield Text(numbers, "dim", no_wrap=True)
        yield Text(self.x_title.rjust(margin + 2 + x.cells), "dim")
        keys = [Text.assemble(_pen(i), f" {name}") for i, (name, _) in enumerate(self.series)]
        yield indented(Phrases(keys, ending="  "))

    def _canvas(self, x: _LogAxis, y: _LogAxis) -> dict[Cell, tuple[str, str]]:
        canvas: dict[Cell, tuple[str, str]] = {}
        if self.marked_x and x.low <= self.marked_x <= x.high:
            canvas |= {(x.cell(self.marked_x), row): (":", "dim") for row in range(_ROWS)}
        markers: dict[Cell, tuple[str, str]] = {}
        for index, (_, points) in reversed(list(enumerate(self.series))):
            cells = [(x.cell(px), y.cell(py)) for px, py in points]
            for start, end in (
                [((0, 0), (x.cells - 1, _ROWS - 1))] if self.scatter else pairwise(cells)
            ):
                canvas |= dict.fromkeys(_between(start, end), ("·", _pen(index)[1]))
            markers |= dict.fromkeys(cells, _pen(index))
        return canvas | markers


def _pen(index: int) -> tuple[str, str]:
    return _MARKERS[index % len(_MARKERS)], _COLOURS[index % len(_COLOURS)]


def _between(start: Cell, end: Cell) -> list[Cell]:
    (x0, y0), (x1, y1) = sorted([start, end])
    return [(x, round(y0 + (y1 - y0) * (x - x0) / (x1 - x0))) for x in range(x0 + 2, x1 - 1, 2)]
