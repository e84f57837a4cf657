"""Rates and budgets with the period that they were written for, as in "2M/day" or "3000/month"."""

from typing import Literal, Self

from pydantic import PlainValidator

from planner.spec.errors import shortened
from planner.spec.units import DAY, HOUR, HOURS_A_MONTH, dollars, number, within

BillingPeriod = Literal["hour", "day", "month"]
Period = Literal["second", "minute", "hour", "day", "month"]

SECONDS: dict[Period, float] = {
    "second": 1.0,
    "minute": 60.0,
    "hour": HOUR,
    "day": DAY,
    "month": HOURS_A_MONTH * HOUR,
}
_SPELLINGS: dict[str, Period] = {
    **{period: period for period in SECONDS},
    **{"s": "second", "min": "minute", "h": "hour", "hr": "hour", "d": "day", "mo": "month"},
}
_ANY_SIZE = 1e300


class Periodic(float):
    """A figure in its option's own unit, which was written as `count` in each `period`."""

    count: str
    period: Period

    def __new__(cls, value: float, count: str = "", period: Period = "second") -> Self:
        figure = super().__new__(cls, value)
        figure.count, figure.period = count, period
        return figure

    @property
    def text(self) -> str:
        return f"{self.count}/{self.period}"


def over(period: Period, value: float, unit: Period = "second") -> Periodic:
    """A figure for each `unit`, written for `period`."""
    return Periodic(value, f"{value * SECONDS[period] / SECONDS[unit]:.12g}", period)


def each(period: Period) -> str:
    """As in "$3,000 a month"."""
    return f"{'an' if period == 'hour' else 'a'} {period}"


def hours_in(period: Period) -> float:
    return SECONDS[period] / HOUR


def billing_period(spelling: str) -> BillingPeriod | None:
    period = _SPELLINGS.get(spelling)
    return None if period in ("second", "minute") else period


def _parts(value: object) -> tuple[object, str | None]:
    """What stands before and after the slash."""
    text = value.text if isinstance(value, Periodic) else value
    if not (isinstance(text, str) and "/" in text):
        return value, None
    count, _, span = text.partition("/")
    return count.strip(), span.strip().casefold()


def per_second(least: float, most: float, *, needs_period: bool = False) -> PlainValidator:
    """A rate, such as 2.5, "600/min" or "2M/day". With `needs_period`, a bare number is
    refused, since it may well be a day's."""

    def parse(value: object) -> float:
        count, span = _parts(value)
        if span is not None and span not in _SPELLINGS:
            raise ValueError(f'"{shortened(value)}" must be per s, min, h, day or month.')
        amount = number(-_ANY_SIZE, _ANY_SIZE).func(count)  # type: ignore[call-arg]
        if span is None and needs_period:
            raise ValueError(f'{value} has no period. Write "{value}/day" or "{value}/hour".')
        period = _SPELLINGS[span or "s"]
        rate = within(amount / SECONDS[period], least, most, value)
        return rate if span is None else Periodic(rate, str(count), period)

    return PlainValidator(parse)


def dollars_an_hour(most: float) -> PlainValidator:
    """Money for a period, such as "$3,000/month" or "100/day". A bare amount is for an hour."""

    def parse(value: object) -> float:
        count, span = _parts(value)
        if (period := billing_period("hour" if span is None else span)) is None:
            raise ValueError(f'"{shortened(value)}" must be per hour, day or month.')
        hours = hours_in(period)
        hourly: float = dollars(most * hours).func(count) / hours  # type: ignore[call-arg]
        return hourly if span is None else Periodic(hourly, str(count), period)

    return PlainValidator(parse)
