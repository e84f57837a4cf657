"""Quantities as people write them, turned into bytes, seconds and plain numbers within bounds."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from planner.spec.errors import shortened

MIB = 2**20
GIB = 2**30
KILO = 1e3
GIGA = 1e9
TERA = 1e12
MILLION = 1e6
MILLISECOND = 1e-3
MICROSECOND = 1e-6
HOURS_A_MONTH = 730
HOUR = 3600.0
DAY = 24 * HOUR
YEAR = 365 * 24 * HOUR

_MULTIPLES = {"k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12, "ki": 2**10, "mi": 2**20}
_DURATIONS = {
    **dict.fromkeys(("us", "µs", "μs"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), 24 * HOUR),
}
_SIZES = {"mb": 1e6, "gb": 1e9, "tb": 1e12, "mib": MIB, "gib": GIB, "tib": 2**40}
_COLUMN_UNITS = {
    "tok_s": dict.fromkeys(("tok_s", "tok/s", "token/s", "tokens/s"), 1.0),
    "tokens": dict.fromkeys(("tok", "token", "tokens"), 1.0),
    "rate": dict.fromkeys(("rate", "req/s", "requests/s", "rps"), 1.0),
    **dict.fromkeys(("ms", "us"), _DURATIONS),
}
_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:[1-9]\d{0,2}(?:[,_]\d{3})+|\d+|(?=\.\d))(?:\.\d*)?(?:e[+-]?\d+)?)"
    r"\s*(?P<unit>[^\d\s]*)"
)
_LONGEST_QUANTITY = 100
SPACE_IN_NUMBER = re.compile(r"(?<=\d)[ \u00a0\u202f'\u2019](?=\d{3}(?!\d))")
_CURRENCY = re.compile(r"^(us\$|\$|usd)|(\$|usd)?( ?/ ?(gpu[- /]?)?(hour|hr|h))?$", re.IGNORECASE)


def _split(value: object, example: str) -> tuple[float, str]:
    """The number and the unit in `value`."""
    text = SPACE_IN_NUMBER.sub("", shortened(value, _LONGEST_QUANTITY).strip().lower())
    is_plain = isinstance(value, Real | str) and not isinstance(value, bool)
    match = _QUANTITY.fullmatch(text) if is_plain else None
    if match is None or not math.isfinite(number := float(re.sub("[,_]", "", match["number"]))):
        hint = " The decimal mark is a point." if is_plain and re.search(r"\d,\d", text) else ""
        raise ValueError(f'"{shortened(value)}" is not a number such as {example}.{hint}')
    return number, match["unit"]


def _quantity(value: object, units: Mapping[str, float], example: str) -> float:
    number, unit = _split(value, example)
    if unit and unit not in units:
        raise ValueError(
            f'"{shortened(value)}" has the unknown unit "{unit}". Write it like {example}.'
        )
    return number * units.get(unit, 1.0)


def within(number: float, least: float, most: float, given: object, unit: str = "") -> float:
    """`number` if it is within bounds, or else a ValueError that quotes `given`."""
    if least <= number <= most:
        return number
    given = shortened(given)
    if number != number:  # math.isnan overflows on a huge integer.
        raise ValueError("must be a number, not NaN.")
    if number <= 0 < least and not 0.01 <= least < 1:
        raise ValueError(f"must be above 0, not {given}.")
    side, edge = ("least", least) if number < least else ("most", most)
    raise ValueError(f"must be at {side} {edge:,.15g}{unit}, not {given}.")


def number(least: float, most: float) -> BeforeValidator:
    """A number within bounds, such as 2.5 or "4k"."""
    return BeforeValidator(lambda v: within(_quantity(v, _MULTIPLES, "20 or 2.5"), least, most, v))


def whole(least: int, most: int) -> BeforeValidator:
    """A whole number within bounds. "4k" is 4,000 and "4Ki" is 4,096."""

    def parse(value: object) -> int:
        amount = _quantity(value, _MULTIPLES, "8, 4k or 4Ki")
        if not math.isclose(within(amount, least, most, value), round(amount), abs_tol=1e-6):
            raise ValueError(f"must be a whole number, not {value}.")
        return round(amount)

    return BeforeValidator(parse)


def whole_or_auto(most: int) -> BeforeValidator:
    """A count from 0 up, or "auto" for the solver's choice."""
    count = whole(0, most).func
    return BeforeValidator(
        lambda v: "auto" if str(v).strip().casefold() == "auto" else count(v)  # type: ignore[call-arg]
    )


def percentile() -> BeforeValidator:
    """A percentile from 1 to 100, written as 99, "p99" or "99%"."""

    def parse(value: object) -> float:
        bare = value.strip().lower().removeprefix("p") if isinstance(value, str) else value
        amount = _quantity(bare, {"%": 1.0}, "99 or 99.9")
        if 0 < amount < 1:
            raise ValueError(f"is out of 100. Write {amount * 100:g}, not {value}.")
        return within(amount, 1, 100, value)

    return BeforeValidator(parse)


def kilowatts() -> BeforeValidator:
    units = {"w": 1e-3, "kw": 1.0, "mw": 1e3}
    return BeforeValidator(lambda v: within(_quantity(v, units, "40kW"), 1e-3, 1e7, v, " kW"))


