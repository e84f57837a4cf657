"""One object of a JSON config: checked values, and a record of the keys that were read."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from planner.spec.base import Spec
from planner.spec.errors import InputError, UnmodelledError, listed, shortened
from planner.spec.files import from_file, read_json

S = TypeVar("S", bound=Spec)

MAX_HEADS = 4096
MAX_SIZE = 10_000_000
# The first that is given wins: a checkpoint may hold fewer than were trained.
DRAFTS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules", "num_mtp_layers")
MAX_DRAFTS = 16


class Config:
    """Each getter takes the spellings of one key. A null is the same as a key left out."""

    def __init__(self, values: Mapping[str, Any], place: str) -> None:
        self.values, self.place = dict(values), place
        self._read: set[str] = set()

    def has(self, *keys: str) -> bool:
        """Whether any of the keys is set to something. Asking does not count as reading."""
        return any(self.values.get(key) for key in keys)

    def skip(self, *keys: str) -> None:
        """Count keys as read, because other keys say the same."""
        self._read.update(keys)

    def unread(self) -> list[str]:
        """The keys that are set to something, and that nothing has asked for."""
        return [key for key, value in self.values.items() if value and key not in self._read]

    def find(self, *keys: str) -> tuple[str, Any]:
        """The spelling that is used and its value, which is None if there is none."""
        self.skip(*keys)
        given = [(key, self.values[key]) for key in keys if self.values.get(key) is not None]
        for key, value in given[1:]:
            if isinstance(value, dict | list) or value != given[0][1]:
                first = f"{given[0][0]} is {shown(given[0][1])}"
                raise self.error(key, f"is {shown(value)}, but {first}. Keep one of them.")
        return given[0] if given else (keys[0], None)

    def size(self, *keys: str, least: int = 1, most: int = MAX_SIZE) -> int:
        if (value := self.optional(*keys, least=least, most=most)) is None:
            raise self.missing(*keys)
        return value

    def optional(self, *keys: str, least: int = 1, most: int = MAX_SIZE) -> int | None:
        key, value = self.find(*keys)
        return None if value is None else self._whole(key, value, least, most)

    def count(self, *keys: str, most: int = MAX_SIZE) -> int:
        """A number of things of which there may be none."""
        return self.optional(*keys, least=0, most=most) or 0

    def number(self, key: str, most: float) -> float:
        value = self.find(key)[1]
        if value is None:
            raise self.missing(key)
        if type(value) not in (int, float) or not 0 < value <= most:
            raise self.error(key, f"must be above 0 and at most {most:,}, not {shown(value)}.")
        return float(value)

    def flag(self, *keys: str, default: bool = False) -> bool:
        key, value = self.find(*keys)
        if value is not None and value not in (True, False):
            raise self.error(key, f"must be true or false, not {shown(value)}.")
        return default if value is None else bool(value)

    def text(self, *keys: str) -> str | None:
        key, value = self.find(*keys)
        return None if value is None else self._text(key, value)

    def texts(self, key: str) -> list[str]:
        return [self._text(key, value) for value in self._list(key)]

    def numbers(self, key: str) -> list[int]:
        return [self._whole(key, value, 0, MAX_SIZE) for value in self._list(key)]

    def child(self, key: str) -> "Config | None":
        value = self.find(key)[1]
        return None if value is None else self._child(key, value)

    def needed_child(self, key: str) -> "Config":
        if (child := self.child(key)) is None:
            raise self.missing(key)
        return child

    def children(self, key: str) -> list["Config"]:
        return [self._child(f"{key} {i + 1}", value) for i, value in enumerate(self._list(key))]

    def each_layer(
        self, key: str, entries: list[Any], layers: int, *, with_drafts: bool = False
    ) -> list[Any]:
        """Check that a list has an entry per layer. `with_drafts` allows more, for MTP layers."""
        spare = MAX_DRAFTS if with_drafts and self.has(*DRAFTS) else 0
        if not layers <= len(entries) <= layers + spare:
            raise self.error(key, f"has {len(entries)} entries, and there are {layers} layers.")
        return entries

    def build(self, kind: type[S], /, **fields: Any) -> S:
        return from_file(kind, fields, self.place)

    def error(self, key: str, cause: str) -> InputError:
        return InputError(cause, place=f"{self.place}, {key}")

    def missing(self, *keys: str) -> InputError:
        others = f" So {'are' if keys[2:] else 'is'} {listed(keys[1:])}." if keys[1:] else ""
        return InputError(f'the key "{keys[0]}" is missing.{others}', place=self.place)

    def refusal(self, key: str, what: str, way_out: str = "") -> InputError:
        cause = f"{what} cannot be modelled. {way_out}".strip()
        return UnmodelledError(cause, place=f"{self.place}, {key}")

    def _whole(self, key: str, value: Any, least: int, most: int) -> int:
        if not (type(value) is int or (type(value) is float and value.is_integer())):
            raise self.error(key, f"must be a whole number, not {shown(value)}.")
        if not least <= value <= most:
            raise self.error(key, f"must be from {least} to {most:,}, not {shown(value)}.")
        return int(value)

    def _text(self, key: str, value: Any) -> str:
        if not (isinstance(value, str) and value.isprintable()):
            raise self.error(key, f"must be text in quotes, not {shown(value)}.")
        return value

    def _list(self, key: str) -> list[Any]:
        value = self.find(key)[1]
        if value is not None and not isinstance(value, list):
            raise self.error(key, f"must be a list, not {shown(value)}.")
        return value or []

    def _child(self, key: str, value: Any) -> "Config":
        if not isinstance(value, dict):
            raise self.error(key, f"must be an object, not {shown(value)}.")
        return Config(value, f"{self.place}, {key}")


def shown(value: Any) -> str:
    """A value as a message quotes it: short, and on one line."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return shortened(json.dumps(value))


def read_config(path: Path, place: str) -> Config:
    try:
        values = read_json(path)
    except InputError as error:
        raise InputError(error.cause, place=place) from None
    if not isinstance(values, dict):
        raise InputError(f"must hold one JSON object, not {shown(values)}.", place=place)
    if values.keys() >= {"pools", "services"}:
        cause = "is a saved plan, not a model. Give it to replay, launch or whatif --keep."
        raise InputError(cause, place=place)
    return Config(values, place)
