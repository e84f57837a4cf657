"""JSON objects and their fields. No message quotes a value: files hold keys and prompts."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from planner.spec.errors import InputError
from planner.spec.syntax import NOT_SPACE, why_unreadable

_LARGEST = 1e15
_MOST_BROKEN_LINES = 100
_MOST_VALUES = 16_000_000
_CONTAINER_COST = 3


@dataclass(frozen=True)
class Record:
    """A JSON value. A path is keys joined by dots; of several, the first that is set counts."""

    data: object = field(repr=False)
    place: str

    def error(self, cause: str) -> InputError:
        return InputError(cause, place=self.place)

    def has(self, *keys: str) -> bool:
        """Whether any of these is a key at the top, even if its value is null."""
        return isinstance(self.data, dict) and any(key in self.data for key in keys)

    def get(self, *paths: str) -> object:
        for path in paths:
            value = self.data
            for key in path.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None:
                return value
        return None

    def items(self, path: str) -> list["Record"]:
        values = self.get(path)
        return [Record(value, self.place) for value in values] if isinstance(values, list) else []

    def number(self, *paths: str) -> float | None:
        """A finite number from 0 up, or None where the field is null or absent."""
        path = next((path for path in paths if self.get(path) is not None), None)
        if path is None:
            return None
        amount = as_float(self.get(path))
        if not 0 <= amount <= _LARGEST:
            raise self.error(f'"{path}" must be a finite number, 0 or above.')
        return amount

    def needed(self, *paths: str) -> float:
        amount = self.number(*paths)
        if amount is None:
            raise self.error(f'"{paths[0]}" is missing or null.')
        return amount

    def rate(self, *paths: str) -> float | None:
        """Requests a second, or None where they were sent without waiting."""
        return None if as_float(self.get(*paths)) == math.inf else self.number(*paths) or None


def as_float(value: object) -> float:
    """NaN for anything but a number or its text."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return math.nan
    try:
        return float(value)
    except (ValueError, OverflowError):
        return math.nan


def json_records(text: str, place: str) -> Iterator[Record | InputError]:
    """The values of a file: one, a list of them, or several appended one after another."""
    # Parsed, an empty object takes twenty times its text, so the file's size is no bound.
    if text.count(",") + _CONTAINER_COST * (text.count("{") + text.count("[")) > _MOST_VALUES:
        raise InputError(f"has more than {_MOST_VALUES:,} values. Split it.", place=place)
    decoder, position, line, broken = json.JSONDecoder(), 0, 1, 0
    while found := NOT_SPACE.search(text, position):
        start = found.start()
        line += text.count("\n", position, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except MemoryError as failure:
            raise InputError(why_unreadable(failure), place=place) from None
        except (ValueError, RecursionError) as failure:
            # A run that was killed while writing spoils its own line only.
            end, broken = text.find("\n{", start), broken + 1
            error = _not_json(failure, place, line, is_last=end < 0)
            if broken > _MOST_BROKEN_LINES:
                raise error from None
            yield error
            if end < 0:
                return
        else:
            is_alone = position == 0 and not NOT_SPACE.search(text, end)
            here = place if is_alone else f"{place}, line {line}"
            if isinstance(value, list):
                yield from (Record(v, f"{here}, entry {n}") for n, v in enumerate(value, start=1))
            else:
                yield Record(value, here)
        line += text.count("\n", start, end)
        position = end


def _not_json(failure: Exception, place: str, line: int, *, is_last: bool) -> InputError:
    if isinstance(failure, json.JSONDecodeError):
        # The decoder notices a cut only on the next line, which is another run's.
        line = failure.lineno if is_last else line
        cause = f"is cut off or is not valid JSON: {failure.msg.removesuffix(' at')}."
        cause = cause.replace(" starting.", ".")
    else:
        cause = why_unreadable(failure)
    return InputError(cause, place=f"{place}, line {line}")
