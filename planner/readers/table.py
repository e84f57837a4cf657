"""CSV tables as people and spreadsheets really save them."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

from planner.spec.base import Spec
from planner.spec.errors import InputError, listed, unknown
from planner.spec.files import from_file, read_text

S = TypeVar("S", bound=Spec)

_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 20
_DECIMAL_COMMA = re.compile(r"[+-]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][+-]?\d+)?")
_DECIMAL_POINT = re.compile(r"[+-]?\d*\.(\d{1,2}|\d{4,})")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+")
_SPACE_IN_NUMBER = re.compile(r"(?<=\d)[ \u00a0\u202f'](?=\d{3}\b)")


def read_rows(
    path: Path,
    kind: type[S],
    *,
    defaults: Mapping[str, object] | None = None,
    exact: bool = False,
    may_be_empty: bool = False,
) -> list[S]:
    """One record for each row. Columns match fields by name, and others are passed over; with
    `exact`, one that looks like a misspelt field is an error."""
    defaults, fields = defaults or {}, kind.model_fields
    needed = [
        name for name, field in fields.items() if field.is_required() and name not in defaults
    ]
    rows = []
    for line, cells in _cells(path, needed):
        for name in cells.keys() - fields.keys() if exact else ():
            if get_close_matches(name, fields, cutoff=0.75):
                raise InputError(unknown("column", name, fields), place=str(path))
        known = {name: cell for name, cell in cells.items() if name in fields}
        rows.append(from_file(kind, {**defaults, **known}, f"{path}, line {line}"))
    if not rows and not may_be_empty:
        raise InputError("has no rows under its header.", place=str(path))
    return rows


def _cells(path: Path, needed: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and its cells that are not empty."""
    lines = read_text(path).split("\n")
    start, delimiter, header = _header(path, lines, needed)
    reader = csv.reader(
        io.StringIO("\n".join(lines[start:])), delimiter=delimiter, skipinitialspace=True
    )
    try:
        rows = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{error}.", place=f"{path}, line {start + reader.line_num}") from None
    rows = [(line, row) for line, row in rows if any(row) and not row[0].startswith("#")]
    commas = _has_decimal_commas([cell for _, row in rows for cell in row], delimiter)
    for line, row in rows:
        if any(row[len(header) :]):
            cause = f"has {len(row)} cells, and the header has {len(header)}."
            raise InputError(cause, place=f"{path}, line {line}")
        if list(map(_name, row)) != header:
            yield (
                line,
                {n: _plain(cell, commas) for n, cell in zip(header, row, strict=False) if cell},
            )


def _header(path: Path, lines: list[str], needed: Collection[str]) -> tuple[int, str, list[str]]:
    """The line after the header, its delimiter and its names. Titles may stand above it."""
    missing = list(needed)
    for number, line in enumerate(lines[:_LINES_BEFORE_HEADER], start=1):
        for delimiter in _DELIMITERS:
            names = [_name(cell) for cell in line.split(delimiter)]
            absent = [name for name in needed if name not in names]
            if twice := [name for name in names if name and names.count(name) > 1 and not absent]:
                raise InputError(f'has two columns called "{twice[0]}".', place=str(path))
            if not absent:
                return number, delimiter, names
            missing = min(missing, absent, key=len)
    quoted = listed(f'"{name}"' for name in missing)
    raise InputError(f"has no column{'s' * (len(missing) > 1)} {quoted}.", place=str(path))


def _name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').strip()).casefold()


def _has_decimal_commas(cells: list[str], delimiter: str) -> bool:
    """A number such as 1,234 can be read both ways, so the other numbers of the file decide."""
    if any(_DECIMAL_COMMA.fullmatch(cell) and not _GROUPED.fullmatch(cell) for cell in cells):
        return not any(_DECIMAL_POINT.fullmatch(cell) for cell in cells)
    return delimiter == ";" and not any(re.fullmatch(r"[\d,]*\.\d+", cell) for cell in cells)


def _plain(cell: str, decimal_commas: bool) -> str:
    cell = _SPACE_IN_NUMBER.sub("", cell)
    if decimal_commas and (_DECIMAL_COMMA.fullmatch(cell) or _GROUPED.fullmatch(cell)):
        return cell.replace(".", "").replace(",", ".")
    return cell
