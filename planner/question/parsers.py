"""Parsers for those options of the table that are no plain quantity."""

import os
import re
from typing import cast, get_args

from planner.spec.base import split_commas
from planner.spec.days import Shape
from planner.spec.errors import unknown
from planner.spec.model import is_usable
from planner.spec.scenario import (
    HOURS,
    MAX_RATE,
    MIN_RATE,
)
from planner.spec.units import (
    dollars,
    number,
)


def day(value: object) -> tuple[float, ...] | Shape:
    if isinstance(value, str) and value.strip().lower() in get_args(Shape):
        return cast(Shape, value.strip().lower())
    figures = split_commas(value)
    if not isinstance(figures, list | tuple) or len(figures) != HOURS:
        count = len(figures) if isinstance(figures, list | tuple) else 1
        raise ValueError(f"needs {HOURS} rates, one for each hour from midnight, not {count}.")
    rates: list[float] = []
    for hour, figure in enumerate(figures):
        try:
            rates.append(number(0, MAX_RATE).func(figure))  # type: ignore[call-arg]
        except ValueError as error:
            raise ValueError(f"hour {hour}: {error}") from None
    if max(rates) < MIN_RATE:
        raise ValueError("has no demand in any hour.")
    return tuple(rates)


def timezone(value: object) -> str:
    from zoneinfo import available_timezones

    zones = {zone.casefold(): zone for zone in available_timezones()}
    if (name := str(value).strip().casefold()) not in zones:
        see = "Give an IANA name, such as America/New_York."
        raise ValueError(unknown("time zone", value, zones.values(), see=see))
    return zones[name]


def price_or_free(value: object) -> float:
    is_zero = re.fullmatch(r"\$?0(\.0*)?", str(value).strip())
    return 0.0 if is_zero else dollars(100_000).func(value)  # type: ignore[call-arg]


def paths(value: object) -> object:
    given = [value] if isinstance(value, os.PathLike) else split_commas(value)
    if not isinstance(given, list | tuple) or not all(
        isinstance(path, str | os.PathLike) and "\0" not in str(path) for path in given
    ):
        raise ValueError("must be a price basis or the names of CSV files.")
    return [os.fspath(path) for path in given]


def pixels(value: object) -> str:
    sides = re.fullmatch(r"\s*([1-9]\d{0,4})\s*(?:[x×*]\s*([1-9]\d{0,4})\s*)?", str(value).lower())
    if not sides:
        raise ValueError("must be a width and a height in pixels, such as 1024x768.")
    return f"{sides[1]}x{sides[2] or sides[1]}"


def reference(value: object) -> str:
    if not (isinstance(value, str | os.PathLike) and is_usable(text := str(os.fspath(value)))):
        raise ValueError("must be a Hugging Face id, a config.json or its folder.")
    return text
