"""The requests that a pool serves, with every default filled in."""

from statistics import NormalDist
from typing import Annotated, Self

from pydantic import model_validator

from planner.spec.base import Spec
from planner.spec.choices import Role
from planner.spec.errors import InputError
from planner.spec.model import Model
from planner.spec.traffic import Distribution
from planner.spec.units import MAX_TOKENS, Figure, Fraction, Length, MeanLength, Positive, loaded

DEFAULT_INPUT = 4000
DEFAULT_OUTPUT = 1000
DEFAULT_THINK_TIME = 30.0
DEFAULT_IMAGE_SIZE = "1024x1024"
_NINE_IN_TEN = NormalDist().inv_cdf(0.9)
MAX_IMAGES = 1000
MAX_TURNS = 10_000
MOST_CACHED = 0.999


class Conversation(Spec):
    """Requests whose prompts extend earlier ones."""

    turns: Annotated[int, loaded(1, MAX_TURNS)]
    think_time: Annotated[float, loaded(0, 1e6)]
    """The mean seconds from a reply's end to the next turn."""
    shared_prefix: Annotated[int, loaded(0, MAX_TOKENS)] = 0
    """The tokens with which every prompt starts."""


class Reuse(Spec):
    """A curve of the prefix hit rate against how many seconds of prompts the cache holds."""

    seconds: tuple[Figure, ...]
    hits: tuple[Fraction, ...]
    rate: Positive | None = None
    """The requests a second of its trace, which no replica exceeds."""

    @model_validator(mode="after")
    def _is_a_curve(self) -> Self:
        if not 0 < len(self.seconds) == len(self.hits):
            raise ValueError("needs a hit rate for each number of seconds.")
        return self


class Images(Spec):
    """The images of one prompt. Tokens and encoder FLOPs are summed over them."""

    count: Annotated[int, loaded(1, MAX_IMAGES)]
    size: str
    tokens: Length
    product_flops: Annotated[float, loaded(0, 1e30)]
    attention_flops: Annotated[float, loaded(0, 1e30)]


class Workload(Spec):
    """Lengths in tokens. `context` is the mean over a request's decoding, `longest` its end."""

    role: Role
    input: Length
    output: Length
    context: MeanLength
    longest: Length
    longest_input: Length | None = None
    """Where prompts differ in length."""
    input_sd: Annotated[float, loaded(0, MAX_TOKENS)] = 0.0
    """The standard deviation of the prompts' lengths."""
    prefix_hit: Fraction = 0.0
    """The share of a prompt that is already cached. With either of the next two it is the most that
    could be, and each pool has its own."""
    needs_routing: bool = False
    """Whether that share is a log's, and so is found only by a router that follows prefixes."""
    conversation: Conversation | None = None
    reuse: Reuse | None = None
    """That of a trace whose requests name their blocks."""
    offload: Figure | None = None
    """Bytes of each node's host memory that keep prefixes."""
    images: Images | None = None
    """The lengths include their tokens."""
    max_length: Length | None = None
    """The context limit, if one was asked for. The cache must hold one request that long."""

    @model_validator(mode="after")
    def _holds_its_prefix(self) -> Self:
        if self.conversation and self.conversation.shared_prefix >= self.input:
            raise ValueError("its shared prefix must be shorter than its input.")
        return self

    @property
    def image_tokens(self) -> int:
        return self.images.tokens if self.images else 0

    @property
    def shared_prefix(self) -> int:
        return self.conversation.shared_prefix if self.conversation else 0

    @classmethod
    def of_lengths(cls, role: Role, input: int, output: int) -> Self:
        context, longest = (
            (input, input) if role == "prefill" else (input + output / 2, input + output)
        )
        return cls(role=role, input=input, output=output, context=context, longest=longest)


def workload_of(
    model: Model,
    role: Role,
    input: int | Distribution | None,
    output: int | Distribution | None,
    context: int | None,
    prefix_hit: float = 0.0,
) -> Workload:
    """Fill in the lengths that were left out. A mean context alone sets the prompt's length."""
    limit = model.max_context
    for option, lengths in (("input", input), ("output", output)):
        if isinstance(lengths, Distribution) and (long := lengths.at(_NINE_IN_TEN)) > limit:
            cause = f"one in ten is over {long:,.0f}, and {model.title} takes at most {limit:,}."
            raise InputError(cause, option=option)
    means = [
        round(x.moment(1, limit)) if isinstance(x, Distribution) else x for x in (input, output)
    ]
    workload = _of_means(model, role, means[0], means[1], context, prefix_hit)
    longest, mean_context, input_sd = workload.longest, workload.context, 0.0
    if isinstance(input, Distribution):
        input_sd = max(input.moment(2, limit) - input.moment(1, limit) ** 2, 0) ** 0.5
        longest += max(input.longest - workload.input, 0)
    if isinstance(output, Distribution) and role != "prefill":
        longest += max(output.longest - workload.output, 0)
        # Long replies spend more steps in the batch, so they weigh more in its mean context.
        weighted = workload.input + output.moment(2, limit) / output.moment(1, limit) / 2
        mean_context = context or weighted
    longest = min(longest, limit)
    changes = {"longest": longest, "context": float(min(mean_context, longest))}
    return workload.model_copy(update=changes | {"input_sd": round(input_sd, 1)})


def with_max_length(workload: Workload, model: Model, max_length: int | None) -> Workload:
    """The limit must admit the workload. A prefill server also counts the reply that is asked."""
    if max_length is None:
        return workload
    longest = min(max(workload.longest, workload.input + workload.output), model.max_context)
    if max_length > model.max_context:
        cause = f"{model.title} takes at most {model.max_context:,} tokens, not {max_length:,}."
    elif max_length < longest:
        cause = (
            f"a limit of {max_length:,} tokens would refuse the longest request, of {longest:,}. "
            "Raise it, or shorten the requests."
        )
    else:
        return workload.model_copy(update={"max_length": max_length})
    raise InputError(cause, option="max_length")


def _of_means(
    model: Model,
    role: Role,
    input: int | None,
    output: int | None,
    context: int | None,
    prefix_hit: float,
) -> Workload:
    if role == "prefill" or context is None:
        workload = Workload.of_lengths(
            role, input or context or DEFAULT_INPUT, output or DEFAULT_OUTPUT
        )
    elif input and input > context:
        cause = f"the mean context, {context:,}, cannot be shorter than the input, {input:,}."
        raise InputError(cause, option="context")
    else:
        # The default output gives way where the context leaves no room for it.
        room = min(context, 2 * (model.max_context - context))
        output = output or max(1, min(DEFAULT_OUTPUT, room))
        input, longest = input or max(1, context - output // 2), context + output // 2
        workload = Workload(role=role, input=input, output=output, context=context, longest=longest)
    if workload.longest > model.max_context:
        raise InputError(
            f"a request reaches {workload.longest:,} tokens, and {model.title} takes at most "
            f"{model.max_context:,}. Shorten it, or raise max_context in a copy of the model file.",
            option="input" if context is None else "context",
        )
    return workload.model_copy(update={"prefix_hit": prefix_hit})
