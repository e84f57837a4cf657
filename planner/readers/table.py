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
_NUMBER = re.compile(r"[+-]?(?P<digits>[\d.,]*\d)(?P<rest>([eE][+-]?\d+)?\s*[^\d\s.,]*)")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# Numbers as they are written with each decimal mark.
_WRITTEN = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"),
}
_BOOLEANS = {
    **{"1.0": "true", "1,0": "true", "0.0": "false", "0,0": "false"},
    **dict.fromkeys(("wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), "true"),
    **dict.fromkeys(("falsch", "faux", "falso", "onwaar"), "false"),
}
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
    `exact`, one that looks like a misspelt field is an error. A kind's `COLUMN_ALIASES` gives
    other names of its fields."""
    defaults, fields = defaults or {}, kind.model_fields
    lines = read_text(path).split("\n")
    start, delimiter, header = _header(path, lines, kind, defaults)
    for name in header if exact else ():
        if name not in fields and get_close_matches(name, fields, cutoff=0.75):
            raise InputError(unknown("column", name, fields), place=str(path))
    table = dict(_cells(path, lines, start, delimiter, header, fields))
    mark = _decimal_mark([cell for cells in table.values() for cell in cells.values()], delimiter)
    rows = []
    for line, cells in table.items():
        place, values = f"{path}, line {line}", dict(defaults)
        for name, cell in cells.items():
            if fields[name].annotation is bool:
                values[name] = _BOOLEANS.get(cell.casefold(), cell)
            else:
                values[name] = _plain(cell, mark, f"{place}, {name}")
        rows.append(from_file(kind, values, place))
    if not rows and not may_be_empty:
        raise InputError("has no rows under its header.", place=str(path))
    return rows


def ignored_columns(path: Path, kind: type[Spec], defaults: Collection[str] = ()) -> list[str]:
    """The named columns that `read_rows` passes over."""
    *_, header = _header(path, read_text(path).split("\n"), kind, defaults)
    return [name for name in header if name and name not in kind.model_fields]


def _cells(
    path: Path,
    lines: list[str],
    start: int,
    delimiter: str,
    header: list[str],
    fields: Collection[str],
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and its filled cells of `fields`. A row with none is empty."""
    reader = csv.reader(
        io.StringIO("\n".join(lines[start:])), delimiter=delimiter, skipinitialspace=True
    )
    try:
        rows = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{error}.", place=f"{path}, line {start + reader.line_num}") from None
    titles = [_name(cell) for cell in lines[start - 1].split(delimiter)]
    for line, row in rows:
        if not row or row[0].startswith("#"):
            continue
        if any(row[len(header) :]):
            cause = f"has {len(row)} cells, and the header has {len(header)}."
            raise InputError(cause, place=f"{path}, line {line}")
        known = [
            (n, t, c) for n, t, c in zip(header, titles, row, strict=False) if n in fields and c
        ]
        # Files that were joined repeat their header.
        if any(_name(cell) != title for _, title, cell in known):
            yield line, {name: _SPACE_IN_NUMBER.sub("", cell) for name, _, cell in known}


def _header(
    path: Path, lines: list[str], kind: type[Spec], defaults: Collection[str]
) -> tuple[int, str, list[str]]:
    """The line after the header, its delimiter and its names. Titles may stand above it."""
    aliases: Mapping[str, str] = getattr(kind, "COLUMN_ALIASES", {})
    needed = [
        n for n, field in kind.model_fields.items() if field.is_required() and n not in defaults
    ]
    missing = needed
    for number, line in enumerate(lines[:_LINES_BEFORE_HEADER], start=1):
        for delimiter in _DELIMITERS:
            names = [aliases.get(name, name) for name in map(_name, line.split(delimiter))]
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


def _decimal_mark(cells: list[str], delimiter: str) -> str | None:
    """1.850 and 1,850 can be read both ways, so the other numbers decide, if they agree."""
    numbers = {match["digits"] for cell in cells if (match := _NUMBER.fullmatch(cell))}
    readings = ([m for m, form in _WRITTEN.items() if form.fullmatch(n)] for n in numbers)
    marks = {reading[0] for reading in readings if len(reading) == 1}
    if not marks and delimiter == ",":
        return "."
    return marks.pop() if len(marks) == 1 else None


def _plain(cell: str, mark: str | None, place: str) -> str:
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
