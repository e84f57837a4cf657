"""Dates and clock times in any spelling that dateutil reads, as seconds."""

import re
import warnings
from array import array
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

from planner.physics.arrays import FloatArray
from planner.spec.errors import InputError
from planner.spec.units import DAY, HOUR

_MINUTES_AND_SECONDS = re.compile(
    r"""(?: T\d\d(?=\d)  # After an hour in 20240131T235900, or one that is no year and no zone's.
          | : (?<!\d{3}:) (?: (?<![+-]\d\d:) | (?<=-\d\d-\d\d-\d\d:) ) )
        ([0-5]\d) (?: :? ((?:[0-5]\d|60) (?:[.,]\d+)?) )? (?![\d:])""",
    re.VERBOSE,
)
_NO_HOUR = re.compile(r"(^|\s)\d\d?:\d\d[.,]\d+$")
_CLOCK_ALONE = re.compile(r"\d+:00:00\s*([ap]\.?m\.?)?", re.IGNORECASE)
# dateutil would take a lone number or word for a date too.
_LIKE_A_TIME = re.compile(r":00:00|\d.*\d{4}|\d{4}.*\d|\d[./-]\d+[./-]\d")
# It misreads the marks that logs put around a date or before its hour, and the sign in "GMT+1".
_MISREAD = re.compile(r"[\[\]@_]|(?<=/\d{4}):|(?<=^\d{4}-\d\d-\d\d)-|(GMT|UTC)(?=[+-]\d)")
_EITHER_ORDER = re.compile(r"(?<![\d./-])(\d\d?)([./-])(\d\d?)\2\d\d(\d\d)?(?!\d)")
_ZONE_HOURS = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8}
_ZONE_HOURS |= {"PDT": -7, "CET": 1, "CEST": 2, "BST": 1, "JST": 9}
_ZONES = {name: hours * 3600 for name, hours in _ZONE_HOURS.items()}
_EPOCH = "1970-01-01T00:00:00Z"
"""The hour from which ISO 8601 is counted."""
_USE_ISO = "Write dates as 2024-02-01 13:05:09."


class Dates:
    """dateutil is too slow to read each cell, so it reads each hour once.

    Only the whole file can say whether the day or the month is first, so both readings are kept.
    """

    def __init__(self, path: str, row: str = "line") -> None:
        self.offset = 0.0
        """Seconds by which the first cell's zone is ahead of UTC."""
        self._path, self._row = path, row
        self._hour, self._into_hour = array("I"), array("d")
        self._hours: dict[str, int] = {}
        self._starts: list[tuple[float, float]] = []
        """Of each hour, read month first and day first."""
        self._orders: set[bool] = set()
        self._doubt: tuple[str, int] | None = None

    def add(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        if (seconds := _iso_seconds(cells)) is None:
            for cell, line in zip(cells, lines, strict=True):
                self._add(cell, line)
            return
        if _EPOCH not in self._hours:
            if not self._hours:
                self.offset = _offset(datetime.fromisoformat(cells[0]))
            self._starts.append((0.0, 0.0))
            self._hours[_EPOCH] = len(self._hours)
        self._hour.extend([self._hours[_EPOCH]] * len(cells))
        self._into_hour.extend(seconds)

    def _add(self, cell: str, line: int) -> None:
        hour, seconds = cell, 0.0
        if clock := _MINUTES_AND_SECONDS.search(cell):
            # To the microsecond, as a datetime is.
            seconds = int(clock[1]) * 60 + float((clock[2] or "0")[:9].replace(",", "."))
            start = cell[: clock.start(1)].removesuffix(":")
            if start.endswith("24"):
                start, seconds = start[:-2] + "23", seconds + HOUR
            hour = f"{start}:00:00{cell[clock.end() :]}"
        if hour not in self._hours:
            self._starts.append(self._readings(hour, cell, line))
            self._hours[hour] = len(self._hours)
        self._hour.append(self._hours[hour])
        self._into_hour.append(seconds)

    def seconds(self) -> FloatArray:
        if len(self._orders) > 1:
            cause = f"has dates both day first and month first. {_USE_ISO}"
            raise InputError(cause, place=self._path)
        starts = np.array(self._starts)
        # The order does not matter where it moves every request alike, as within one day.
        if self._doubt and not self._orders and np.ptp(np.diff(starts)):
            cause = f'"{self._doubt[0]}" may have the day or the month first. {_USE_ISO}'
            raise InputError(cause, place=f"{self._path}, {self._row} {self._doubt[1]}")
        seconds: FloatArray = starts[self._hour, int(True in self._orders)]
        seconds += self._into_hour
        undated = [bool(_CLOCK_ALONE.fullmatch(hour)) for hour in self._hours]
        if any(undated) and (not all(undated) or _wraps(seconds)):
            cause = f"has times with no date, on several days. {_USE_ISO}"
            raise InputError(cause, place=self._path)
        return seconds

    def _readings(self, hour: str, cell: str, line: int) -> tuple[float, float]:
        if _NO_HOUR.search(cell):
            cause = (
                f'"{cell[:60]}" is minutes and seconds: a spreadsheet has lost the date and the '
                "hours. Use the original file, or format the column as yyyy-mm-dd hh:mm:ss.000."
            )
            raise InputError(cause, place=f"{self._path}, {self._row} {line}")
        if numeric := _EITHER_ORDER.search(hour):
            first, second = int(numeric[1]), int(numeric[3])
            # Nobody puts the month first in a date with points.
            if max(first, second) > 12 or numeric[2] == ".":
                self._orders.add(second <= 12)
            elif first != second:
                self._doubt = self._doubt or (cell, line)
        try:
            month_first = _parsed(hour, day_first=False)
            day_first = _parsed(hour, day_first=True) if numeric else month_first
            if not self._hours:
                self.offset = _offset(month_first)
            return month_first.timestamp(), day_first.timestamp()
        except (ValueError, ArithmeticError, Warning):
            cause = f'"{cell[:60]}" is not a time. Write seconds, or a date as 2024-02-01 13:05:09.'
            raise InputError(cause, place=f"{self._path}, {self._row} {line}") from None


def _iso_seconds(cells: Sequence[str]) -> list[float] | None:
    """None unless all are ISO 8601 to the second, each with a zone or none with one."""
    if {cell[13:17:3] for cell in cells} != {"::"}:
        return None
    try:
        moments = list(map(datetime.fromisoformat, cells))
        epoch = datetime(1970, 1, 1, tzinfo=moments[0].tzinfo and UTC)
        return [(moment - epoch).total_seconds() for moment in moments]
    except (ValueError, TypeError):
        return None


def _offset(moment: datetime) -> float:
    return (moment.utcoffset() or timedelta()).total_seconds()


def _parsed(text: str, *, day_first: bool) -> datetime:
    from dateutil.parser import parse

    if len(text) > 100 or not _LIKE_A_TIME.search(text):
        raise ValueError
    default = datetime(2000, 1, 1, tzinfo=UTC)
    # It only warns of a zone that it does not know.
    with warnings.catch_warnings(action="error"):
        moment: datetime = parse(
            _MISREAD.sub(" ", text), default=default, dayfirst=day_first, tzinfos=_ZONES
        )
    return moment


def _wraps(seconds: FloatArray) -> bool:
    """Whether clock times that are otherwise in order pass midnight."""
    steps = np.diff(seconds)
    return bool(steps.size and steps.min() < -DAY / 2 and (steps >= 0).mean() >= 0.5)
