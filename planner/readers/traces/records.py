"""A log's rows, whether it is delimited text or JSON lines."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from planner.readers.delimited import LINES_BEFORE_HEADER, MAX_EMPTY_LINES, Table, too_many_empty
from planner.readers.traces.columns import FIELDS, HINT, NEEDED, named
from planner.spec.errors import InputError, listed

Row = tuple[int, dict[str, str]]
"""A line number, and the filled cells by field."""
CUT_SHORT: dict[str, str] = {}


class Records(NamedTuple):
    rows: Iterator[Row]
    titles: dict[str, str]
    """The file's name for each field. Of JSON, they are known once the rows have been read."""
    delimiter: str | None
    """None for JSON."""


def records_in(path: Path, lines: Iterator[str]) -> Records:
    head = list(islice(lines, LINES_BEFORE_HEADER))
    first = next((line.strip() for line in head if not _is_empty(line)), "")
    if first.startswith("{") or first.replace(" ", "")[:2] in ("[", "[{"):
        titles: dict[str, str] = {}
        return Records(_objects(path, chain(head, lines), titles), titles, None)
    try:
        table = Table(path, chain(head, lines), NEEDED, named)
    except InputError as error:
        raise InputError(f"{error.cause} {HINT}", place=error.place) from None
    titles = dict(zip(table.names, table.titles, strict=True))
    return Records(table.rows(FIELDS), titles, table.delimiter)


def _is_empty(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith(("#", "//", "```"))


def _objects(path: Path, lines: Iterator[str], titles: dict[str, str]) -> Iterator[Row]:
    filled = 0
    for number, line in enumerate(lines, start=1):
        if _is_empty(line):
            if number - filled > MAX_EMPTY_LINES:
                raise too_many_empty(f"{path}, line {filled + 1}")
            continue
        filled = number
        try:
            record = json.loads(line.lstrip("\ufeff"))
        except (ValueError, RecursionError):
            # A log that is still being written ends in the middle of a line.
            is_last = all(map(_is_empty, islice(lines, LINES_BEFORE_HEADER)))
            if titles and not line.rstrip().endswith("}") and is_last and next(lines, None) is None:
                yield number, CUT_SHORT
                break
            record = None
        if not isinstance(record, dict):
            cause = "is not a JSON object. A trace in JSON has one whole request on each line."
            raise InputError(cause, place=f"{path}, line {number}")
        values, cells = _flat(record), {}
        for field, key in _keys(tuple(values)):
            if titles.setdefault(field, key) != key and field == "time":
                cause = f'has its time in "{key}", and earlier lines in "{titles[field]}".'
                raise InputError(cause, place=f"{path}, line {number}")
            if values[key] is not None and (cell := str(values[key]).strip()):
                cells[field] = cell
        yield number, cells
    if missing := [f'"{field}"' for field in NEEDED if field not in titles]:
        raise InputError(f"has no key for {listed(missing)}. {HINT}", place=str(path))


def _flat(record: dict[str, Any], depth: int = 3) -> dict[str, Any]:
    """OpenAI's replies keep their counts in `usage`. An outer key hides an inner one."""
    for value in record.values() if depth else ():
        if isinstance(value, dict):
            record = _flat(value, depth - 1) | record
    return record


@lru_cache(maxsize=256)
def _keys(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(field, key) for field, key in zip(named(list(keys)), keys, strict=True) if field]
