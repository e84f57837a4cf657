"""What every type shares: it is frozen, refuses unknown keys, and names its choices."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from planner.spec.errors import unknown


class Spec(BaseModel):
    """A frozen record."""

    # Schemas are built on first use, so that a command pays only for the types it touches.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        for key in data:
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
        return data


def _known_format(version: object) -> object:
    if version != 1:
        raise ValueError(f"this release reads format 1, not {version}. Upgrade the planner.")
    return version


def one_of(what: str, choices: Any) -> BeforeValidator:
    """A member of the Literal `choices`, in any letter case."""

    def parse(value: object) -> str:
        name = str(value).strip().casefold().replace("_", "-")
        if name not in get_args(choices):
            raise ValueError(unknown(what, value, get_args(choices)))
        return name

    return BeforeValidator(parse)


def split_commas(value: object) -> object:
    """Let "a,b" stand for a list."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


FormatVersion = Annotated[Literal[1], BeforeValidator(_known_format)]
Keyword = Annotated[str, BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)]
