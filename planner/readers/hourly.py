"""A day's demand from a table of hours and rates."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import BeforeValidator

from planner.readers.table import read_rows
from planner.spec.base import Spec
from planner.spec.errors import InputError, listed
from planner.spec.scenario import HOURS, MAX_RATE, MIN_RATE
from planner.spec.units import number


def _hour(value: object) -> int:
    match = re.fullmatch(r"(\d{1,2})(\.0+|(:00){0,2})", str(value))
    if not match or int(match[1]) >= HOURS:
        raise ValueError(f'"{value}" is not an hour from 0 to 23, such as 9 or 09:00.')
    return int(match[1])


class _Row(Spec):
    COLUMN_ALIASES: ClassVar[dict[str, str]] = dict.fromkeys(
        ("req/s", "rps", "qps", "requests_per_second"), "rate"
    )

    hour: Annotated[int, BeforeValidator(_hour)]
    rate: Annotated[float, number(0, MAX_RATE)]


def read_hourly(path: Path) -> tuple[float, ...]:
    """The rates from midnight. Rows may come in any order."""
    rows = read_rows(path, _Row)
    seen = Counter(row.hour for row in rows)
    if twice := [hour for hour, times in seen.items() if times > 1]:
        cause = f"has hour {twice[0]} more than once. Give one day."
    elif missing := [str(hour) for hour in range(HOURS) if hour not in seen]:
        hours = f"hour{'s' * (len(missing) > 1)} {listed(missing)}"
        cause = f"has no row for {hours}. Write 0 where there is no demand."
    elif max(row.rate for row in rows) < MIN_RATE:
        cause = "has no demand in any hour."
    else:
        return tuple(row.rate for row in sorted(rows, key=lambda row: row.hour))
    raise InputError(cause, place=str(path))
