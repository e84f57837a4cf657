"""Dates and clock times as seconds. pandas parses them; the order of day and month is ours."""

import re
import warnings
from array import array

import numpy as np
import pandas as pd

from planner.physics.arrays import FloatArray
from planner.readers.traces.records import Records
from planner.spec.errors import InputError
from planner.spec.units import DAY, HOUR

_MINUTES_AND_SECONDS = re.compile(
    r"""(?: T\d\d(?=\d)  # After an hour in 20240131T235900, or one that is no year and no zone's.
          | : (?<!\d{3}:) (?: (?<![+-]\d\d:) | (?<=-\d\d-\d\d-\d\d:) ) )
        ([0-5]\d) (?: :? ((?:[0-5]\d|60) (?:[.,:]\d+)?) )? (?![\d:])""",
    re.VERBOSE,
)
_NO_HOUR = re.compile(r"(^|\s)\d\d?:\d\d[.,]\d+$")
_NO_YEAR = re.compile(r"([a-z]+,? +)+\d\d? +\d+:00:00", re.IGNORECASE)
# pandas would take a lone number or "now" for a date too.
_LIKE_A_TIME = re.compile(r":00:00|\d.*\d{4}|\d{4}.*\d|\d[./-]\d+[./-]\d")
# It misreads the marks that logs put around a date or before its hour, and the sign in "GMT+1".
_MISREAD = re.compile(r"[\[\]@_]|(?<=/\d{4}):|(?<=^\d{4}-\d\d-\d\d)-|(GMT|UTC)(?=[+-]\d)")
_NAME_AFTER_OFFSET = re.compile(r"(?<=[+-]\d{4}) \(?[A-Z]{3,5}\)?$")
_EITHER_ORDER = re.compile(r"(?<![\d./-])(\d\d?)([./-])(\d\d?)\2\d\d(\d\d)?(?!\d)")
_ZONE_HOURS = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8}
_ZONE_HOURS |= {"PDT": -7, "CET": 1, "CEST": 2, "BST": 1, "JST": 9}
_ZONE = re.compile("|".join(_ZONE_HOURS))
_NO_DATE = re.compile(
    rf"\d+:00:00\s*([ap]\.?m\.?)?\s*(Z|UTC|GMT|{_ZONE.pattern})?([+-][\d:]+)?", re.IGNORECASE
)
_USE_ISO = "Write dates as 2024-02-01 13:05:09."


