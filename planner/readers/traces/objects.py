"""A log in JSON: an object on each line, a list of them, or the pages of an API."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from planner.readers.delimited import LINES_BEFORE_HEADER, MAX_COLUMNS, as_text, check_gap
from planner.readers.traces.columns import FIELDS, HINT, NEEDED, NUMERIC, named
from planner.readers.traces.records import Records
from planner.spec.errors import InputError, listed
from planner.spec.notes import warning
from planner.spec.syntax import json_values, why_unreadable
from planner.spec.units import MIB

if TYPE_CHECKING:
    from pandas import DataFrame, Series

MAX_DOCUMENT_BYTES = 128 * MIB

Object = dict[str, Any]

_BATCH = 20_000
_MOST_SHAPES = 2000
_LISTS = ("data", "results")
_DEPTH = 3


def first_line(text: str) -> str:
    """The first line that is neither empty nor a comment."""
    head = text.split("\n", LINES_BEFORE_HEADER)[:LINES_BEFORE_HEADER]
    return next((line.strip() for line in head if not _is_empty(line)), "")


def _is_empty(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith(("#", "//", "```"))


class Objects(Records):
    """Objects are parsed one by one, because their keys nest and differ from line to line."""

    mark = "."

    def __init__(self, path: Path, blocks: Iterator[str], *, is_document: bool) -> None:
        super().__init__(path)
        lines = chain.from_iterable(block[:-1].split("\n") for block in blocks)
        self._rows = self._values(self._document(lines) if is_document else self._lines(lines))
        self.row = "entry" if is_document else "line"
        self._pages, self._all_pages, self._has_last_page = 0, 0, False

    def find_titles(self) -> None:
        list(islice(self._rows, 5))

    def batches(self) -> Iterator[DataFrame]:
        import pandas as pd

        while rows := list(islice(self._rows, _BATCH)):
            # Rows that were read before a key first appeared are shorter.
            width = 1 + len(self.titles)
            rows = [r if len(r) == width else r + (None,) * (width - len(r)) for r in rows]
            table = pd.DataFrame(rows, [row[0] for row in rows], ["line", *self.titles], object)
            batch = pd.DataFrame({f: _column(f, table[f]) for f in self.titles}, table.index)
            yield batch
        if missing := [f'"{field}"' for field in NEEDED if field not in self.titles]:
            raise InputError(f"has no key for {listed(missing)}. {HINT}", place=str(self.path))

    def notes(self) -> Iterator[str]:
        if self._pages < self._all_pages or (self._pages and not self._has_last_page):
            pages = "one page" if self._pages == 1 else f"{self._pages:,} pages"
            of = f"{self._all_pages:,}" if self._pages < self._all_pages else "a longer answer"
            yield warning(f"The file is only {pages} of {of}. Append the other pages to it.")

    def _values(self, records: Iterator[tuple[int, Object]]) -> Iterator[tuple[Any, ...]]:
        """Each object's number, and then its values in the order of `titles`."""
        keys_of_shape: dict[tuple[str, ...], list[str | None]] = {}
        for number, record in records:
            values: dict[Any, Any] = _flat(record) if dict in map(type, record.values()) else record
            if (keys := keys_of_shape.get(shape := tuple(values))) is None:
                if len(keys_of_shape) == _MOST_SHAPES:
                    keys_of_shape.clear()
                self._add_titles(number, record, _keys(shape))
                keys = keys_of_shape[shape] = list(map(_keys(shape).get, self.titles))
            yield number, *map(values.get, keys)

    def _add_titles(self, number: int, record: Object, keys: dict[str, str]) -> None:
        for field, key in keys.items():
            if self.titles.setdefault(field, key) != key and field == "time":
                cause = f'has its time in "{key}", and earlier lines in "{self.titles[field]}".'
                raise InputError(cause, place=self.place(number))
        if len(self.unread) < MAX_COLUMNS:
            self.unread |= dict.fromkeys(_unread_keys(record, keys.values()))

    def _document(self, lines: Iterator[str]) -> Iterator[tuple[int, Object]]:
        """The entries of a JSON document, or of several pages saved one after another."""
        text = self._text(lines)
        try:
            lists = (value if isinstance(value, list) else [value] for value in json_values(text))
            entries = (entry for records in lists for r in records for entry in self._entries(r))
            yield from enumerate(entries, start=1)
        except json.JSONDecodeError as error:
            cause = f"is not valid JSON: {error.msg.removesuffix(' at')}."
            raise InputError(cause, place=f"{self.path}, line {error.lineno}") from None
        except (ValueError, RecursionError, MemoryError) as error:
            raise InputError(why_unreadable(error), place=str(self.path)) from None

    def _text(self, lines: Iterator[str]) -> str:
        pieces, length = [], 0
        while some := list(islice(lines, 1000)):
            pieces.append("\n".join("" if _is_empty(line) else line for line in some))
            if (length := length + len(pieces[-1])) > MAX_DOCUMENT_BYTES:
                cause = f"is one JSON document of over {MAX_DOCUMENT_BYTES // MIB} MiB."
                raise InputError(f"{cause} Save an object on each line.", place=str(self.path))
        return "\n".join(pieces).replace("\N{NO-BREAK SPACE}", " ")

    def _lines(self, lines: Iterator[str]) -> Iterator[tuple[int, Object]]:
        filled = 0
        for number, line in enumerate(lines, start=1):
            if line[:1] != "{" and _is_empty(line):
                check_gap(self.path, filled, number)
                continue
            try:
                records = _objects_of(line)
            except (ValueError, RecursionError):
                # A log that is still being written ends in the middle of a line.
                is_last = all(map(_is_empty, islice(lines, LINES_BEFORE_HEADER)))
                is_open = filled and not line.rstrip().endswith("}")
                if is_open and is_last and next(lines, None) is None:
                    self.skipped["cut short"] += 1
                    return
                cause = "is not a JSON object. A trace in JSON has one whole request on each line."
                raise InputError(cause, place=self.place(number)) from None
            filled = number
            for record in records:
                if "data" in record or "results" in record:
                    yield from ((number, entry) for entry in self._entries(record))
                else:
                    yield number, record

    def _entries(self, record: object, depth: int = 3) -> Iterator[Object]:
        """A page lists its rows in `data`, and a period its totals in `results`."""
        if not isinstance(record, dict):
            yield {}
            return
        key = next((key for key in _LISTS if isinstance(record.get(key), list)), None)
        around = {name: value for name, value in record.items() if name != key}
        # An object with a time and an input is a request, whatever lists it holds.
        if not (key and depth) or _keys(tuple(_flat(around))).keys() >= {"time", "input"}:
            yield record
            return
        is_page = self._count_page(_flat(around))
        period = {} if is_page or key == "data" else around
        # A period with no results shows that the export covers it.
        for row in record[key] or ([{}] if period else []):
            yield from self._entries(period | row if isinstance(row, dict) else row, depth - 1)

    def _count_page(self, marks: Object) -> bool:
        if not marks.keys() & {"has_more", "next_page", "total_pages"}:
            return False
        self._pages += 1
        self._has_last_page |= not marks.get("has_more", marks.get("next_page"))
        if isinstance(total := marks.get("total_pages"), int):
            self._all_pages = max(self._all_pages, total)
        return True