def duration(*, bare_below: float) -> BeforeValidator:
    """Seconds. A number typed bare, from `bare_below` up, was probably meant as milliseconds."""

    def parse(value: object) -> float:
        amount, unit = _split(value, "500ms or 2s")
        if not unit and amount >= bare_below and not isinstance(value, float):
            raise ValueError(f'{value} has no unit. Write "{value}ms" or "{value}s".')
        return within(_quantity(value, _DURATIONS, "500ms or 2s"), 1e-6, 1e6, value, " s")

    return BeforeValidator(parse)


def in_unit_of(name: str, cell: str) -> str:
    """A cell such as "9.6 ms" or "1.2 s" as a bare number in the unit that `name` ends with.
    Any other cell is as it was."""
    match = _QUANTITY.fullmatch(cell.lower()) if len(cell) <= _LONGEST_QUANTITY else None
    unit = next((unit for unit in _COLUMN_UNITS if f"_{name}".endswith(f"_{unit}")), None)
    if not (match and unit and match["unit"] in (units := _COLUMN_UNITS[unit])):
        return cell
    return f"{_quantity(cell, units, '') / units[unit]:.15g}"


def time_text(seconds: float) -> str:
    """A time that the user gave, in the largest unit of which it has at least one."""
    name = next((name for name in ("h", "min") if seconds >= _DURATIONS[name]), "s")
    return f"{float(f'{seconds / _DURATIONS[name]:.4g}'):,g} {name}"


def typed_time(seconds: float) -> str:
    """A time as it would be typed in an option, such as "90min", without rounding."""
    for name in ("h", "min"):
        count = seconds / _DURATIONS[name]
        if count >= 1 and math.isclose(count, round(count, 2), rel_tol=1e-12):
            return f"{count:.12g}{name}"
    return f"{seconds:.15g}s"


def period() -> BeforeValidator:
    """Seconds, up to a year. A small number typed bare was probably meant as hours."""

    def parse(value: object) -> float:
        amount, unit = _split(value, "8h or 90min")
        if not unit and 0 < amount < 100 and not isinstance(value, float):
            raise ValueError(f'{value} has no unit. Write "{value}h" or "{value}min".')
        return within(_quantity(value, _DURATIONS, "8h or 90min"), 1, YEAR, value, " s")

    return BeforeValidator(parse)


def or_zero(parser: BeforeValidator) -> BeforeValidator:
    """Let `parser` also accept 0, with any unit or none."""
    return BeforeValidator(
        lambda v: 0.0 if re.fullmatch(r"0(\.0*)? ?[a-zA-Z]*", str(v)) else parser.func(v)  # type: ignore[call-arg]
    )


def share(least: float, most: float) -> BeforeValidator:
    """A share within bounds, as 0.8 or "80%"."""
    return BeforeValidator(
        lambda v: within(_quantity(v, {"%": 0.01}, "0.8 or 80%"), least, most, v)
    )


def dollars(most: float) -> BeforeValidator:
    """An amount of money, as 3.2, "$3.20", "3.20 USD" or "$3.20/hr"."""

    def parse(value: object) -> float:
        bare = _CURRENCY.sub("", value.strip()) if isinstance(value, str) else value
        return within(_quantity(bare, {"k": 1e3}, "3.20"), 1e-4, most, value)

    return BeforeValidator(parse)


def _size(value: object) -> float:
    """Bytes. A small bare number is more likely gigabytes, of one kind or the other."""
    amount, unit = _split(value, "80GiB or 141GB")
    if not unit and 0 < amount < MILLION:
        raise ValueError(f'{value} has no unit. Write "{value}GiB" or "{value}GB".')
    return within(_quantity(value, _SIZES, "80GiB or 141GB"), MILLION, 1e15, value, " bytes")


MAX_GPUS = 1_000_000
MAX_TOKENS = 100_000_000

Tokens = Annotated[int, whole(1, MAX_TOKENS)]
GpuCount = Annotated[int, whole(1, MAX_GPUS)]
Dimension = Annotated[int, whole(1, 10_000_000)]
Price = Annotated[float, dollars(100_000)]
Bytes = Annotated[float, BeforeValidator(_size)]
BytesOrNone = Annotated[float, or_zero(BeforeValidator(_size))]
Parameters = Annotated[float, number(1e6, 1e15)]
Share = Annotated[float, share(0.001, 1)]


FROM_FILE = "from a file"
"""The pydantic context that marks values as read from a file, rather than computed."""


def loaded(least: float, most: float) -> AfterValidator:
    """Bounds that are checked only for a value read from a file, such as a saved plan."""

    def check(value: float, info: ValidationInfo) -> float:
        return within(value, least, most, value) if info.context == FROM_FILE else value

    return AfterValidator(check)


Figure = Annotated[float, loaded(0, 1e18)]
Signed = Annotated[float, loaded(-1e18, 1e18)]
Positive = Annotated[float, loaded(1e-9, 1e12)]
Fraction = Annotated[float, loaded(0, 1)]
Count = Annotated[int, loaded(0, 1e18)]
Gpus = Annotated[int, loaded(1, MAX_GPUS)]
Length = Annotated[int, loaded(1, MAX_TOKENS)]
MeanLength = Annotated[float, loaded(1, MAX_TOKENS)]
