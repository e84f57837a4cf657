"""A log's rows in batches, whether it is delimited text or JSON, and the numbers in their cells.

A batch is a DataFrame indexed by line number, with a column for each field that the log has.
A column is either numbers, with NaN for an empty cell, or stripped text, with "".
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from planner.physics.arrays import FloatArray
from planner.readers.decimals import decimal_mark, mark_of_counts, to_numbers
from planner.readers.delimited import Table, as_text, matching
from planner.readers.traces.columns import COUNTS, FIELDS, HINT, NEEDED, NUMERIC, named, product_of
from planner.readers.traces.dialects import Dialect
from planner.spec.errors import InputError, listed
from planner.spec.notes import warning

if TYPE_CHECKING:
    from pandas import DataFrame

MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n"}


class Records(ABC):
    """In JSON, `titles` and `unread` grow as the rows are read."""

    delimiter: str | None = None
    """None for JSON."""
    mark: str | None = None
    """The decimal mark, once it is known."""
    row = "line"
    """What a batch's index counts."""
    product: Dialect | None = None
    """Whose export it is. In JSON, it is known once a row has been read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.titles: dict[str, str] = {}
        """The file's name for each field."""
        self.unread: dict[str, None] = {}
        """Its other columns, in order."""
        self.skipped = Counter[str]()

    @abstractmethod
    def batches(self) -> Iterator[DataFrame]: ...

    def find_titles(self) -> None:  # noqa: B027 - a header has given them already
        """Read enough rows to fill in `titles`."""

    def notes(self) -> Iterator[str]:
        parts = {"cache_read": "cached", "reasoning": "reasoning"}
        lacking = [word for field, word in parts.items() if field not in self.titles]
        if self.product and self.product.if_parts_lack and lacking:
            yield warning(
                f"{self.product.name} leave {listed(lacking)} tokens out of their lengths, and the "
                "log has no column for them. If there were any, its lengths are too short. "
                f"{self.product.if_parts_lack}"
            )

    def check_product(self) -> None:
        if self.product and self.product.refusal:
            cause = f"has {self.product.name}. {self.product.refusal}"
            raise InputError(cause, place=str(self.path))

    def place(self, line: int, field: str | None = None) -> str:
        row = f"{self.path}, {self.row} {line}"
        return f"{row}, {self.titles[field]}" if field else row

    def error(self, batch: DataFrame, row: int, field: str, cause: str) -> InputError:
        """An error that quotes one cell. `row` is its position in the batch."""
        cell = as_text(batch[field][row : row + 1]).item().removesuffix(".0")
        return InputError(f'"{cell[:60]}" {cause}', place=self.place(batch.index[row], field))

    def settle_mark(self, batch: DataFrame, *, with_times: bool) -> None:
        """The first batch that shows a decimal mark settles it for the file."""
        if self.mark is None:
            # A column that pandas has already converted holds whole numbers only.
            text = batch.select_dtypes(exclude=float)
            counts = set[str]().union(*(text.get(field, ()) for field in COUNTS))
            cells = counts.union(text.get("time", ())) if with_times else counts
            marked = [cell for cell in cells if not cell.isdigit()]
            self.mark = (
                decimal_mark(marked, "")
                or mark_of_counts(counts)
                or decimal_mark(marked, self.delimiter or "")
            )

    def numbers(self, batch: DataFrame, field: str) -> FloatArray:
        """NaN where a cell is empty, or the log has no such column."""
        if field not in batch:
            return np.full(len(batch), np.nan)
        numbers = to_numbers(batch[field], self.mark, lambda line: self.place(line, field))
        if len(unread := np.flatnonzero(np.isnan(numbers))):
            cells = as_text(batch[field].iloc[unread])
            for row in unread[matching(cells, lambda cell: cell.casefold() not in MISSING)]:
                raise self.error(batch, row, field, "is not a number.")
        return numbers


class Delimited(Records):
    def __init__(self, path: Path, blocks: Iterator[str]) -> None:
        super().__init__(path)
        try:
            self._table = table = Table(path, blocks, NEEDED, lambda t: named(t, product_of(t)))
        except InputError as error:
            raise InputError(f"{error.cause} {HINT}", place=error.place) from None
        self.product = product_of(table.titles)
        titles = dict(zip(table.names, table.titles, strict=True))
        self.titles = {field: titles[field] for field in FIELDS if field in titles}
        self.delimiter, self.unread = table.delimiter, dict.fromkeys(table.unread(FIELDS))

    def batches(self) -> Iterator[DataFrame]:
        for batch in self._table.frames(FIELDS, NUMERIC):
            yield batch
            self._table.mark = self.mark
