"""Dates and clock times in the usual spellings, as seconds."""

import re
import warnings
from array import array
from datetime import UTC, datetime

import numpy as np

from planner.physics.arrays import FloatArray
from planner.spec.errors import InputError

DAY = 86400

_EPOCH = datetime(1970, 1, 1)
_CLOCK = re.compile(
    r"(?<![\d+-])(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?(?![\d:])(?:\s*([ap])\.?m\b\.?)?", re.I
)
# In Apache's logs, a colon stands between the year and the hour.
_APACHE = re.compile(r"(?<=/\d{4}):")
_EITHER_ORDER = re.compile(r"(?<![\d./-])(\d\d?)([./-])(\d\d?)\2\d\d(\d\d)?(?!\d)")
_ZONE_HOURS = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8}
_ZONE_HOURS |= {"PDT": -7, "CET": 1, "CEST": 2, "BST": 1, "JST": 9}
_ZONES = {name: hours * 3600 for name, hours in _ZONE_HOURS.items()}
_MOST_DAYS = 20_000
_USE_ISO = "Write dates as 2024-02-01 13:05:09."


class Dates:
    """Takes cells one by one. Only the whole file can say whether the day or the month is first,
    so each cell is kept as its day's spelling and the seconds into that day."""

    def __init__(self, path: str) -> None:
        self.offset = 0.0
        """Seconds by which the first cell's zone is ahead of UTC."""
        self._path = path
        self._seconds, self._day = array("d"), array("H")
        self._days: dict[str, int] = {}
        self._midnights = [(0.0, 0.0)]
        """Of each day, read month first and day first. ISO dates need none, and take the first."""
        self._orders: set[bool] = set()
        self._doubt: tuple[str, int] | None = None

    def add(self, cell: str, line: int) -> None:
        try:
            moment = datetime.fromisoformat(cell)
            day, seconds = 0, self._since_epoch(moment)
        except (ValueError, OverflowError):
            day, seconds = self._split(cell, line)
        self._day.append(day)
        self._seconds.append(seconds)

    def seconds(self) -> FloatArray:
        if len(self._orders) > 1:
            raise InputError(
                f"has dates both day first and month first. {_USE_ISO}", place=self._path
            )
        days, midnights = np.asarray(self._day), np.array(self._midnights)
        # The order does not matter where it moves every request alike, as within one day.
        moved = np.diff(midnights[np.unique(days)])
        if self._doubt and not self._orders and np.ptp(moved):
            cause = f'"{self._doubt[0]}" may have the day or the month first. {_USE_ISO}'
            raise InputError(cause, place=f"{self._path}, line {self._doubt[1]}")
        seconds: FloatArray = midnights[days, int(True in self._orders)] + self._seconds
        if list(self._days) == ["@"] and (days.min() == 0 or _wraps(seconds)):
            raise InputError(
                f"has times with no date, on several days. {_USE_ISO}", place=self._path
            )
        return seconds

    def _since_epoch(self, moment: datetime) -> float:
        if moment.tzinfo is None:
            return (moment - _EPOCH).total_seconds()
        if not self._seconds:
            self.offset = moment.replace(tzinfo=UTC).timestamp() - moment.timestamp()
        return moment.timestamp()

    def _split(self, cell: str, line: int) -> tuple[int, float]:
        spelling, seconds = _APACHE.sub(" ", cell), 0.0
        try:
            if clock := _CLOCK.search(spelling):
                spelling = f"{spelling[: clock.start()]}@{spelling[clock.end() :]}"
                seconds = _into_day(clock)
            if spelling not in self._days:
                self._midnights.append(self._midnight(spelling, cell, line))
                self._days[spelling] = len(self._midnights) - 1
        except (ValueError, ArithmeticError, Warning):
            cause = f'"{cell[:60]}" is not a time. Write seconds, or a date as 2024-02-01 13:05:09.'
            raise InputError(cause, place=f"{self._path}, line {line}") from None
        if len(self._days) > _MOST_DAYS:
            cause = f"has more than {_MOST_DAYS:,} different days. {_USE_ISO}"
            raise InputError(cause, place=f"{self._path}, line {line}")
        return self._days[spelling], seconds

    def _midnight(self, spelling: str, cell: str, line: int) -> tuple[float, float]:
        from dateutil.parser import parse

        if len(spelling) > 100 or not re.search(
            r"@|\d.*\d{4}|\d{4}.*\d|\d[./-]\d+[./-]\d", spelling
        ):
            raise ValueError
        if numeric := _EITHER_ORDER.search(spelling):
            first, second = int(numeric[1]), int(numeric[3])
            # Nobody puts the month first in a date with points.
            if max(first, second) > 12 or numeric[2] == ".":
                self._orders.add(second <= 12)
            elif first != second:
                self._doubt = self._doubt or (cell, line)
        text = spelling.replace("@", "00:00:00").strip("[]")
        # "GMT+1" is ahead of UTC in a log, and behind it to dateutil.
        text = re.sub(r"(GMT|UTC)(?=[+-]\d)", "", text)
        with warnings.catch_warnings(action="error"):
            month_first, day_first = (
                parse(text, default=datetime(2000, 1, 1), dayfirst=order, tzinfos=_ZONES)
                for order in (False, bool(numeric))
            )
        return self._since_epoch(month_first), self._since_epoch(day_first)


def _into_day(clock: re.Match[str]) -> float:
    hour, minute, second = int(clock[1]), int(clock[2]), float((clock[3] or "0").replace(",", "."))
    if hour > (12 if clock[4] else 24) or minute > 59 or second >= 61:
        raise ValueError
    if clock[4]:
        hour = hour % 12 + 12 * (clock[4].lower() == "p")
    return hour * 3600 + minute * 60 + second


def _wraps(seconds: FloatArray) -> bool:
    """Whether clock times that are otherwise in order pass midnight."""
    steps = np.diff(seconds)
    return bool(steps.size and steps.min() < -DAY / 2 and (steps >= 0).mean() >= 0.5)
