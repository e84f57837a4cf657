"""When each of a log's rows starts, and when a row of totals ends."""

import re
from array import array
from typing import NamedTuple

import numpy as np

from planner.physics.arrays import FloatArray
from planner.readers.traces.batch import Batch, Records
from planner.readers.traces.columns import (
    EPOCH_SECONDS,
    is_unit,
    refuse_rounded,
    seconds_in_unit,
    squashed,
    unit_in,
)
from planner.readers.traces.dates import Dates
from planner.readers.traces.numbers import MISSING, Numbers
from planner.readers.traces.prefixes import MOONCAKE_BLOCK
from planner.spec.errors import InputError
from planner.spec.units import MILLISECOND

_NUMERIC = re.compile(r"[+-]?\d*([.,'\u2019\s]\d{3})*([.,]\d*)?(e[+-]?\d+)?", re.I)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\b", re.I)
_FEWEST_TO_JUDGE, _TRICKLE_SECONDS = 200, 5


class Clock(NamedTuple):
    """In seconds."""

    starts: FloatArray
    ends: FloatArray | None
    offset: float | None
    """What makes a time count from a midnight, if that is known."""
    doubt: str | None = None


class Times:
    def __init__(self, records: Records, numbers: Numbers) -> None:
        self._records, self._numbers = records, numbers
        self._values, self._dates = array("d"), Dates(str(records.path), records.row)
        self.fields: tuple[str, ...] = ()
        """Those that are read. The first row settles it."""
        self.is_dated = self.uses_date = False

    def timed(self, batch: Batch) -> Batch:
        return batch.where([t[:1].isdigit() or self._is_time(t) for t in batch.column("time")])

    def _is_time(self, cell: str) -> bool:
        titles = self._records.titles
        if is_unit(cell) and not self.fields:
            # A row of units under the header.
            if not unit_in(titles["time"]):
                titles["time"] += f" ({cell.casefold()})"
        elif cell.casefold() in MISSING or _TOTAL.match(cell):
            self._records.skipped["with no time"] += 1
        else:
            return True
        return False

    def add(self, batch: Batch, *, with_ends: bool) -> None:
        """A start and its end follow each other, so that they share a unit or a date's order."""
        if not self.fields:
            start, end = (batch.column(field)[0] for field in ("time", "end"))
            self.is_dated = not _NUMERIC.fullmatch(start)
            has_end = with_ends and end and self.is_dated != bool(_NUMERIC.fullmatch(end))
            self.fields = ("time", "end") if has_end else ("time",)
        if self.is_dated:
            self._add_dates(batch)
            return
        values = [self._numbers.of(batch, field) for field in self.fields]
        for field, column in zip(self.fields, values, strict=True):
            np.copyto(column, values[0], where=np.isnan(column))
            for row in np.flatnonzero(~(abs(column) < 1e20)).tolist():
                raise self._numbers.error(batch, row, field, "is not a time.")
        self._values.frombytes(np.column_stack(values).tobytes())

    def _add_dates(self, batch: Batch) -> None:
        cells, lines = batch.column("time"), batch.lines
        if "end" in self.fields:
            rows = zip(cells, batch.column("end"), strict=True)
            cells = [cell for start, end in rows for cell in (start, end or start)]
            lines = np.repeat(lines, 2).tolist()
        if "date" in batch.cells and any(":" in cell[:3] for cell in cells):
            self.uses_date = True
            days = (day for day in batch.cells["date"] for _ in self.fields)
            rows = zip(days, cells, strict=True)
            cells = [f"{day} {cell}" if day and ":" in cell[:3] else cell for day, cell in rows]
        self._dates.add(cells, lines)

    def clock(self, block: int | None) -> Clock:
        """Once, as it hands over its memory. `block` is the tokens of each of the `hash_ids`."""
        offset: float | None
        if self.is_dated:
            times, offset, doubt = self._dates.seconds(), self._dates.offset, None
        else:
            times, offset, doubt = self._seconds(block)
        del self._dates, self._values
        if "end" in self.fields:
            return Clock(times[::2], times[1::2], offset, doubt)
        return Clock(times, None, offset, doubt)

    def _seconds(self, block: int | None) -> tuple[FloatArray, float | None, str | None]:
        records, times = self._records, np.asarray(self._values)
        title, place = records.titles["time"], str(records.path)
        name, input = squashed(title), squashed(records.titles["input"])
        usual: float | None = 1.0
        if (name, input) == ("timestamp", "inputlength"):
            # Mooncake's names. Others have borrowed them for seconds, with other blocks or none.
            usual = MILLISECOND if block == MOONCAKE_BLOCK else 1.0 if records.delimiter else None
        refuse_rounded(times, title, place)
        times *= (unit := seconds_in_unit(times, title, place, usual=usual))
        # BurstGPT counts from a midnight.
        if input == "requesttokens" or times.min() >= EPOCH_SECONDS[0]:
            return times, 0.0, None
        if unit != 1 or unit_in(title):
            return times, None, None
        if _may_be_milliseconds(times):
            cause = (
                f'"{title}" has whole numbers, {np.ptp(times) / (len(times) - 1):,.0f} apart, '
                f'which may be seconds or milliseconds. Call it "{name}_s" or "{name}_ms".'
            )
            raise InputError(cause, place=place)
        return times, None, f'"{title}" was read as seconds. If it is not, call it "{name}_ms".'


def _may_be_milliseconds(times: FloatArray) -> bool:
    """Read as seconds, a busy service's milliseconds would be a trickle. Totals keep to minutes."""
    if len(times) < _FEWEST_TO_JUDGE or np.ptp(times) < _TRICKLE_SECONDS * len(times):
        return False
    return not (times % 1).any() and bool((np.diff(times) % 60).any())
