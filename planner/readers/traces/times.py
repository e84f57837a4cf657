"""When each of a log's rows starts, and when a row of totals ends."""

import re
from array import array
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

import numpy as np
import pandas as pd

from planner.physics.arrays import FloatArray
from planner.readers.delimited import as_text
from planner.readers.traces.columns import (
    EPOCH_SECONDS,
    is_unit,
    refuse_rounded,
    seconds_in_unit,
    squashed,
    unit_in,
)
from planner.readers.traces.dates import Dates
from planner.readers.traces.prefixes import MOONCAKE_BLOCK
from planner.readers.traces.records import MISSING, Records
from planner.spec.errors import InputError
from planner.spec.units import MILLISECOND

_NUMERIC = re.compile(r"[+-]?\d*([.,'\u2019\s]\d{3})*([.,]\d*)?(e[+-]?\d+)?", re.I)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\b", re.I)
_FEWEST_TO_JUDGE, _TRICKLE_SECONDS = 200, 5
# The start of 2001. A date that lacks its year is read as one of 2000.
_FIRST_REAL_DATE = 978_307_200


class Clock(NamedTuple):
    """The times of all rows, in seconds."""

    starts: FloatArray
    ends: FloatArray | None
    offset: float | None
    """Added to a time, it gives seconds from a local midnight. None if that is not known."""
    doubt: str | None = None
    """A note, if the unit was guessed."""
    has_zone: bool = False
    """Whether the times are instants, and not readings of some local clock."""

    def date_of(self, time: float) -> datetime | None:
        """On the log's clock. None for times that count from no real date."""
        if self.offset is None or not _FIRST_REAL_DATE <= time <= EPOCH_SECONDS[1]:
            return None
        date = datetime.fromtimestamp(time, timezone(timedelta(seconds=self.offset)))
        return date if self.has_zone else date.replace(tzinfo=None)


class Times:
    """Collects a log's time columns, as numbers or as dates. The first row settles which."""

    def __init__(self, records: Records) -> None:
        self._records, self._values, self._dates = records, array("d"), Dates(records)
        self.fields: tuple[str, ...] = ()
        self.is_dated = self.uses_date = False

    def timed(self, batch: pd.DataFrame) -> pd.DataFrame:
        """The rows that have a time. Others, such as a row of units or of totals, are skipped."""
        cells = batch["time"] if "time" in batch else pd.Series(np.nan, batch.index)
        if cells.dtype.kind in "fiu":
            self._records.skipped["with no time"] += int(cells.isna().sum())
            return batch[cells.notna().to_numpy()]
        is_time = np.strings.isdigit(cells.to_numpy().astype("U1"))
        is_time[~is_time] = [self._is_time(cell) for cell in cells[~is_time]]
        return batch[is_time]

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

    def add(self, batch: pd.DataFrame, *, with_ends: bool) -> None:
        """Starts and ends are interleaved, so that they share a unit or a day and month order."""
        if not self.fields:
            first = batch[:1].reindex(columns=["time", "end"])
            start, end = (as_text(first[field]).item() for field in first)
            self.is_dated = not _NUMERIC.fullmatch(start)
            has_end = with_ends and end and self.is_dated != bool(_NUMERIC.fullmatch(end))
            self.fields = ("time", "end") if has_end else ("time",)
        if self.is_dated:
            self._add_dates(batch)
            return
        values = [self._records.numbers(batch, field) for field in self.fields]
        for field, column in zip(self.fields, values, strict=True):
            np.copyto(column, values[0], where=np.isnan(column))
            for row in np.flatnonzero(~(abs(column) < 1e20)).tolist():
                raise self._records.error(batch, row, field, "is not a time.")
        self._values.frombytes(np.column_stack(values).tobytes())

    def _add_dates(self, batch: pd.DataFrame) -> None:
        cells = batch["time"] if batch["time"].dtype == object else as_text(batch["time"])
        if "end" in self.fields:
            ends = as_text(batch["end"])
            pairs = np.column_stack([cells, np.where(ends == "", cells, ends)])
            cells = pd.Series(pairs.ravel(), batch.index.repeat(2), object)
        if "date" in batch and (is_clock := cells.str.match(".{0,2}:").to_numpy(bool)).any():
            self.uses_date = True
            days = batch["date"].to_numpy().repeat(len(self.fields))
            cells = cells.mask(is_clock & (days != ""), days + " " + cells.to_numpy())
        self._dates.add(cells)

    def clock(self, block: int | None) -> Clock:
        """Call it once: it gives its arrays away. `block` is the tokens in a `hash_ids` block."""
        offset: float | None
        if self.is_dated:
            times, offset, doubt = self._dates.seconds(), self._dates.offset, None
        else:
            times, offset, doubt = self._seconds(block)
        has_zone = self._dates.has_zone or not self.is_dated
        del self._dates, self._values
        if "end" in self.fields:
            return Clock(times[::2], times[1::2], offset, doubt, has_zone)
        return Clock(times, None, offset, doubt, has_zone)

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
    """True for many whole numbers that lie far apart, and not at whole minutes as totals do."""
    if len(times) < _FEWEST_TO_JUDGE or np.ptp(times) < _TRICKLE_SECONDS * len(times):
        return False
    return not (times % 1).any() and bool((np.diff(times) % 60).any())
