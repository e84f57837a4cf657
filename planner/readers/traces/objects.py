"""A log in JSON: an object on each line, a list of them, or the pages of an API."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from pydantic_core import from_json

from planner.readers.delimited import LINES_BEFORE_HEADER, check_gap
from planner.readers.traces.keyed import Keyed, flat, keys_of
from planner.readers.traces.unpacking import ENVELOPES, Object, spans_in
from planner.spec.errors import InputError
from planner.spec.notes import warning
from planner.spec.syntax import json_values, why_unreadable
from planner.spec.units import MIB

MAX_DOCUMENT_BYTES = 128 * MIB

_LISTS = ("data", "results")
_NESTING = ENVELOPES | set(_LISTS)


def first_line(text: str) -> str:
    """The first line that is neither empty nor a comment."""
    head = text.split("\n", LINES_BEFORE_HEADER)[:LINES_BEFORE_HEADER]
    return next((line.strip() for line in head if not _is_empty(line)), "")


def _is_empty(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith(("#", "//", "```"))


class Objects(Keyed):
    mark = "."

    def __init__(self, path: Path, blocks: Iterator[str], *, is_document: bool) -> None:
        lines = chain.from_iterable(block[:-1].split("\n") for block in blocks)
        super().__init__(path, self._document(lines) if is_document else self._lines(lines))
        self.row = "entry" if is_document else "line"
        self._pages, self._all_pages, self._has_last_page = 0, 0, False

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if self._pages < self._all_pages or (self._pages and not self._has_last_page):
            pages = "one page" if self._pages == 1 else f"{self._pages:,} pages"
            of = f"{self._all_pages:,}" if self._pages < self._all_pages else "a longer answer"
            yield warning(f"The file is only {pages} of {of}. Append the other pages to it.")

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
                if not _NESTING.isdisjoint(record):
                    yield from ((number, entry) for entry in self._entries(record))
                else:
                    yield number, record

    def _entries(self, record: object, depth: int = 3) -> Iterator[Object]:
        """A page lists its rows in `data`, and a period its totals in `results`."""
        if not isinstance(record, dict):
            yield {}
            return
        if (spans := list(spans_in(record))) and _holds_only_spans(record):
            yield from spans
            return
        key = next((key for key in _LISTS if isinstance(record.get(key), list)), None)
        around = {name: value for name, value in record.items() if name != key}
        # An object with a time and an input is a request, whatever lists it holds.
        if not (key and depth) or keys_of(tuple(flat(around))).keys() >= {"time", "input"}:
            yield record
            return
        is_page = self._count_page(flat(around))
        period = {} if is_page or key == "data" else around
        # A period with no results shows that the export covers it.
        for row in record[key] or ([{}] if period else []):
            yield from self._entries(period | row if isinstance(row, dict) else row, depth - 1)

    def _count_page(self, marks: Object) -> bool:
        if "totalPages" in marks:
            marks = {"total_pages": marks["totalPages"]}
        if marks.get("meta") == {}:  # The last of Langfuse's pages has no cursor.
            marks = {"cursor": None}
        if not marks.keys() & {"has_more", "next_page", "total_pages", "cursor"}:
            return False
        self._pages += 1
        goes_on = marks.get("has_more", marks.get("next_page") or marks.get("cursor"))
        self._has_last_page |= not goes_on
        if isinstance(total := marks.get("total_pages"), int):
            self._all_pages = max(self._all_pages, total)
        return True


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


def _holds_only_spans(record: Object) -> bool:
    """False for a request that lists its own steps."""
    return "observations" in record or "input" not in keys_of(tuple(flat(record)))
