"""A day's rates by the hour, from a file of them or from a long trace."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import BeforeValidator

from planner.question.demand import Log
from planner.readers.table import read_rows
from planner.readers.traces.totals import Totals
from planner.spec.base import Spec
from planner.spec.errors import InputError, listed, shortened
from planner.spec.scenario import HOURS, MAX_RATE, MIN_RATE
from planner.spec.units import HOUR, number

# A spreadsheet may put a date before the time.
_HOUR = re.compile(
    r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ t])?(?P<hour>\d\d?)(\.0+|(:00){0,2})"
    r"\s?((?P<half>[ap])\.?m\.?|h|z)?"
)


def _hour(value: object) -> int:
    match = _HOUR.fullmatch(str(value).lower())
    half = match and match["half"]
    if not match or int(match["hour"]) not in (range(1, 13) if half else range(HOURS)):
        cause = "is not an hour from 0 to 23, such as 9, 09:00 or 9 AM."
        raise ValueError(f'"{shortened(value)}" {cause}')
    return int(match["hour"]) % 12 + 12 * (half == "p") if half else int(match["hour"])


class _Row(Spec):
    COLUMN_ALIASES: ClassVar[dict[str, str]] = dict.fromkeys(
        ("req/s", "rps", "qps", "requests_per_second"), "rate"
    )

    hour: Annotated[int, BeforeValidator(_hour)]
    rate: Annotated[float, number(0, MAX_RATE)]


def read_hourly(path: Path, unread: list[str] | None = None) -> tuple[float, ...]:
    """The rates from midnight. Rows may come in any order."""
    rows = read_rows(path, _Row, unread=unread)
    seen = Counter(row.hour for row in rows)
    if twice := [hour for hour, times in seen.items() if times > 1]:
        cause = f"has hour {twice[0]} more than once. Give one day."
    elif missing := [str(hour) for hour in range(HOURS) if hour not in seen]:
        hours = f"{'hours' if len(missing) > 1 else 'hour'} {listed(missing)}"
        cause = f"has no row for {hours}. Write 0 where there is no demand."
    elif max(row.rate for row in rows) < MIN_RATE:
        cause = "has no demand in any hour."
    else:
        return tuple(row.rate for row in sorted(rows, key=lambda row: row.hour))
    raise InputError(cause, place=str(path))


# A day's log runs from its first request to its last, which is a little under a day.
_SHORTEST = 0.99 * HOURS * HOUR
# Less of an hour than this, at either end of a trace, would pass a burst off as the hour's mean.
_LEAST_SEEN = HOUR / 3


def hourly_rates(log: Log) -> tuple[float, ...]:
    """For each hour from midnight, its mean rate on the day when that was highest."""
    first, last = log.covers if isinstance(log, Totals) else (0, log.duration)
    if last - first < _SHORTEST:
        cause = (
            f"covers {(last - first) / HOUR:.3g} hours, and a schedule needs a whole day. "
            "Give a longer trace, or --hourly."
        )
        raise InputError(cause, place=log.name)
    clock = log.starts_at or 0
    hours = np.arange((clock + first) // HOUR, (clock + last) // HOUR + 2)
    edges = hours * HOUR - clock
    requests, seen = np.diff(log.before(edges)), np.diff(edges.clip(first, last))
    counted = (seen >= _LEAST_SEEN) & (requests > 0)
    if not counted.any():
        raise InputError("has requests only at its very start and end.", place=log.name)
    rates = np.zeros(HOURS)
    np.maximum.at(rates, hours[:-1][counted].astype(int) % HOURS, requests[counted] / seen[counted])
    # Equal hours are sized once, so rounding must not tell them apart.
    return tuple(float(f"{rate:.9g}") for rate in rates)
