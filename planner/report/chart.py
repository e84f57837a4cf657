"""Charts in text, with their axes and titles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, pairwise

from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleOptions, RenderResult
from rich.padding import Padding
from rich.text import Text

from planner.report.axes import axes_of
from planner.report.blocks import Chart, TimeSeries
from planner.report.phrases import Phrases
from planner.report.plot import Pen, Plot
from planner.report.words import dollars, given, printable
from planner.spec.units import DAY, HOUR

_WIDEST = 200
_FEWEST_ROWS, _MOST_ROWS = 16, 32
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_ASCII_EIGHTHS = " ....::##"
_UNITS = (("d", DAY), ("h", HOUR), ("min", 60), ("s", 1))


@dataclass(frozen=True)
class LineChart:
    chart: Chart

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        chart, view, width = self.chart, self.chart.views[0], min(options.max_width, _WIDEST)
        rows = min(max(width * 2 // 9, 2 * len(view.series) + 4, _FEWEST_ROWS), _MOST_ROWS)
        ticks = axes_of(chart, width, rows).y.ticks(apart=2)
        values = {row: view.prefix + given(value) for row, value in ticks.items()}
        margin = max(map(len, values.values())) + 2
        pens = [
            Pen.numbered(index, printable(series.name, options.encoding), options.ascii_only)
            for index, series in enumerate(view.series)
        ]
        short = [replace(pen, name=_shortened(pen.name, width // 4)) for pen in pens]
        plot, names = self._plot(short, width - margin - 3, rows, options.ascii_only)
        columns = plot.axes.x.cells

        yield Text(f"  {view.title}", "dim")
        if (above := plot.canvas.row(rows, columns)).plain.strip():
            yield Text.assemble(" " * (margin + 2), above, no_wrap=True)
        for row in reversed(range(rows)):
            edge, cells = _edge(values.get(row, ""), margin), plot.canvas.row(row, columns)
            # The border keeps the names' markers from being read as points.
            right = Text.assemble(("│ ", "dim"), names.get(row, "")) if names else ""
            yield Text.assemble(edge, cells, right, no_wrap=True, overflow="crop")
        across = {column: given(value) for column, value in plot.axes.x.ticks(apart=7).items()}
        yield from _ruler(" " * margin, across, columns, width)
        yield Text(f"{chart.x_title} (log scales)".rjust(margin + 2 + columns), "dim")
        yield Padding(Phrases(list(self._legend(plot, pens)), ending="  "), (0, 0, 0, 2))

    def _plot(
        self, pens: list[Pen], room: int, rows: int, ascii_only: bool
    ) -> tuple[Plot, dict[int, Text]]:
        """The plot, narrowed until the names that it has no room for fit at its right, by row."""
        chart, view, reserved = self.chart, self.chart.views[0], 0
        while True:
            plot = Plot(chart, axes_of(chart, max(room - reserved, 10), rows), pens, ascii_only)
            if view.chosen:
                plot.mark_chosen(view.chosen)
            if chart.target:
                label = chart.target_label or given(chart.target)
                plot.mark_target(chart.target, label, ":" if ascii_only else "┊")
            if view.chosen:
                plot.label_chosen(view.chosen, f"chosen: {_amount(view.chosen.y, view.prefix)}")
            crowded = {} if chart.scatter else plot.label_lines()
            names = {row: pens[index].key for index, row in crowded.items()}
            needed = max((name.cell_len + 1 for name in names.values()), default=0)
            if needed <= reserved:
                return plot, names
            reserved = needed

    def _legend(self, plot: Plot, pens: list[Pen]) -> Iterator[Text]:
        view = self.chart.views[0]
        for index, pen in enumerate(pens):
            yield Text.assemble(pen.key, "" if plot.shows(index) else (" (off the chart)", "dim"))
        if view.chosen:
            yield Text.assemble((f"[{plot.pen_of(view.chosen).marker}]", "bold"), " chosen plan")
        if beyond := plot.axes.beyond(view):
            yield Text(beyond, "dim")


def _amount(value: float, prefix: str) -> str:
    return dollars(value) if prefix == "$" else prefix + given(float(f"{value:.3g}"))


def _shortened(name: str, most: int) -> str:
    return name if cell_len(name) <= most else set_cell_size(name, most - 2).rstrip() + ".."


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
