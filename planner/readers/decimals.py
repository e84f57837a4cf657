"""Whether a table's decimal mark is a point or a comma, and its numbers read with that mark."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from planner.physics.arrays import FloatArray
from planner.spec.errors import InputError
from planner.spec.units import SPACE_IN_NUMBER

if TYPE_CHECKING:
    from pandas import Series

_NUMBER = re.compile(
    r"(?i:us\$|\$|usd)?\s*[+-]?(?P<digits>[\d.,]*\d)(?P<rest>([eE][+-]?\d+)?[^\d.,]*)"
)
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WITH_MARK = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"),
}
_SAME_DIGIT = str.maketrans("23456789", "11111111")
_FROM_FULL_WIDTH = {0xFF10 + digit: str(digit) for digit in range(10)}
_OTHER_MARK = {".": ",", ",": "."}


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The mark that the unambiguous numbers agree on. 1.850 and 1,850 can be read both ways."""
    # Only a number's shape matters, and a column has few shapes.
    shapes = set("\0".join(cells).translate(_SAME_DIGIT).split("\0"))
    matches = (_NUMBER.fullmatch(SPACE_IN_NUMBER.sub("", shape)) for shape in shapes)
    numbers = {match["digits"] for match in matches if match}
    readings = ([m for m, form in _WITH_MARK.items() if form.fullmatch(n)] for n in numbers)
    marks = {reading[0] for reading in readings if len(reading) == 1}
    if not marks and delimiter == ",":
        return "."
    return marks.pop() if len(marks) == 1 else None


def mark_of_counts(counts: Iterable[str]) -> str | None:
    """The decimal mark that whole numbers imply: in a count, 1.850 has a thousands mark."""
    marks = {c[-4] for c in counts if _AMBIGUOUS.fullmatch(c) and not c.endswith("000")}
    return _OTHER_MARK[marks.pop()] if len(marks) == 1 else None


def with_point(cell: str, mark: str | None, place: str) -> str:
    """A number with a decimal point and no thousands marks. Its unit, or other text, is kept."""
    cell = SPACE_IN_NUMBER.sub("", cell.translate(_FROM_FULL_WIDTH))
    if not (number := _NUMBER.fullmatch(cell)):
        return cell
    digits, rest = number["digits"], number["rest"]
    if mark is None and _AMBIGUOUS.fullmatch(digits):
        raise InputError(
            f'"{cell}" may have a decimal or a thousands mark, and the other numbers do not settle '
            f"which. Write {re.sub('[.,]', '', digits)}{rest} or {digits}0{rest}.",
            place=place,
        )
    if _WITH_MARK[mark := mark or "."].fullmatch(digits):
        return cell.replace(_OTHER_MARK[mark], "").replace(mark, ".")
    return cell


def to_numbers(cells: Series, mark: str | None, place: Callable[[int], str]) -> FloatArray:
    """NaN for a cell that is not a number. `place` names a line, for an ambiguous one."""
    import pandas as pd

    numbers = np.array(pd.to_numeric(cells, errors="coerce"), float)
    if cells.dtype.kind in "fiu":
        return numbers
    has_marks = np.isnan(numbers) & (cells != "")
    if mark != ".":
        has_marks |= cells.str.contains(".", regex=False)
    plain = [with_point(cell, mark, place(line)) for line, cell in cells[has_marks].items()]
    numbers[has_marks] = pd.to_numeric(plain, errors="coerce")
    return numbers
