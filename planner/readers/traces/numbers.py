"""The numbers in a log's cells."""

import math

import numpy as np

from planner.physics.arrays import FloatArray
from planner.readers.delimited import decimal_mark, mark_beside, number_in
from planner.readers.traces.batch import Batch, Records
from planner.readers.traces.suspicions import ADD_COUNT
from planner.spec.errors import InputError
from planner.spec.units import MAX_TOKENS

MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n"}

_MAX_TOTAL = 10**14


class Numbers:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._mark = None if records.delimiter else "."
        self.over_a_request: InputError | None = None
        """Of the first count that only a total could have."""

    def settle_mark(self, batch: Batch, counts: tuple[str, ...], others: tuple[str, ...]) -> None:
        """The first rows that show a decimal mark settle it for the file."""
        if self._mark is None:
            whole = {cell for field in counts for cell in batch.cells.get(field, ())}
            cells = whole.union(*map(batch.column, others))
            marked = [cell for cell in cells if not cell.isdigit()]
            self._mark = (
                decimal_mark(marked, "")
                or mark_beside(whole)
                or decimal_mark(marked, self._records.delimiter or "")
            )

    def of(self, batch: Batch, field: str) -> FloatArray:
        """NaN where a cell is empty."""
        if field not in batch.cells:
            return np.full(len(batch), np.nan)
        cells = batch.cells[field]
        if self._mark == "." or "".join(cells).isdigit():
            try:
                return np.array([float(cell or "nan") for cell in cells])
            except ValueError:
                pass
        return np.array([self._number(batch, row, field) for row in range(len(batch))])

    def counts(self, batch: Batch, field: str) -> FloatArray:
        values = self.of(batch, field)
        with np.errstate(invalid="ignore"):
            wrong = (values < 0) | (values > _MAX_TOTAL) | (values > np.floor(values))
        for row in np.flatnonzero(wrong).tolist():
            raise self.error(batch, row, field, f"is not a whole number from 0 to {_MAX_TOTAL:,}.")
        for row in np.flatnonzero(values > MAX_TOKENS)[:1].tolist():
            cause = f"is over the {MAX_TOKENS:,} tokens that a request may have. {ADD_COUNT}"
            self.over_a_request = self.over_a_request or self.error(batch, row, field, cause)
        return values

    def error(self, batch: Batch, row: int, field: str, cause: str) -> InputError:
        cell = batch.column(field)[row]
        return InputError(f'"{cell[:60]}" {cause}', place=self._place(batch, row, field))

    def _number(self, batch: Batch, row: int, field: str) -> float:
        if (cell := batch.cells[field][row]).isdecimal():
            return float(cell)
        if cell.casefold() in MISSING:
            return math.nan
        if (number := number_in(cell, self._mark, self._place(batch, row, field))) is None:
            raise self.error(batch, row, field, "is not a number.")
        return number

    def _place(self, batch: Batch, row: int, field: str) -> str:
        records = self._records
        return f"{records.path}, {records.row} {batch.lines[row]}, {records.titles[field]}"
