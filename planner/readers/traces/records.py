"""A log's rows, whether it is delimited text or JSON."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from planner.readers.delimited import LINES_BEFORE_HEADER, Table
from planner.readers.traces.batch import Batch, Records
from planner.readers.traces.columns import FIELDS, HINT, NEEDED, named
from planner.readers.traces.objects import Objects, is_empty
from planner.spec.errors import InputError


def records_in(path: Path, lines: Iterator[str]) -> Records:
    head = list(islice(lines, LINES_BEFORE_HEADER))
    first = next((line.strip() for line in head if not is_empty(line)), "")
    if first.startswith("{") or first.replace(" ", "")[:2] in ("[", "[{"):
        is_document = first.startswith("[") or first.endswith(("{", "[", ","))
        return Objects(path, chain(head, lines), is_document=is_document)
    return _Delimited(path, chain(head, lines))


class _Delimited(Records):
    def __init__(self, path: Path, lines: Iterable[str]) -> None:
        super().__init__(path)
        try:
            self._table = table = Table(path, lines, NEEDED, named)
        except InputError as error:
            raise InputError(f"{error.cause} {HINT}", place=error.place) from None
        titles = dict(zip(table.names, table.titles, strict=True))
        self.titles = {field: titles[field] for field in FIELDS if field in titles}
        self.delimiter, self.unread = table.delimiter, dict.fromkeys(table.unread(FIELDS))

    def batches(self, size: int) -> Iterator[Batch]:
        fields = list(self.titles)
        rows = self._table.cells(fields)
        while batch := list(islice(rows, size)):
            *columns, lines = zip(*batch, strict=True)
            stripped = (list(map(str.strip, column)) for column in columns)
            yield Batch(lines, dict(zip(fields, stripped, strict=True)))
