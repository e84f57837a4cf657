"""What every type shares: it is frozen, refuses unknown keys, and names its choices."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NoReturn, Self, TypeVar, get_args

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from planner.spec.errors import shortened, unknown


def key_name(key: object) -> str:
    """A key without the letter case, spaces and hyphens in which people differ."""
    return re.sub(r"[\s-]+", "_", str(key).strip()).casefold()


K = TypeVar("K")
V = TypeVar("V")


class FrozenDict(dict[K, V]):
    """A read-only dict, since answers share their parts. Unlike a mapping proxy, it is a dict to
    `json`, `pickle` and `isinstance`."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("an answer cannot be changed. Change a copy: dict(...).")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type[Self], tuple[dict[K, V]]]:
        return type(self), (dict(self),)


# PyYAML knows a dict only by its exact type.
for _dumper in (yaml.SafeDumper, yaml.Dumper):
    _dumper.add_representer(FrozenDict, _dumper.represent_dict)


def _frozen(table: dict[K, V]) -> dict[K, V]:
    return FrozenDict(table)


Map = Annotated[dict[K, V], AfterValidator(_frozen)]
"""The type of a record's dict."""


class Spec(BaseModel):
    """A frozen record."""

    # Schemas are built on first use, so that a command pays only for the types it touches.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        fields = cls.model_fields
        if not isinstance(data, Mapping) or data.keys() <= fields.keys():
            return data
        known: dict[str, Any] = {}
        for key, value in data.items():
            if (name := key_name(key)) not in fields:
                raise ValueError(unknown("key", key, fields))
            if name in known:
                raise ValueError(f'gives the key "{name}" twice. Keep one of them.')
            known[name] = value
        return known

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """An update is not validated, so its dicts are frozen here."""
        frozen = {k: FrozenDict(v) if type(v) is dict else v for k, v in (update or {}).items()}
        return super().model_copy(update=frozen, deep=deep)


def _known_format(version: object) -> object:
    if str(version).strip() not in ("1", "1.0"):
        raise ValueError(
            f"this release reads format 1, not {shortened(version)}. Upgrade the planner."
        )
    return 1


def one_of(what: str, choices: Any) -> BeforeValidator:
    """A member of the Literal `choices`, in any letter case."""

    def parse(value: object) -> str:
        name = key_name(value).replace("_", "-")
        if name not in get_args(choices):
            raise ValueError(unknown(what, value, get_args(choices)))
        return name

    return BeforeValidator(parse)


def split_commas(value: object) -> object:
    """Let "a,b" stand for a list."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def one_or_more(value: object) -> object:
    """Let one number, too, stand for a list."""
    return [value] if isinstance(value, int | float) else split_commas(value)


FormatVersion = Annotated[Literal[1], BeforeValidator(_known_format)]
Name = Annotated[str, BeforeValidator(lambda v: v.strip() if isinstance(v, str) else v)]
Keyword = Annotated[str, BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)]


Progress = Callable[[int, int], None]
"""Told the steps that are done, and the steps in all."""
