"""Options that several commands share. Values stay text: the API parses them, units and all."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from planner.spec.errors import InputError

Command = TypeVar("Command", bound=Callable[..., None])


def option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="A catalogue name or a model file.")
]
Source = Annotated[
    str, typer.Argument(metavar="MODEL", help="A catalogue name, a model file or a scenario file.")
]
Input = Annotated[str | None, option("TOKENS", "Tokens in a prompt, such as 4k. Default: 4000.")]
Output = Annotated[str | None, option("TOKENS", "Tokens in a reply. Default: 1000.")]
Context = Annotated[str | None, option("TOKENS", "Mean context. Default: input + output/2.")]
Role = Annotated[str | None, option("NAME", "both, decode or prefill. Default: both.")]
Kernels = Annotated[
    str | None, option("DIR", "Time decode from the measured kernel tables in this folder.")
]

_QUESTION: dict[str, Any] = {
    "speed": Annotated[str | None, option("TOK/S", "Output tokens a second for each user.")],
    "tpot": Annotated[str | None, option("TIME", "Time per output token, such as 50ms.")],
    "ttft": Annotated[str | None, option("TIME", "Time to the first token, such as 2s.")],
    "rate": Annotated[str | None, option("REQ/S", "Demand, in requests a second.")],
    "users": Annotated[str | None, option("N", "Demand, in requests that run at once.")],
    "input": Input,
    "output": Output,
    "context": Context,
    "gpu": Annotated[
        list[str] | None, option("A,B", "GPU names or files. Default: all that have a price.")
    ],
    "price": Annotated[list[str] | None, option("GPU=USD", "Your price per GPU-hour: h200=3.2.")],
    "prices": Annotated[
        str | None, option("BASIS", "on-demand (default), on-demand-low, reserved or owned.")
    ],
    "max_gpus": Annotated[str | None, option("N", "The most GPUs in the whole plan.")],
    "budget": Annotated[str | None, option("USD", "The most dollars an hour.")],
    "engine": Annotated[
        list[str] | None, option("A,B", "vllm, sglang, trtllm (default: the best), or custom.")
    ],
    "weights": Annotated[
        list[str] | None, option("A,B", "bf16, fp8, fp4 or int4. Default: as published.")
    ],
    "kv": Annotated[list[str] | None, option("A,B", "bf16, fp8 (default: the better), or fp4.")],
    "overlap": Annotated[
        list[str] | None, option("A,B", "none, single-batch or two-microbatch. Default: the best.")
    ],
    "role": Role,
    "link_load": Annotated[str | None, option("SHARE", "How busy a link may be. Default: 0.8.")],
    "headroom": Annotated[
        str | None, option("SHARE", "Capacity kept spare at --rate. Default: 0.15.")
    ],
    "kernels": Kernels,
}


def takes_a_question(command: Command) -> Command:
    """Declare the options of `plan` for a command that takes them as keyword arguments."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    source, *own, _ = inspect.signature(command).parameters.values()
    shared = [
        inspect.Parameter(n, keyword, default=None, annotation=a) for n, a in _QUESTION.items()
    ]
    parameters = [source, *shared, *(parameter.replace(kind=keyword) for parameter in own)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def question_options(given: dict[str, Any]) -> dict[str, Any]:
    """The API's options. A list may be given with commas, or by repeating its flag."""
    options = {
        k: ",".join(v) if isinstance(v, list) else v for k, v in given.items() if v is not None
    }
    if "price" in options:
        options["price"] = dict(
            _price(pair, options.get("gpu")) for pair in options["price"].split(",")
        )
    return options


def _price(pair: str, gpus: str | None) -> tuple[str, str]:
    name, equals, price = pair.rpartition("=")
    if equals:
        return name, price
    raise InputError(
        f'"{pair}" names no GPU. Write it like {(gpus or "h200").split(",")[0]}=3.20.',
        option="price",
    )
