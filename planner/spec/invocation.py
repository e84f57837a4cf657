"""The model and options that made a plan, kept as the command line takes them."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from planner.spec.base import Map, Spec
from planner.spec.errors import flag


class Invocation(Spec):
    model: str
    """A model or a scenario, as it was named."""
    options: Map[Annotated[str, Field(pattern=r"^[a-z][a-z_]*$")], str | bool]

    @property
    def arguments(self) -> list[str]:
        """What follows `planner plan` or `planner launch` to ask the same again."""
        return [self.model, *as_typed(self.options.items())]


def as_typed(options: Iterable[tuple[str, object]]) -> list[str]:
    """The words of a command line that gives these options."""
    words = []
    for name, value in options:
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), str(value)]
    return words
