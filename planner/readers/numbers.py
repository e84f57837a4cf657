"""Numbers in cells, with either decimal mark and any thousands mark."""

import re
from collections.abc import Iterable

from planner.spec.errors import InputError
from planner.spec.units import SPACE_IN_NUMBER

_NUMBER = re.compile(
    r"(?i:us\$|\$|usd)?\s*[+-]?(?P<digits>[\d.,]*\d)(?P<rest>([eE][+-]?\d+)?[^\d.,]*)"
)
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# Numbers as they are written with each decimal mark.
_WRITTEN = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"),
}


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """1.850 and 1,850 can be read both ways, so the other numbers decide, if they agree."""
    matches = (_NUMBER.fullmatch(SPACE_IN_NUMBER.sub("", cell)) for cell in cells)
    numbers = {match["digits"] for match in matches if match}
    readings = ([m for m, form in _WRITTEN.items() if form.fullmatch(n)] for n in numbers)
    marks = {reading[0] for reading in readings if len(reading) == 1}
    if not marks and delimiter == ",":
        return "."
    return marks.pop() if len(marks) == 1 else None


def plain(cell: str, mark: str | None, place: str) -> str:
    """The cell with a point for its decimal mark, if it is a number."""
    cell = SPACE_IN_NUMBER.sub("", cell)
    if not (number := _NUMBER.fullmatch(cell)):
        return cell
    digits, rest = number["digits"], number["rest"]
    if mark is None and _EITHER_WAY.fullmatch(digits):
        raise InputError(
            f'"{cell}" may have a decimal or a thousands mark, and the other numbers do not settle '
            f"which. Write {re.sub('[.,]', '', digits)}{rest} or {digits}0{rest}.",
            place=place,
        )
    if mark == "," and _WRITTEN[mark].fullmatch(digits):
        return cell.replace(".", "").replace(",", ".")
    return cell


def number_in(cell: str, mark: str | None, place: str) -> float | None:
    """None if the cell is no number."""
    text = plain(cell, mark, place)
    try:
        return float(text.replace(",", "") if _WRITTEN["."].fullmatch(text) else text)
    except ValueError:
        return None


def mark_beside(counts: Iterable[str]) -> str | None:
    """The decimal mark that whole numbers imply: in a count, 1.850 has a thousands mark."""
    marks = {c[-4] for c in counts if _EITHER_WAY.fullmatch(c) and not c.endswith("000")}
    return {".": ",", ",": "."}[marks.pop()] if len(marks) == 1 else None
