"""A grid of characters that takes lines, in Braille dots or in ASCII, and text over them."""

import math
from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from planner.report.axes import Position, Stroke

Cell = tuple[int, int]
"""A column, and a row counted from the bottom."""

_BRAILLE = 0x2800
# The bit of each dot, by its column in the cell and its row from the bottom.
_DOTS = ((0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08))
_ASCII_LEVELS = "_.-'"


class Canvas:
    """What is drawn later is on top, and text is on top of every line."""

    def __init__(self, ascii_only: bool) -> None:
        self._ascii_only = ascii_only
        self._dots: dict[Cell, int] = {}
        self._lines: dict[Cell, tuple[str, str]] = {}
        self._text: dict[Cell, tuple[str, str]] = {}

    def line(self, stroke: Stroke, style: str) -> list[Cell]:
        """Draw an unbroken line, and return its cells in order."""
        drawn = self._ascii(stroke) if self._ascii_only else self._braille(stroke)
        glyphs = {cell: (glyph, style) for cell, glyph in drawn}
        self._lines |= glyphs
        return list(glyphs)

    def write(self, start: Cell, text: str, style: str) -> None:
        # The first cell holds all the text, so that wide and combining characters stay whole.
        column, row = start
        for i in range(cell_len(text)):
            self._text[column + i, row] = "" if i else text, style

    def text_at(self, cell: Cell) -> str:
        return self._text.get(cell, ("", ""))[0]

    def is_blank(self, cell: Cell) -> bool:
        return cell not in self._text and cell not in self._lines

    def row(self, row: int, columns: int) -> Text:
        cells = ((column, row) for column in range(columns))
        return Text.assemble(*(self._text.get(c) or self._lines.get(c, " ") for c in cells))

    def _braille(self, stroke: Stroke) -> Iterator[tuple[Cell, str]]:
        for x, y in _walk(stroke, across=2, up=4):
            (column, right), (row, level) = divmod(math.floor(x), 2), divmod(math.floor(y), 4)
            dots = self._dots[column, row] = self._dots.get((column, row), 0) | _DOTS[right][level]
            yield (column, row), chr(_BRAILLE + dots)

    def _ascii(self, stroke: Stroke) -> Iterator[tuple[Cell, str]]:
        (x0, y0), (x1, y1) = sorted(stroke)
        run, rise = x1 - x0, y1 - y0
        for x, y in _walk(stroke, across=1, up=1):
            if abs(rise) > 2.5 * run:
                glyph = "|"
            elif abs(rise) > 0.7 * run:
                glyph = "/" if rise > 0 else "\\"
            else:
                glyph = _ASCII_LEVELS[int(y % 1 * len(_ASCII_LEVELS))]
            yield (math.floor(x), math.floor(y)), glyph


def _walk(stroke: Stroke, across: int, up: int) -> Iterator[Position]:
    """A position in each dot along a stroke, where a cell has `across` by `up` dots."""
    (x0, y0), (x1, y1) = (((x + 0.5) * across, (y + 0.5) * up) for x, y in stroke)
    steps = max(abs(math.floor(x1) - math.floor(x0)), abs(math.floor(y1) - math.floor(y0)))
    for step in range(steps):
        yield x0 + (x1 - x0) * step / steps, y0 + (y1 - y0) * step / steps
    yield x1, y1
