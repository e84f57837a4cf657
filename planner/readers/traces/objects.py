"""A log in JSON: an object on each line, a list of them, or the pages of an API."""

import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from planner.readers.delimited import (
    LINES_BEFORE_HEADER,
    MAX_COLUMNS,
    MAX_EMPTY_LINES,
    too_many_empty,
)
from planner.readers.traces.batch import Batch, Records
from planner.readers.traces.columns import FIELDS, HINT, NEEDED, named
from planner.spec.errors import WARNING, InputError, listed
from planner.spec.syntax import why_unreadable
from planner.spec.units import MIB

MAX_DOCUMENT_BYTES = 128 * MIB
_MOST_SHAPES = 2000
"""Sets of keys that are remembered."""

Object = dict[str, Any]
Keys = tuple[str | None, ...]
"""The key of each of `FIELDS`."""

_DECODER = json.JSONDecoder()
_FILLED = re.compile(r"[^\s\ufeff]")
_LISTS = ("data", "results")
_DEPTH = 3
_TIME_AND_INPUT = itemgetter(FIELDS.index("time"), FIELDS.index("input"))


def is_empty(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith(("#", "//", "```"))


class Objects(Records):
    def __init__(self, path: Path, lines: Iterator[str], *, is_document: bool) -> None:
        super().__init__(path)
        self._rows = self._document(lines) if is_document else self._lines(lines)
        self.row = "entry" if is_document else "line"
        self._shapes: dict[tuple[str, ...], Keys] = {}
        self._pages, self._all_pages, self._has_last_page = 0, 0, False

    def batches(self, size: int) -> Iterator[Batch]:
        while rows := [self._values(*row) for row in islice(self._rows, size)]:
            lines, *columns = zip(*rows, strict=True)
            cells = {
                field: ["" if value is None else str(value).strip() for value in column]
                for field, column in zip(FIELDS, columns, strict=True)
                if field in self.titles
            }
            yield Batch(lines, dict(cells))
        if missing := [f'"{field}"' for field in NEEDED if field not in self.titles]:
            raise InputError(f"has no key for {listed(missing)}. {HINT}", place=str(self.path))

    def notes(self) -> Iterator[str]:
        if self._pages < self._all_pages or (self._pages and not self._has_last_page):
            pages = "one page" if self._pages == 1 else f"{self._pages:,} pages"
            of = f"{self._all_pages:,}" if self._pages < self._all_pages else "a longer answer"
            yield f"{WARNING}The file is only {pages} of {of}. Append the other pages to it."

    def _values(self, number: int, record: Object) -> tuple[Any, ...]:
        values: dict[Any, Any] = _flat(record)
        if (keys := self._shapes.get(shape := tuple(values))) is None:
            if len(self._shapes) == _MOST_SHAPES:
                self._shapes.clear()
            keys = self._shapes[shape] = _keys(shape)
            self._name(number, record, keys)
        return number, *map(values.get, keys)

    def _name(self, number: int, record: Object, keys: Keys) -> None:
        for field, key in zip(FIELDS, keys, strict=True):
            if key and self.titles.setdefault(field, key) != key and field == "time":
                cause = f'has its time in "{key}", and earlier lines in "{self.titles[field]}".'
                raise InputError(cause, place=f"{self.path}, {self.row} {number}")
        if len(self.unread) < MAX_COLUMNS:
            self.unread |= dict.fromkeys(_others(record, keys))

    def _document(self, lines: Iterator[str]) -> Iterator[tuple[int, Object]]:
        """Pages that were saved one after another are several documents."""
        text, end, number = self._text(lines), 0, 0
        while start := _FILLED.search(text, end):
            try:
                content, end = _DECODER.raw_decode(text, start.start())
            except json.JSONDecodeError as error:
                cause = f"is not valid JSON: {error.msg.removesuffix(' at')}."
                raise InputError(cause, place=f"{self.path}, line {error.lineno}") from None
            except (ValueError, RecursionError, MemoryError) as error:
                raise InputError(why_unreadable(error), place=str(self.path)) from None
            for record in content if isinstance(content, list) else [content]:
                for entry in self._entries(record):
                    yield (number := number + 1), entry

    def _text(self, lines: Iterator[str]) -> str:
        pieces, length = [], 0
        while some := list(islice(lines, 1000)):
            pieces.append("\n".join("" if is_empty(line) else line for line in some))
            if (length := length + len(pieces[-1])) > MAX_DOCUMENT_BYTES:
                cause = f"is one JSON document of over {MAX_DOCUMENT_BYTES // MIB} MiB."
                raise InputError(f"{cause} Save an object on each line.", place=str(self.path))
        return "\n".join(pieces).replace("\N{NO-BREAK SPACE}", " ")

    def _lines(self, lines: Iterator[str]) -> Iterator[tuple[int, Object]]:
        filled = 0
        for number, line in enumerate(lines, start=1):
            if line[:1] != "{" and is_empty(line):
                if number - filled > MAX_EMPTY_LINES:
                    raise too_many_empty(f"{self.path}, line {filled + 1}")
                continue
            try:
                records = _objects_of(line)
            except (ValueError, RecursionError):
                # A log that is still being written ends in the middle of a line.
                is_last = all(map(is_empty, islice(lines, LINES_BEFORE_HEADER)))
                is_open = filled and not line.rstrip().endswith("}")
                if is_open and is_last and next(lines, None) is None:
                    self.skipped["cut short"] += 1
                    return
                cause = "is not a JSON object. A trace in JSON has one whole request on each line."
                raise InputError(cause, place=f"{self.path}, line {number}") from None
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
        # A request's own list is only a part of it. A page may sum its rows, but has no time.
        if not (key and depth) or all(_TIME_AND_INPUT(_keys(tuple(_flat(around))))):
            yield record
            return
        is_page = self._count_page(_flat(around))
        period = {} if is_page or key == "data" else around
        # A period with no results shows that the export covers it.
        for row in record[key] or [{}] * bool(period):
            yield from self._entries(period | row if isinstance(row, dict) else row, depth - 1)

    def _count_page(self, marks: Object) -> bool:
        if not marks.keys() & {"has_more", "next_page", "total_pages"}:
            return False
        self._pages += 1
        self._has_last_page |= not marks.get("has_more", marks.get("next_page"))
        if isinstance(total := marks.get("total_pages"), int):
            self._all_pages = max(self._all_pages, total)
        return True


def _objects_of(line: str) -> list[Object]:
    """An API's answer has no line break at its end, so pages that were joined share a line."""
    records: list[Object] = []
    line, end = line.rstrip(), 0
    while end < len(line) and (start := _FILLED.search(line, end)):
        record, end = _DECODER.raw_decode(line, start.start())
        if not isinstance(record, dict):
            raise ValueError
        records.append(record)
    return records


def _nested(record: Object) -> list[Object]:
    """It and the objects within it, the outer ones first."""
    objects = level = [record]
    for _ in range(_DEPTH):
        if not (level := [v for outer in level for v in outer.values() if isinstance(v, dict)]):
            break
        objects = objects + level
    return objects


def _flat(record: Object) -> Object:
    """OpenAI's replies keep their counts in `usage`. An outer key is first, and hides an inner."""
    if dict not in map(type, record.values()):
        return record
    flat: Object = {}
    for each in (objects := _nested(record)):
        flat |= each
    for each in reversed(objects[:-1]):
        flat |= each
    return flat


@lru_cache(maxsize=256)
def _keys(shape: tuple[str, ...]) -> Keys:
    return tuple(map(dict(zip(named(list(shape)), shape, strict=True)).get, FIELDS))


def _others(record: Object, used: Collection[str | None]) -> Iterator[str]:
    """The keys that are not read. An object of which nothing is read has one name."""
    objects = _nested(record)
    holders = {key: next(o for o in objects if key in o) for key in used if key}
    read = set(map(id, holders.values()))

    def within(outer: Object, depth: int) -> Iterator[str]:
        for key, value in outer.items():
            if depth and isinstance(value, dict) and not read.isdisjoint(map(id, _nested(value))):
                yield from within(value, depth - 1)
            elif key not in holders:
                yield key

    return within(record, _DEPTH)
