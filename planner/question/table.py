"""Tables of options, from which flags, keyword arguments and keys of files are all derived.

A table is a TypedDict, and a row is one of its keys:

    users: Annotated[int | Number | None, whole(1, MAX_USERS), Option("N", "Demand, in ...")]

That is the type once parsed, a type variable for the other ways to give it, the parser, and the
help. With the variables filled in, the table is a function's `**options`. With `Never` for each,
it is the type of the parsed values.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from pydantic import AfterValidator, create_model

from planner.spec.base import Spec
from planner.spec.errors import InputError, unknown
from planner.spec.files import from_options

Number = TypeVar("Number")
Text = TypeVar("Text")
Several = TypeVar("Several")
Spread = TypeVar("Spread")
Files = TypeVar("Files")
ByGpu = TypeVar("ByGpu")

Parsed = TypeVar("Parsed")
Scope = Literal["service", "settings", "gpu", "run"]


@dataclass(frozen=True)
class Option:
    """`metavar` and `help` are empty for a key that only files have."""

    metavar: str = ""
    help: str = ""
    section: str | None = None
    default: Any = None
    unset: str | None = None
    """What holds if it is left out, in words, where that is not simply `default`."""
    complete: tuple[str | Callable[[], Iterable[str]], ...] = ()
    """What the shell offers, beside the type's own choices."""
    is_required: bool = False
    repeats: bool = False
    """Whether its flag may be given again, for values that hold commas of their own."""
    is_ceiling: bool = False
    """Whether it is an upper limit, so that the highest value is the loosest."""
    kind: Any = None
    """The type that pydantic parses it as. Unless it is given, `rows` takes the row's own."""
    scope: Scope = "run"
    names_files: bool = False
    """Whether a value may be the name of a file. `rows` reads that from the row's type."""

    def but(self, **changes: Any) -> "Option":
        """The same option as another command takes it."""
        return replace(self, scope="run", **changes)

    def parse(self, name: str, value: object) -> Any:
        return getattr(from_options(_schema(name, ((name, self),)), {name: value}), name)

    @property
    def stated_default(self) -> str | None:
        if self.unset or self.default is None:
            return self.unset
        return ",".join(self.default) if self.is_list else str(self.default)

    @cached_property
    def parts(self) -> tuple[Any, ...]:
        """The containers, plain types and literal values in its type."""
        return tuple(_parts(self.kind))

    @property
    def choices(self) -> tuple[str, ...]:
        return tuple(part for part in self.parts if isinstance(part, str))

    @property
    def offered(self) -> list[str]:
        """The values that completion and the explorer's form suggest."""
        sources = ([source] if isinstance(source, str) else source() for source in self.complete)
        return [*self.choices, *(name for names in sources for name in names)]

    @property
    def is_list(self) -> bool:
        return tuple in self.parts or Sequence in self.parts

    @property
    def is_switch(self) -> bool:
        return bool in self.parts

    @property
    def is_whole(self) -> bool:
        return int in self.parts

    @property
    def is_continuous(self) -> bool:
        """Whether it is one number, so that there are values between any two."""
        return (self.is_whole or float in self.parts) and not self.is_list


@cache
def rows(table: Any, scope: Scope = "run") -> dict[str, Option]:
    found = {}
    for name, annotation in (get_origin(table) or table).__annotations__.items():
        is_annotated = get_origin(annotation) is Annotated
        union, *extras = get_args(annotation) if is_annotated else [annotation]
        option = extras.pop() if extras and isinstance(extras[-1], Option) else Option()
        members = get_args(union) if get_origin(union) in (Union, UnionType) else [union]
        kind: Any = Union[tuple(m for m in members if not _is_spelling(m))]  # noqa: UP007
        kind = option.kind or kind
        names_files = Files in members or os.PathLike in _parts(kind)
        kind = Annotated[kind, *extras] if extras else kind
        found[name] = replace(option, kind=kind, scope=scope, names_files=names_files)
    return found


def parsed(table: type[Parsed], options: Mapping[str, Any]) -> Parsed:
    """Every row's value or default. None is an option that was left out."""
    known = rows(cast(Any, table))
    refuse_unknown(options, known)
    defaults = {name: row.default for name, row in known.items()}
    return cast(Parsed, defaults | given(known, options))


def given(table: Mapping[str, Option], options: Mapping[str, Any]) -> dict[str, Any]:
    """The values of those of the options that are rows of the table."""
    return {
        name: row.parse(name, options[name])
        for name, row in table.items()
        if options.get(name) is not None
    }


def refuse_unknown(options: Iterable[str], known: Mapping[str, Option]) -> None:
    for name in (name for name in options if name not in known):
        raise InputError(unknown("option", name, sorted(known)))


def schema(table: Any) -> type[Spec]:
    """For a file whose keys are the table's rows."""
    return _schema(table.__name__, tuple(rows(table).items()))


def nested(table: Any, *rules: Callable[[Any], Any]) -> Any:
    """The `kind` of a row that holds another table."""
    return Annotated[schema(table), *map(AfterValidator, [_as_dict, *rules])]


@cache
def _schema(title: str, options: tuple[tuple[str, Option], ...]) -> type[Spec]:
    fields: dict[str, Any] = {
        name: (option.kind, ... if option.is_required else option.default)
        for name, option in options
    }
    return create_model(title, __base__=Spec, **fields)


def _as_dict(record: Spec) -> dict[str, Any]:
    return dict(record)


def _is_spelling(member: object) -> bool:
    return isinstance(member, TypeVar) or member is NoneType


def _parts(kind: Any) -> Iterator[Any]:
    origin, inner = get_origin(kind), get_args(kind)
    yield origin or kind
    for part in inner[:1] if origin is Annotated else inner:
        yield from _parts(part)
