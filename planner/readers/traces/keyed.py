"""Rows that are objects, and which of their keys hold each field."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from planner.readers.delimited import MAX_COLUMNS, Table, as_text
from planner.readers.traces.columns import (
    FIELDS,
    HINT,
    NEEDED,
    NUMERIC,
    named,
    product_of,
    squashed,
)
from planner.readers.traces.dialects import SPANS, Dialect
from planner.readers.traces.records import MISSING, Records
from planner.readers.traces.unpacking import Object, packed_in, unpacked
from planner.spec.errors import InputError, listed

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_BATCH = 20_000
_MOST_SHAPES = 2000
_DEPTH = 3
_SPAN_IDS = frozenset({"span_id", "spanId", "spanID", "SpanId"})
"""A span with one may have an attribute "input" that is no length."""


class Keyed(Records):
    """Rows that are objects. They are read one by one, because their keys nest and differ."""

    def __init__(self, path: Path, records: Iterator[tuple[int, Object]]) -> None:
        super().__init__(path)
        self._rows = self._values(records)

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

    def _values(self, records: Iterator[tuple[int, Object]]) -> Iterator[tuple[Any, ...]]:
        """Each object's number, and then its values in the order of `titles`."""
        keys_of_shape: dict[tuple[str, ...], list[str | None]] = {}
        records = chain(self._find_product(records), records)
        if self.product and self.product.packed:
            records = self._unpacked(records, self.product)
        for number, record in records:
            values: dict[Any, Any] = flat(record) if dict in map(type, record.values()) else record
            if self.product:
                # A null leaves its field to the next key in preference.
                values = {key: value for key, value in values.items() if value is not None}
            if (keys := keys_of_shape.get(shape := tuple(values))) is None:
                if len(keys_of_shape) == _MOST_SHAPES:
                    keys_of_shape.clear()
                self._add_titles(number, record, found := keys_of(shape, self.product))
                keys = keys_of_shape[shape] = list(map(found.get, self.titles))
            yield number, *map(values.get, keys)

    def _find_product(self, records: Iterator[tuple[int, Object]]) -> list[tuple[int, Object]]:
        """Read up to the first row that shows whose log it is, and return those rows."""
        head = []
        for number, record in () if self.product else islice(records, _BATCH):
            head.append((number, record))
            shape = tuple(flat(record))
            self.product = _product(shape) or _product(_attributes(record))
            if self.product or ("input" in keys_of(shape) and _SPAN_IDS.isdisjoint(shape)):
                break
        self.check_product()
        return head

    def _unpacked(
        self, records: Iterator[tuple[int, Object]], product: Dialect
    ) -> Iterator[tuple[int, Object]]:
        for number, record in records:
            try:
                yield number, unpacked(record, product)
            except InputError as error:
                raise InputError(error.cause, place=self.place(number)) from None

    def _add_titles(self, number: int, record: Object, keys: dict[str, str]) -> None:
        for field, key in keys.items():
            if self.titles.setdefault(field, key) != key and field == "time":
                cause = f'has its time in "{key}", and earlier lines in "{self.titles[field]}".'
                raise InputError(cause, place=self.place(number))
        if len(self.unread) < MAX_COLUMNS:
            self.unread |= dict.fromkeys(_unread_keys(record, keys.values()))


class PackedTable(Keyed):
    """A CSV of spans or observations, whose cells may hold objects."""

    def __init__(self, path: Path, table: Table) -> None:
        super().__init__(path, self._objects(table))
        self.delimiter, self.product = table.delimiter, _table_product(table.titles)

    @staticmethod
    def find(path: Path, head: str, blocks: Iterator[str]) -> PackedTable | None:
        """None unless the first block, `head`, has the header of such a table."""
        try:
            Table(path, iter([head]), ["0"], _numbered)
        except InputError:
            return None
        return PackedTable(path, Table(path, chain([head], blocks), ["0"], _numbered))

    def _objects(self, table: Table) -> Iterator[tuple[int, Object]]:
        for frame in table.frames(table.names):
            for line, cells in zip(frame.index.tolist(), frame.to_numpy().tolist(), strict=True):
                # Langfuse has written strings as JSON, and so in two pairs of quotes.
                row = zip(table.titles, (cell.strip('"') for cell in cells), strict=True)
                yield line, {title: cell for title, cell in row if cell.casefold() not in MISSING}


def _table_product(titles: list[str]) -> Dialect | None:
    plain = " ".join(map(squashed, titles))
    has_spans = "spanid" in plain and re.search(r"\b(span)?attributes\b", plain)
    return product_of(titles) or (SPANS if has_spans else None)


def _numbered(titles: list[str]) -> list[str]:
    """A name for each column, if the titles are a `PackedTable`'s."""
    if not (product := _table_product(titles)):
        return []
    is_header = "time" in named(titles, product) or any(packed_in(t, product) for t in titles)
    is_packed = product.refusal or (product.packed and is_header)
    return list(map(str, range(len(titles)))) if is_packed else []


def _column(field: str, values: Series) -> Series:
    """Numbers if the field takes them and every value is one, or else text."""
    if field in NUMERIC and set(map(type, values.to_numpy())) <= {int, float, type(None)}:
        with suppress(OverflowError):
            return values.astype(float)
    return as_text(values)


def _nested(record: Object) -> list[Object]:
    """The object and those within it, the outer ones first."""
    objects = level = [record]
    for _ in range(_DEPTH):
        if not (level := [v for outer in level for v in outer.values() if isinstance(v, dict)]):
            break
        objects = objects + level
    return objects


def flat(record: Object) -> Object:
    """The keys of all levels, such as those of OpenAI's `usage`. An outer key hides an inner."""
    flat: Object = {}
    for each in (objects := _nested(record)):
        flat |= each
    for each in reversed(objects[:-1]):
        flat |= each
    return flat


@lru_cache(maxsize=256)
def keys_of(shape: tuple[str, ...], product: Dialect | None = None) -> dict[str, str]:
    """Which of an object's keys holds each field."""
    names = named(list(shape), product)
    # Of two spellings, the outer one comes first.
    return {field: shape[names.index(field)] for field in FIELDS if field in names}


_product = lru_cache(maxsize=256)(product_of)


def _attributes(record: Object) -> tuple[str, ...]:
    """The keys that the object has if it is a span."""
    with suppress(InputError):
        return tuple(unpacked(record, SPANS))
    return ()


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