class Dates:
    """Only the whole file shows whether the day or the month is first, so both are kept."""

    def __init__(self, records: Records) -> None:
        self.offset = 0.0
        """Seconds by which the first cell's zone is ahead of UTC."""
        self.has_zone = False
        self._records = records
        self._readings = array("d"), array("d")
        """Each cell's seconds if the month is first, and if the day is."""
        self._hours: dict[str, tuple[float, float]] = {}
        self._day_is_first: set[bool] = set()
        self._ambiguous: tuple[str, int] | None = None
        self._has_iso = False

    def add(self, cells: pd.Series) -> None:
        """`cells` are text, indexed by line number."""
        if not self._hours:
            # For its zone, which pandas drops in converting a column to UTC.
            self._read(cells.index[0], cells.iloc[0])
        iso = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce", cache=False)
        seconds = iso.to_numpy("datetime64[us]").view(np.int64) / 1e6
        # To pandas, "2024" and "today" are ISO 8601 too.
        is_other = iso.isna().to_numpy() | (np.fromiter(map(len, cells.to_numpy()), int) < 8)
        self._has_iso |= not is_other.all()
        readings = np.column_stack([seconds, seconds])
        if is_other.any():
            others = cells[is_other]
            readings[is_other] = list(map(self._read, others.index.tolist(), others.tolist()))
        for so_far, reading in zip(self._readings, readings.T, strict=True):
            so_far.frombytes(reading.tobytes())

    def seconds(self) -> FloatArray:
        month_first, day_first = map(np.asarray, self._readings)
        path = str(self._records.path)
        if len(self._day_is_first) > 1:
            raise InputError(f"has dates both day first and month first. {_USE_ISO}", place=path)
        # The order does not matter where it moves every request alike, as within one day.
        if self._ambiguous and not self._day_is_first and np.ptp(day_first - month_first) > 1:
            cause = f'"{self._ambiguous[0]}" may have the day or the month first. {_USE_ISO}'
            raise InputError(cause, place=self._records.place(self._ambiguous[1]))
        seconds: FloatArray = day_first if True in self._day_is_first else month_first
        undated = [bool(_NO_DATE.fullmatch(hour)) for hour in self._hours]
        if any(undated) and (self._has_iso or not all(undated) or _passes_midnight(seconds)):
            raise InputError(f"has times with no date, on several days. {_USE_ISO}", place=path)
        return seconds

    def _read(self, line: int, cell: str) -> tuple[float, float]:
        """The seconds if the month is first, and if the day is.

        Outside ISO 8601 pandas is a hundred times slower, so it parses each distinct hour once.
        """
        hour, seconds = cell, 0.0
        if clock := _MINUTES_AND_SECONDS.search(cell):
            seconds = int(clock[1]) * 60 + float(
                (clock[2] or "0").replace(",", ".").replace(":", ".")
            )
            start = cell[: clock.start(1)].removesuffix(":")
            if start.endswith("24"):
                start, seconds = start[:-2] + "23", seconds + HOUR
            hour = f"{start}:00:00{cell[clock.end() :]}"
        if hour not in self._hours:
            self._hours[hour] = self._read_hour(hour, cell, line)
        month_first, day_first = self._hours[hour]
        return month_first + seconds, day_first + seconds

    def _read_hour(self, hour: str, cell: str, line: int) -> tuple[float, float]:
        if _NO_HOUR.search(cell):
            cause = (
                f'"{cell[:60]}" is minutes and seconds: a spreadsheet has lost the date and the '
                "hours. Use the original file, or format the column as yyyy-mm-dd hh:mm:ss.000."
            )
            raise InputError(cause, place=self._records.place(line))
        if numeric := _EITHER_ORDER.search(hour):
            first, second = int(numeric[1]), int(numeric[3])
            # Nobody puts the month first in a date with points.
            if max(first, second) > 12 or numeric[2] == ".":
                self._day_is_first.add(second <= 12)
            elif first != second:
                self._ambiguous = self._ambiguous or (cell, line)
        try:
            month_first = _parsed(hour, day_first=False)
            day_first = _parsed(hour, day_first=True) if numeric else month_first
            if not self._hours and (offset := month_first.utcoffset()) is not None:
                self.offset, self.has_zone = offset.total_seconds(), True
            return month_first.timestamp(), day_first.timestamp()
        except (ValueError, ArithmeticError, Warning):
            cause = f'"{cell[:60]}" is not a time. Write seconds, or a date as 2024-02-01 13:05:09.'
            raise InputError(cause, place=self._records.place(line)) from None


def _parsed(text: str, *, day_first: bool) -> pd.Timestamp:
    if len(text) > 100 or not _LIKE_A_TIME.search(text):
        raise ValueError
    text = _NAME_AFTER_OFFSET.sub("", _MISREAD.sub(" ", text).strip())
    text = _ZONE.sub(lambda zone: f"{_ZONE_HOURS[zone[0]]:+03}00", text)
    # A missing year is a leap year, so that syslog's "Feb 29" exists.
    if _NO_DATE.fullmatch(text):
        text = f"2000-01-01 {text}"
    elif _NO_YEAR.fullmatch(text):
        text += " 2000"
    with warnings.catch_warnings(action="error"):
        return pd.to_datetime(text, format="mixed", dayfirst=day_first)


def _passes_midnight(seconds: FloatArray) -> bool:
    """Whether clock times that are otherwise in order jump back by half a day."""
    steps = np.diff(seconds)
    return bool(steps.size and steps.min() < -DAY / 2 and (steps >= 0).mean() >= 0.5)
