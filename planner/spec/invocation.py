"""The model and options that made a plan, kept as the command line takes them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Self

from pydantic import Field, PlainSerializer, WrapValidator

from planner.spec.base import Map, Spec
from planner.spec.errors import flag, listed

Changes = Mapping[str, str | None]
"""Options to set, as the command line takes them. None leaves an option out."""


class Advice(str):
    """Text that suggests another question, with the options that ask it. In JSON it is text."""

    changes: Changes

    def __new__(cls, text: str, changes: Changes | None = None) -> Self:
        advice = super().__new__(cls, text)
        advice.changes = changes or {}
        return advice


def advice_to_type(changes: Changes) -> Advice:
    """Worded as flags: "--speed 20 and any --tp"."""
    typed = (
        f"any {flag(name)}" if value is None else f"{flag(name)} {value}"
        for name, value in changes.items()
    )
    return Advice(listed(typed), changes)


def flags_for(**options: str | bool) -> Advice:
    """What to add to a command."""
    changes = {n: str(v).lower() if isinstance(v, bool) else v for n, v in options.items()}
    return Advice(" ".join(as_typed(options.items())), changes)


def _keep_advice(value: object, as_text: Callable[[object], str]) -> str:
    return value if isinstance(value, Advice) else as_text(value)


AdviceText = Annotated[str, WrapValidator(_keep_advice), PlainSerializer(str, return_type=str)]
"""Its type in a record. Pydantic would turn an `Advice` into a plain `str`."""


class Invocation(Spec):
    model: str
    """A model or a scenario, as it was named."""
    options: Map[Annotated[str, Field(pattern=r"^[a-z][a-z_]*$")], str | bool]
    api_price: str | None = None
    """Apart from the options, since `launch` does not take it."""

    @property
    def arguments(self) -> list[str]:
        """What follows `planner plan` or `planner launch` to ask the same again."""
        return [self.model, *as_typed(self.options.items())]

    @property
    def with_api_price(self) -> list[str]:
        """The same for `planner plan` or `planner explore`, with the comparison if there is one."""
        return [*self.arguments, *(["--api-price", self.api_price] if self.api_price else [])]


def as_typed(options: Iterable[tuple[str, object]]) -> list[str]:
    """The words of a command line that gives these options."""
    words = []
    for name, value in options:
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), str(value)]
    return words
