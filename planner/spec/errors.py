"""The one error that bad input raises, and where it lies: in an option, or in a file."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from planner.spec.redaction import without_logins


class InputError(ValueError):
    """Input that cannot be used. The message names the place, the cause and the way out."""

    def __init__(self, cause: str, *, place: str | None = None, option: str | None = None) -> None:
        # An address that was given in place of a file may hold a password.
        cause, place = without_logins(cause), place and without_logins(place)
        # An option is kept apart from other places: the command line spells it as a flag.
        self.cause, self.place, self.option = cause, place, option
        where = option or place
        super().__init__(f"{where}: {cause}" if where else cause)


class UnmodelledError(InputError):
    """A model's config was read, and has a mechanism that the planner cannot size."""


def unknown(what: str, given: object, known: Iterable[str], *, see: str | None = None) -> str:
    """Say that `given` is not a known name, and offer the nearest ones."""
    names, text = list(known), shortened(given)
    typed = text.casefold()
    longer = [name for name in names if len(typed) > 2 and name.startswith(typed)]
    # A very close name is offered alone.
    close = get_close_matches(typed, names, cutoff=0.85) or get_close_matches(typed, names)
    nearest = list(dict.fromkeys([*close, *longer]))[:3]
    if nearest:
        quoted = (f'"{name}"' for name in nearest)
        return f'unknown {what} "{text}". Did you mean {listed(quoted, "or")}?'
    return f'unknown {what} "{text}". ' + (see or f"Choose from {listed(names, 'or')}.")


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def shortened(value: object, most: int = 80) -> str:
    """What a message quotes of a value, which may be as long as its file."""
    text = str(value)
    return text if len(text) <= most else text[:most] + "..."


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    """Join words as a sentence does: "a, b and c"."""
    *most, last = words
    return f"{', '.join(most)} {conjunction} {last}" if most else last


@contextmanager
def located(*, place: str | None = None, option: str | None = None) -> Iterator[None]:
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
