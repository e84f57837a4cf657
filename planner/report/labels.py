"""Where a label goes on a canvas: beside what it names, and over nothing."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from planner.report.canvas import Canvas, Cell

# A label this many columns nearer to its line than to any other is as clear as can be.
_AMPLE_LEAD = 3


def beside_line(
    canvas: Canvas,
    size: Cell,
    length: int,
    marker: str,
    line: Sequence[Cell],
    others: Collection[Cell],
) -> Cell | None:
    """The start of a label, toward the end of `line`, that cannot be taken for one of `others`.

    It is nearer to its own line than to any other, or as near and level with its own marker.
    """
    best, most = None, 0.0
    for order, anchor in enumerate(reversed(line)):
        marked = canvas.text_at(anchor) == marker
        if anchor in others and not marked:
            continue
        for start, merit in _around(anchor, length):
            liking = merit + 1 - order / len(line)
            if liking + _AMPLE_LEAD <= most or not is_free(canvas, size, start, length):
                continue
            lead = _clearance(start, length, others) - _clearance(start, length, [anchor])
            score = min(lead, _AMPLE_LEAD) + liking
            clear = lead >= (0 if marked and start[1] == anchor[1] else 1)
            if clear and score > most:
                best, most = start, score
    return best


def _around(anchor: Cell, length: int) -> Iterator[tuple[Cell, float]]:
    """The starts of labels next to a cell. One in the same row is the easiest to follow."""
    column, row = anchor
    yield (column + 2, row), 1.5
    yield (column + 3, row), 0
    yield (column - length - 1, row), 1
    for start in (column, column - length // 2, column - length + 1):
        yield (start, row + 1), 0
        yield (start, row - 1), 0


def _clearance(start: Cell, length: int, cells: Collection[Cell]) -> float:
    """From a label to the nearest of the cells, in columns. A row is two columns high."""
    first, row = start
    last = first + length - 1
    near = ((x, y) for x, y in cells if abs(y - row) <= 2)
    gaps = (math.hypot(max(first - x, x - last, 0), 2 * (y - row)) for x, y in near)
    return min(gaps, default=math.inf)


def is_free(canvas: Canvas, size: Cell, start: Cell, length: int) -> bool:
    """True if a label fits there, with a space at each end."""
    (column, row), (columns, rows) = start, size
    if not (0 <= column <= columns - length and 0 <= row < rows):
        return False
    return all(canvas.is_blank((x, row)) for x in range(column - 1, column + length + 1))


def stacked(wanted: Mapping[int, float], rows: int) -> dict[int, int]:
    """A row for each key, in the order of the heights wanted and near them, while rows last."""
    keys = sorted(list(wanted)[:rows], key=lambda key: wanted[key])
    placed, row = {}, -1
    for rank, key in enumerate(keys):
        row = placed[key] = min(max(round(wanted[key]), row + 1), rows - len(keys) + rank)
    return placed