def _column(field: str, values: Series) -> Series:
    """Numbers if the field takes them and every value is one, or else text."""
    if field in NUMERIC and set(map(type, values.to_numpy())) <= {int, float, type(None)}:
        with suppress(OverflowError):
            return values.astype(float)
    return as_text(values)


def _objects_of(line: str) -> list[Object]:
    """An API's answer has no line break at its end, so pages that were joined share a line."""
    try:
        values = [from_json(line)]  # Three times as fast as `json`, for the usual single object.
    except ValueError:
        values = list(json_values(line))
    for value in values:
        if not isinstance(value, dict):
            raise ValueError
    return values


def _nested(record: Object) -> list[Object]:
    """The object and those within it, the outer ones first."""
    objects = level = [record]
    for _ in range(_DEPTH):
        if not (level := [v for outer in level for v in outer.values() if isinstance(v, dict)]):
            break
        objects = objects + level
    return objects


def _flat(record: Object) -> Object:
    """The keys of all levels, such as those of OpenAI's `usage`. An outer key hides an inner."""
    flat: Object = {}
    for each in (objects := _nested(record)):
        flat |= each
    for each in reversed(objects[:-1]):
        flat |= each
    return flat


@lru_cache(maxsize=256)
def _keys(shape: tuple[str, ...]) -> dict[str, str]:
    """Which of an object's keys holds each field."""
    found = dict(zip(named(list(shape)), shape, strict=True))
    return {field: found[field] for field in FIELDS if field in found}


def _unread_keys(record: Object, used: Collection[str]) -> Iterator[str]:
    """The keys that are not read. An object of which nothing is read is named once, as a whole."""
    objects = _nested(record)
    holders = {key: next(o for o in objects if key in o) for key in used}
    read = set(map(id, holders.values()))

    def within(outer: Object, depth: int) -> Iterator[str]:
        for key, value in outer.items():
            if depth and isinstance(value, dict) and not read.isdisjoint(map(id, _nested(value))):
                yield from within(value, depth - 1)
            elif key not in holders:
                yield key

    return within(record, _DEPTH)
