"""Small CSV tables, with a validated record for each row."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from types import NoneType
from typing import TypeVar, get_args

from planner.readers.decimals import decimal_mark, mark_of_counts, with_point
from planner.readers.delimited import Table, in_blocks
from planner.spec.base import Spec
from planner.spec.errors import InputError, unknown
from planner.spec.files import from_file, read_blocks
from planner.spec.units import in_unit_of

S = TypeVar("S", bound=Spec)

MAX_ROWS = 50_000

_WITH_UNIT = re.compile(r"(\w+?)_?[(\[]([^()\[\]]+)[)\]]")
_STATISTIC = re.compile(r"(?<![a-z\d])(p\d+|median|std|stddev|min|max)(?![a-z\d])")
_BOOLEANS = {
    **{"1.0": "true", "1,0": "true", "0.0": "false", "0,0": "false"},
    **dict.fromkeys(("wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), "true"),
    **dict.fromkeys(("falsch", "faux", "falso", "onwaar"), "false"),
}


def read_rows(
    path: Path,
    kind: type[S],
    *,
    defaults: Mapping[str, object] | None = None,
    exact: bool = False,
    may_be_empty: bool = False,
    unread: list[str] | None = None,
    lines: Iterable[str] | None = None,
) -> list[S]:
    """One record of `kind` for each row. A column matches a field by name or `COLUMN_ALIASES`.

    The titles of other columns are appended to `unread`; with `exact`, one that looks like a
    misspelt field is an error. Pass `lines` if the file has been read: a pipe can be read once.
    """
    defaults, fields = defaults or {}, kind.model_fields
    source = _table(path, read_blocks(path) if lines is None else in_blocks(lines), kind, defaults)
    if unread is not None:
        unread += source.unread(fields)
    for name in source.names if exact else ():
        if name not in fields and _is_misspelt(name, fields):
            raise InputError(unknown("column", name, fields), place=str(path))
    table = dict(islice(_filled_cells(source, fields), MAX_ROWS + 1))
    if len(table) > MAX_ROWS:
        raise InputError(f"has more than {MAX_ROWS:,} rows.", place=str(path))
    mark = decimal_mark((c for cells in table.values() for c in cells.values()), source.delimiter)
    counts = [name for name, field in fields.items() if field.annotation is int]
    mark = mark or mark_of_counts(
        cells.get(name, "") for cells in table.values() for name in counts
    )
    # A column may be needed though its cells may be empty.
    needed = [
        name
        for name, field in fields.items()
        if field.is_required() and NoneType not in get_args(field.annotation)
    ]
    rows = []
    for line, cells in table.items():
        place, values = f"{path}, line {line}", dict(defaults)
        for name, cell in cells.items():
            if fields[name].annotation is bool:
                values[name] = _BOOLEANS.get(cell.casefold(), cell)
            else:
                values[name] = in_unit_of(name, with_point(cell, mark, f"{place}, {name}"))
        for name in (name for name in needed if name not in values):
            raise InputError("is empty.", place=f"{place}, {name}")
        rows.append(from_file(kind, values, place))
    if not rows and not may_be_empty:
        raise InputError("has no rows under its header.", place=str(path))
    return rows


def _filled_cells(table: Table, columns: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    for frame in table.frames(columns):
        for line, row in frame.to_dict("index").items():
            yield line, {name: cell for name, cell in row.items() if cell}


def _is_misspelt(name: str, fields: Collection[str]) -> bool:
    """`p99_ttft_ms` is close to `ttft_ms`, but is another figure."""
    return not _STATISTIC.search(name) and bool(get_close_matches(name, fields, cutoff=0.75))


def _table(path: Path, blocks: Iterator[str], kind: type[Spec], defaults: Collection[str]) -> Table:
    aliases: Mapping[str, str] = getattr(kind, "COLUMN_ALIASES", {})
    needed = [
        n for n, field in kind.model_fields.items() if field.is_required() and n not in defaults
    ]

    def name_of(title: str) -> str:
        """A unit in brackets must be the field's unit: "TPOT (ms)" is `tpot_ms`."""
        if parts := _WITH_UNIT.fullmatch(title):
            stem, unit = parts.groups()
            if f"{stem}_{unit}" in kind.model_fields:
                return f"{stem}_{unit}"
            if aliases.get(unit, "") == stem:
                return stem
        return aliases.get(title, title)

    return Table(path, blocks, needed, lambda titles: list(map(name_of, titles)))
