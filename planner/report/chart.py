"""Charts in text. Series differ by marker as well as colour, so that they read in a pipe."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, pairwise

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from planner.report.axes import LogAxis, axes_of
from planner.report.blocks import Chart, TimeSeries
from planner.spec.units import DAY, HOUR

COLOURS = ("cyan", "magenta", "yellow", "green", "blue", "red", "bright_magenta", "bright_yellow")

_ROWS = 16
_MARKERS = "o+x#@%&=sviwmzakcdeghn"
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_ASCII_EIGHTHS = " ....::##"
_UNITS = (("d", DAY), ("h", HOUR), ("min", 60), ("s", 1))

Cell = tuple[int, int]


@dataclass(frozen=True)
class LineChart:
    chart: Chart

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        chart, view = self.chart, self.chart.views[0]
        x, y = axes_of(chart, options.max_width, _ROWS)
        labels = {
            row: view.prefix + (f"{value:,.0f}" if value >= 100 else f"{value:.3g}")
            for row, value in y.ticks(apart=2).items()
        }
        margin = max(map(len, labels.values())) + 2
        x = replace(x, cells=max(options.max_width - margin - 5, 10))
        canvas = self._canvas(x, y)

        yield Text(f"  {view.title}", "dim")
        for row in reversed(range(_ROWS)):
            cells = (canvas.get((column, row), " ") for column in range(x.cells))
            yield Text.assemble(_edge(labels.get(row, ""), margin), *cells, no_wrap=True)
        ticks = {column: f"{value:,.6g}" for column, value in x.ticks(apart=7).items()}
        yield from _ruler(" " * margin, ticks, x.cells, options.max_width)
        slo = "; the dotted line is the SLO" if chart.target else ""
        title = f"{chart.x_title} (log scales{slo})"
        yield Text(title.rjust(margin + 2 + x.cells), "dim")

    def legend(self) -> list[Text]:
        names = (series.name for series in self.chart.views[0].series)
        return [Text.assemble(_pen(index), f" {name}") for index, name in enumerate(names)]

    def _canvas(self, x: LogAxis, y: LogAxis) -> dict[Cell, tuple[str, str]]:
        chart = self.chart
        canvas: dict[Cell, tuple[str, str]] = {}
        if chart.target and x.low <= chart.target <= x.high:
            canvas |= {(x.cell(chart.target), row): (":", "dim") for row in range(_ROWS)}
        markers: dict[Cell, tuple[str, str]] = {}
        diagonal = [(0, 0), (x.cells - 1, _ROWS - 1)]
        for index, series in reversed(list(enumerate(chart.views[0].series))):
            cells = [(x.cell(point.x), y.cell(point.y)) for point in series.points]
            for start, end in pairwise(diagonal if chart.scatter else cells):
                canvas |= dict.fromkeys(_between(start, end), ("·", _pen(index)[1]))
            markers |= dict.fromkeys(cells, _pen(index))
        return canvas | markers


def _pen(index: int) -> tuple[str, str]:
    return _MARKERS[index % len(_MARKERS)], COLOURS[index % len(COLOURS)]


def _between(start: Cell, end: Cell) -> list[Cell]:
    (x0, y0), (x1, y1) = sorted([start, end])
    return [(x, round(y0 + (y1 - y0) * (x - x0) / (x1 - x0))) for x in range(x0 + 2, x1 - 1, 2)]


@dataclass(frozen=True)
class ColumnChart:
    series: TimeSeries

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        # One margin for all, so that plots of one period line up.
        series, margin = self.series, 8
        columns = self._columns(max(options.max_width - margin - 4, 10))
        top = max(series.top, *columns) or 1.0
        eighths = [max(round(value / top * series.lines * 8), value > 0) for value in columns]
        glyphs = _ASCII_EIGHTHS if options.ascii_only else _EIGHTHS
        yield Text(f"  {series.title}", "dim")
        for row in reversed(range(series.lines)):
            label = series.label(top) if row == series.lines - 1 else ""
            cells = "".join(glyphs[min(max(height - row * 8, 0), 8)] for height in eighths)
            yield Text.assemble(_edge(label, margin), (cells, "cyan"), no_wrap=True)
        ticks = _time_ticks(series.seconds, len(columns))
        yield from _ruler("0".rjust(margin), ticks, len(columns), options.max_width)

    def _columns(self, width: int) -> list[float]:
        """Where columns outnumber values, a value is repeated."""
        values = [value if math.isfinite(value) else 0 for value in self.series.values] or [0]
        spans = pairwise(column * len(values) // width for column in range(width + 1))
        return [self.series.merge(values[start : max(end, start + 1)]) for start, end in spans]


def _time_ticks(seconds: float, width: int) -> dict[int, str]:
    """Round times by column, with room for their labels."""
    if seconds <= 0:
        return {0: "0"}
    name, unit = next(((n, u) for n, u in _UNITS if seconds >= 3 * u), ("ms", 1e-3))
    span = seconds / unit
    steps = (digit * 10.0**power for power in count(-3) for digit in (1, 2, 5))
    step = next(step for step in steps if step / span * width >= 9)
    times = (i * step for i in range(int(span / step) + 1))
    return {min(int(t / span * width), width - 1): f"{t:g} {name}" if t else "0" for t in times}


def _edge(label: str, margin: int) -> tuple[str, str]:
    return f"{label:>{margin}} {'┤' if label else '│'}", "dim"


def _ruler(corner: str, ticks: dict[int, str], columns: int, width: int) -> Iterator[Text]:
    """The horizontal axis, and its labels."""
    rule = "".join("┬" if column in ticks else "─" for column in range(columns))
    yield Text(f"{corner} └{rule}", "dim", no_wrap=True)
    labels = ""
    for column, label in sorted(ticks.items()):
        start = min(len(corner) + 2 + column - len(label) // 2, width - len(label))
        labels = labels.ljust(start) + label
    yield Text(labels, "dim", no_wrap=True)
