"""What lies between a chart's axes, in text: lines, markers, the target and their labels.

Series differ by marker and label as well as colour, so that they read in a pipe.
"""

from dataclasses import dataclass

from rich.cells import cell_len
from rich.text import Text

from planner.report import labels
from planner.report.axes import Axes
from planner.report.blocks import Chart, Point
from planner.report.canvas import Canvas, Cell

COLOURS = (
    *("cyan", "magenta", "yellow", "green", "blue", "red"),
    *("dark_orange", "medium_purple", "yellow4", "hot_pink", "steel_blue", "light_salmon3"),
)
_MARKERS = "●■▲◆▼○□△◇▽"
_ASCII_MARKERS = "ox#@%&=svwmzakcdeghnu"
# The rows and columns from the chosen point at which its label may start.
_OFFSETS = [(up, gap) for up in (0, -1, 1, -2, 2) for gap in range(2, 8)]


@dataclass(frozen=True)
class Pen:
    name: str
    marker: str
    colour: str

    @classmethod
    def numbered(cls, index: int, name: str, ascii_only: bool) -> "Pen":
        markers = _ASCII_MARKERS if ascii_only else _MARKERS + _ASCII_MARKERS[1:]
        return cls(name, markers[index % len(markers)], COLOURS[index % len(COLOURS)])

    @property
    def key(self) -> Text:
        return Text(f"{self.marker} {self.name}", self.colour)


class Plot:
    """The first view of a chart. Labels may use one row above the axes."""

    def __init__(self, chart: Chart, axes: Axes, pens: list[Pen], ascii_only: bool) -> None:
        self.axes, self.canvas = axes, Canvas(ascii_only)
        self._chart, self._view, self._pens = chart, chart.views[0], pens
        self._size = axes.x.cells, axes.y.cells + 1
        self._lines: dict[int, list[Cell]] = {}
        self._ends: dict[int, float] = {}

        if chart.scatter:
            self.canvas.line(((0, 0), (axes.x.cells - 1, axes.y.cells - 1)), "dim")
        # A series of one point has nothing else to show it, so it goes on top.
        alone = [len(series.points) == 1 for series in self._view.series]
        for index in sorted(range(len(pens)), key=lambda index: (alone[index], -index)):
            self._draw_series(index)

    def _draw_series(self, index: int) -> None:
        series, pen = self._view.series[index], self._pens[index]
        strokes = [] if self._chart.scatter else list(self.axes.strokes(series))
        line = [cell for stroke in strokes for cell in self.canvas.line(stroke, pen.colour)]
        points = [self.axes.cell(point) for point in series.points if self.axes.holds(point)]
        for cell in points:
            self.canvas.write(cell, pen.marker, pen.colour)
        if cells := line or points:
            self._lines[index] = cells
            ends = [end for stroke in strokes for end in stroke]
            self._ends[index] = max(ends or points)[1]

    def shows(self, index: int) -> bool:
        return index in self._lines

    def pen_of(self, point: Point) -> Pen:
        owners = zip(self._view.series, self._pens, strict=True)
        return next((pen for series, pen in owners if point in series.points), Pen("", "*", ""))

    def mark_chosen(self, chosen: Point) -> None:
        pen = self.pen_of(chosen)
        column, row = self.axes.cell(chosen)
        self.canvas.write((column, row), pen.marker, f"bold {pen.colour}")
        self.canvas.write((column - 1, row), "[", "bold")
        self.canvas.write((column + 1, row), "]", "bold")

    def label_chosen(self, chosen: Point, label: str) -> None:
        column, row = self.axes.cell(chosen)
        for up, gap in sorted(_OFFSETS, key=lambda offset: 4 * abs(offset[0]) + offset[1]):
            for start in (column + gap, column - gap - len(label) + 1):
                if labels.is_free(self.canvas, self._size, (start, row + up), len(label)):
                    self.canvas.write((start, row + up), label, "bold")
                    return

    def mark_target(self, target: float, label: str, rule: str) -> None:
        """A rule behind the lines with the label over it, or an arrow toward a far target."""
        x, (columns, rows) = self.axes.x, self._size
        if x.holds(target):
            for cell in ((x.cell(target), row) for row in range(rows - 1)):
                if self.canvas.is_blank(cell):
                    self.canvas.write(cell, rule, "dim")
        else:
            label = f"{label} ->" if target > x.high else f"<- {label}"
        start = max(min(x.cell(target) - len(label) // 2, columns - len(label)), 0)
        self.canvas.write((start, rows - 1), label, "bold")

    def label_lines(self) -> dict[int, int]:
        """Name each line where that is clear. Return a row in the margin for each of the rest."""
        crowded = {}
        for index, line in sorted(self._lines.items()):
            pen = self._pens[index]
            others = {cell for i, cells in self._lines.items() if i != index for cell in cells}
            length = cell_len(pen.name)
            start = labels.beside_line(self.canvas, self._size, length, pen.marker, line, others)
            if start:
                self.canvas.write(start, pen.name, pen.colour)
            else:
                crowded[index] = self._ends[index]
        return labels.stacked(crowded, self.axes.y.cells)
