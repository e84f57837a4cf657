"""Delimited text as people and spreadsheets really save it: its rows, and the numbers in cells."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from planner.spec.base import key_name
from planner.spec.errors import InputError, listed, shortened
from planner.spec.units import SPACE_IN_NUMBER

LINES_BEFORE_HEADER = 20
MAX_COLUMNS = 1000
MAX_EMPTY_LINES = 1_100_000
"""In a row. A spreadsheet may export all of its 1,048,576 rows."""

_MOST_NAMED = 60

DELIMITERS = ",;\t|"
_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")
"""A spreadsheet's error, which is no comment."""

_NUMBER = re.compile(
    r"(?i:us\$|\$|usd)?\s*[+-]?(?P<digits>[\d.,]*\d)(?P<rest>([eE][+-]?\d+)?[^\d.,]*)"
)
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# Numbers as they are written with each decimal mark.
_WRITTEN = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"),
}


def column_name(title: str) -> str:
    return key_name(title.strip().strip('"'))


def too_many_empty(place: str) -> InputError:
    return InputError(f"starts over {MAX_EMPTY_LINES:,} lines that hold no row.", place=place)


def named_columns(columns: Iterable[str]) -> str:
    """A file's own text, on its way to a terminal."""
    names = [shortened("".join(filter(str.isprintable, c)), 40) for c in dict.fromkeys(columns)]
    return listed([*names[:_MOST_NAMED], "others"] if len(names) > _MOST_NAMED else names)


def unread_notes(columns: Collection[str], of: str = "") -> list[str]:
    """A note that names the columns, if there are any. Any one might change what a row means."""
    whose = f" of {of}" * bool(of)
    return [f"Columns{whose} that were not read: {named_columns(columns)}."] if columns else []


class Table:
    """The rows under the first line that has the `needed` columns. Titles may stand above it.

    `naming` turns a line's titles into the names of its columns.
    """

    def __init__(
        self,
        path: Path,
        lines: Iterable[str],
        needed: Collection[str],
        naming: Callable[[list[str]], list[str]],
    ) -> None:
        self.path, self._lines = path, iter(lines)
        missing, nearest = list(needed), ""
        for number, line in enumerate(islice(self._lines, LINES_BEFORE_HEADER), start=1):
            for delimiter in DELIMITERS:
                # A spreadsheet may export all of its columns, however empty.
                if line.rstrip(delimiter).count(delimiter) >= MAX_COLUMNS:
                    cause = f"has more than {MAX_COLUMNS:,} columns."
                    raise InputError(cause, place=self.place(number))
                titles = [column_name(title) for title in line.rstrip(delimiter).split(delimiter)]
                names = naming(titles)
                if absent := [name for name in needed if name not in names]:
                    if len(absent) < len(missing):
                        missing, nearest = absent, f' Its header is "{shortened(line.strip())}".'
                    continue
                for name in (name for name in names if name and names.count(name) > 1):
                    raise InputError(f'has two columns called "{name}".', place=str(path))
                self.delimiter, self.titles, self.names = delimiter, titles, names
                self._header_line, self._width = number, line.count(delimiter) + 1
                return
        quoted = listed(f'"{name}"' for name in missing)
        raise InputError(
            f"has no column{'s' * (len(missing) > 1)} {quoted}.{nearest}", place=str(path)
        )

    def unread(self, columns: Collection[str]) -> list[str]:
        """The titles of all other columns."""
        titled = zip(self.titles, self.names, strict=True)
        return [title for title, name in titled if title and name not in columns]

    def rows(self, columns: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's line number and its filled cells of `columns`, once."""
        names = [name for name in self.names if name in columns]
        for *cells, line in self.cells(names):
            yield line, {n: cell for n, c in zip(names, cells, strict=True) if (cell := c.strip())}

    def cells(self, names: list[str]) -> Iterator[tuple[Any, ...]]:
        """Each row's cells of these columns, unstripped, and then its line number. Empty rows,
        comments and repeats of the header are passed over."""
        wanted = [self.names.index(name) for name in names]
        pick, named, start = itemgetter(*wanted, -1), len(self.names), self._header_line
        # A quoted cell keeps its line breaks.
        ended = (line + "\n" for line in self._lines)
        reader = csv.reader(ended, delimiter=self.delimiter, skipinitialspace=True)
        first, filled = wanted[0], start
        try:
            for row in reader:
                line = start + reader.line_num
                if line - filled > MAX_EMPTY_LINES:
                    raise too_many_empty(self.place(filled + 1))
                is_usual = (
                    len(row) == named and row[first][:1].isdigit() and "#" != row[0][:1] != "`"
                )
                if is_usual or self._is_row(row, wanted, line):
                    yield pick([*row, filled := line])
        except csv.Error as error:
            raise InputError(f"{error}.", place=self.place(start + reader.line_num)) from None

    def _is_row(self, row: list[str], wanted: list[int], line: int) -> bool:
        """It also fills out a short row."""
        if not row or (row[0].startswith(("#", "```")) and not _ERROR.fullmatch(row[0])):
            return False
        if any(cell.strip() for cell in row[self._width :]):
            cause = f"has {len(row)} cells, and the header has {self._width}."
            raise InputError(cause, place=self.place(line))
        row += [""] * (len(self.names) - len(row))
        # Files that were joined repeat their header.
        return any(
            cell[0].isdigit() or column_name(cell.lstrip("\ufeff")) != self.titles[i]
            for i in wanted
            if (cell := row[i].strip())
        )

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"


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
