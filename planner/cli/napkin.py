"""`planner napkin`."""

from typing import Annotated, Any

import typer

import planner
from planner.cli.completion import (
    MODELS,
    one_of,
)
from planner.cli.options import (
    Gpu,
    Input,
    Json,
    Kv,
    Output,
    Speed,
    Tpot,
    Weights,
    given,
    option,
    takes,
)
from planner.cli.output import explaining_errors, present
from planner.methods.defaults import MBU, MFU, OVERHEAD

_OPTIONS: dict[str, Any] = {
    "tpot": Tpot,
    "speed": Speed,
    "input": Input,
    "output": Output,
    "weights": Weights,
    "kv": Kv,
    "mfu": Annotated[str | None, option("SHARE", f"Of peak compute in prefill. Default: {MFU}.")],
    "mbu": Annotated[str | None, option("SHARE", f"Of peak bandwidth in decode. Default: {MBU}.")],
    "overhead": Annotated[str | None, option("X", f"Factor on memory. Default: {OVERHEAD}.")],
    "memory": Annotated[str | None, option("SIZE", "Memory of a GPU, such as 141GB.")],
    "parameters": Annotated[str | None, option("N", "Parameters in all, such as 8B.")],
    "active_parameters": Annotated[str | None, option("N", "Parameters that a token passes.")],
    "layers": Annotated[str | None, option("N", "Layers.")],
    "hidden": Annotated[str | None, option("N", "Hidden size.")],
    "kv_bytes": Annotated[str | None, option("N", "Bytes of KV cache a token, such as 144Ki.")],
}


@takes(_OPTIONS)
def napkin(
    model: Annotated[
        str | None,
        typer.Argument(
            metavar="MODEL",
            help="A name, a file, or a size: 8B, 30B-A3B.",
            autocompletion=one_of(MODELS),
        ),
    ] = None,
    *,
    gpu: Gpu,
    rate: Annotated[str, option("REQ/S", "Demand, in requests a second.")],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Count GPUs on a napkin: to fit, for prefill and for decode.

    \b
    Example:
      planner napkin qwen3-8b --gpu h200 --rate 2 --tpot 50ms
    """
    from planner.report.napkin import napkin_page

    with explaining_errors():
        answer = planner.napkin(model, gpu=gpu, rate=rate, **given(options))
    present(answer, napkin_page, as_json)
