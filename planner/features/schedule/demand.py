"""A day's rates by the hour, from a shape, a file of them or a long trace."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, cast, get_args
from zoneinfo import ZoneInfo

import numpy as np
import tzlocal
from pydantic import BeforeValidator

from planner.features.schedule.options import OF_DAY
from planner.question.demand import Log, counted, load_log
from planner.question.options import Amount
from planner.readers.table import read_rows
from planner.readers.traces.totals import Totals
from planner.spec.base import Spec
from planner.spec.catalogue import Reference
from planner.spec.days import DAYS, WEEKDAYS, Shape, shape_note, shaped
from planner.spec.errors import InputError, listed, shortened, unknown
from planner.spec.files import user_path
from planner.spec.notes import is_about
from planner.spec.question import Question
from planner.spec.scenario import HOURS, MAX_RATE, MIN_RATE
from planner.spec.units import HOUR, number

Rates = tuple[float, ...]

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


def _rates_of_log(log: Log) -> tuple[Rates, Rates]:
    """Each hour's mean rate on the day when that was highest: of all days, or of weekdays and of
    the weekend where the log has every hour of both."""
    first, last = log.covers if isinstance(log, Totals) else (0, log.duration)
    if log.step > HOUR:
        cause = (
            f"totals of {log.step / HOUR:.3g} hours do not show a day's curve. Export them by the "
            "hour, or give the curve with --hourly."
        )
        raise InputError(cause, place=log.name)
    if last - first < _SHORTEST:
        cause = (
            f"covers {(last - first) / HOUR:.3g} hours, and a schedule needs a whole day. "
            "Give a longer trace, or --hourly."
        )
        raise InputError(cause, place=log.name)
    clock = log.starts_at or 0
    hours = np.arange((clock + first) // HOUR, (clock + last) // HOUR + 2).astype(int)
    edges = hours * HOUR - clock
    requests, seen = np.diff(log.before(edges)), np.diff(edges.clip(first, last))
    counted = seen >= _LEAST_SEEN
    if not requests[counted].any():
        raise InputError("has requests only at its very start and end.", place=log.name)
    days, hour = np.divmod(hours[:-1][counted], HOURS)
    is_weekend = (days + (log.first_date.weekday() if log.first_date else 0)) % DAYS >= WEEKDAYS
    rates = np.full((2, HOURS), -1.0)
    np.maximum.at(rates, (is_weekend.astype(int), hour), requests[counted] / seen[counted])
    # An hour that was silent in the log may not be next time, so it keeps a replica.
    rates[rates == 0] = min(1 / HOUR, rates[rates > 0].min())
    if log.first_date is None or (rates < 0).any():
        return _rounded(rates.max(axis=0).clip(rates[rates > 0].min())), ()
    return _rounded(rates[0]), _rounded(rates[1])


def _rounded(rates: Iterable[float]) -> Rates:
    """Equal hours are sized once, so rounding must not tell them apart."""
    return tuple(float(f"{rate:.9g}") for rate in rates)


class Days(NamedTuple):
    """`weekend` is empty where all days are alike."""

    weekday: Rates
    weekend: Rates
    timezone: str
    notes: list[str]


def days_of(question: Question, keys: Mapping[str, Any]) -> Days:
    """`keys` are the service's, as the scenario and the options give them."""
    weekday, weekend, notes, zone = question.hourly, cast(Rates, ()), [], keys["timezone"]
    if isinstance(hourly := keys["hourly"], str):
        weekday = weekday or shaped(cast(Shape, hourly), question.service.mean_rate or 0)
        notes.append(shape_note(cast(Shape, hourly)))
    elif hourly:
        weekday = hourly
    if keys["trace"]:
        lengths = (keys[name] and float(keys[name]) for name in ("input", "output"))
        log = counted(load_log(keys["trace"], model=keys["trace_model"]), *lengths)
        if any(is_about(note, "trace") for note in question.notes):
            how = "drawn from" if keys["percentile"] else "the means of"
            notes.append(f"Lengths are {how} {log.name}, in every hour.")
        if not weekday:
            log = _in_zone(log, zone) if zone else log
            # The scale is applied to the rates, as scaling the trace would shorten its day.
            weekday, weekend = (_times(rates, keys["scale"] or 1) for rates in _rates_of_log(log))
            notes += _log_notes(log, keys["scale"] or 1, has_weekend=bool(weekend))
            zone = zone or _zone_of(log)
    if keys["weekend"] is not None:
        weekend = _times(weekday, keys["weekend"])
    if max(weekday + weekend) > MAX_RATE:
        option = "scale" if max(weekday) > MAX_RATE else "weekend"
        raise InputError(f"puts the peak above {MAX_RATE:,.0f} req/s.", option=option)
    if not zone:
        zone = tzlocal.get_localzone_name() or "UTC"
        notes.append(f"Hours are in this machine's time zone, {zone}. Set yours with --timezone.")
    return Days(weekday, () if weekend == weekday else weekend, zone, notes)


def _times(rates: Rates, factor: float) -> Rates:
    return tuple(rate * factor for rate in rates)


def _log_notes(log: Log, scale: float, *, has_weekend: bool) -> Iterator[str]:
    times = f", times {scale:.4g}" if scale != 1 else ""
    apart = " Saturday and Sunday are counted apart." if has_weekend else ""
    yield f"Each hour has its busiest day's mean rate in the trace{times}.{apart}"
    if log.starts_at is None:
        yield "The trace has no time of day, so hour 0 starts at its first request."
    elif not (log.first_date and log.first_date.tzinfo):
        yield (
            "The log's times name no zone, so they are taken to be in that of the hours. "
            "Providers' exports keep UTC."
        )


def _in_zone(log: Log, zone: str) -> Log:
    """On that zone's clock, if the log says what its own is."""
    if not (log.first_date and log.first_date.tzinfo):
        return log
    date = log.first_date.astimezone(ZoneInfo(zone))
    midnight = date.replace(hour=0, minute=0, second=0, microsecond=0)
    return replace(log, first_date=date, starts_at=(date - midnight).total_seconds())


def _zone_of(log: Log) -> str:
    offset = log.first_date and log.first_date.utcoffset()
    hours, rest = divmod(offset.total_seconds() if offset else 0, HOUR)
    if rest:
        raise InputError(f"is needed: that of the clock of {log.name}.", option="timezone")
    # These zones are named by the hours that they are behind UTC.
    return f"Etc/GMT{-int(hours):+d}" if hours else "UTC"


def given_hours(hourly: Iterable[Amount] | Reference, unread: list[str]) -> Rates | Shape:
    """The value of --hourly. `unread` gains the columns of its file that were not used."""
    if isinstance(hourly, os.PathLike) or (isinstance(hourly, str) and _names_file(hourly)):
        return read_hourly(user_path(hourly), unread)
    is_series = isinstance(hourly, Iterable) and not isinstance(hourly, str | Mapping)
    parsed: Rates | Shape = OF_DAY["hourly"].parse("hourly", list(hourly) if is_series else hourly)
    return parsed


def _names_file(text: str) -> bool:
    if text.strip().lower() in get_args(Shape) or "\0" in text:
        return False
    if os.path.lexists(text):
        return True
    if text.strip().isalpha():
        raise InputError(unknown("shape", text, get_args(Shape)), option="hourly")
    return not ("," in text or re.fullmatch(r"[\d.\s]*", text))
