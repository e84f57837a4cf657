"""Saying where an error lies: in an option, or in a scenario's key."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from planner.spec.errors import InputError


@contextmanager
def blaming(*, place: str | None = None, option: str | None = None) -> Iterator[None]:
    """Give a place to the errors that have none."""
    try:
        yield
    except InputError as error:
        if error.place or error.option:
            raise
        raise InputError(error.cause, place=place, option=option) from None


@contextmanager
def in_table(place: str | None, options: Mapping[str, Any]) -> Iterator[None]:
    """An error about an option that was not given is about the key of that name at `place`."""
    try:
        yield
    except InputError as error:
        if not (place and error.option) or options.get(error.option) is not None:
            raise
        raise InputError(error.cause, place=f"{place}, {error.option}") from None
