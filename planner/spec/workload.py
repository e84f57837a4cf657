"""The requests that a pool serves, with every default filled in."""

from planner.spec.base import Spec
from planner.spec.choices import Role
from planner.spec.errors import InputError
from planner.spec.model import Model

DEFAULT_INPUT = 4000
DEFAULT_OUTPUT = 1000


class Workload(Spec):
    """Lengths in tokens. `context` is the mean over a request's decoding, `longest` its end."""

    role: Role
    input: int
    output: int
    context: float
    longest: int


def workload_of(
    model: Model, role: Role, input: int | None, output: int | None, context: int | None
) -> Workload:
    """Fill in the lengths that were left out. A mean context alone sets the prompt's length."""
    if role == "prefill":
        input = input or context or DEFAULT_INPUT
        output, mean, longest = output or DEFAULT_OUTPUT, float(input), input
    elif context is None:
        input, output = input or DEFAULT_INPUT, output or DEFAULT_OUTPUT
        mean, longest = input + output / 2, input + output
    else:
        # The default output gives way where the context leaves no room for it.
        room = 2 * min(context - 1, model.max_context - context)
        output = output or max(1, min(DEFAULT_OUTPUT, room))
        input = input or max(1, context - output // 2)
        mean, longest = context, max(context, input) + output // 2
    if longest > model.max_context:
        raise InputError(
            f"a request reaches {longest:,} tokens, and {model.title} takes at most "
            f"{model.max_context:,}. Shorten it, or raise max_context in a copy of the model file.",
            option="input" if context is None else "context",
        )
    return Workload(role=role, input=input, output=output, context=mean, longest=longest)
