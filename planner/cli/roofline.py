"""`planner roofline`."""

from typing import Annotated, Any

import planner
from planner.cli.completion import (
    GPUS,
    one_of,
)
from planner.cli.options import Json, Kv, ModelName, Weights, option, takes
from planner.cli.output import explaining_errors, present
from planner.methods.defaults import ETA, MARGIN
from planner.spec.errors import InputError

_POINT: dict[str, Any] = {
    "batch": Annotated[str | None, option("N", "Sequences per GPU; prompts in prefill.")],
    "context": Annotated[str | None, option("TOKENS", "Mean context; in prefill, a prompt.")],
    "positions": Annotated[str | None, option("N", "Positions verified a step. Default: 1.")],
    "accepted": Annotated[str | None, option("TOKENS", "Tokens that a step yields. Default: 1.")],
    "role": Annotated[
        str | None, option("NAME", "decode (default) or prefill.", one_of("decode", "prefill"))
    ],
    "kv": Kv,
    "weights": Weights,
    "active_parameters": Annotated[str | None, option("N", "Such as 37B. Default: the shape's.")],
    "weight_bytes": Annotated[str | None, option("SIZE", "Weights read a step, such as 37GB.")],
    "distinct_experts": Annotated[
        str | None, option("EP", "Read the distinct experts hit, spread over this many GPUs.")
    ],
    "dispatch_scale": Annotated[
        str | None, option("X", "All-to-all bytes over 16-bit. Default: 1.")
    ],
    "remote_share": Annotated[str | None, option("SHARE", "Of them, on the network. Default: 0.")],
    "link_latency": Annotated[str | None, option("TIME", "Per expert layer, such as 40us.")],
}


@takes(_POINT)
def roofline(
    model: ModelName,
    gpu: Annotated[
        str | None, option("NAME", "A catalogue name or a GPU file.", one_of(GPUS))
    ] = None,
    eta: Annotated[
        str | None, option("SHARE", f"Default: {ETA['decode']}, or {ETA['prefill']} in prefill.")
    ] = None,
    anchor: Annotated[
        str | None,
        option(
            "TOK/S",
            "Fit eta to tok/s per GPU measured here, or at gpu=h800,batch=96,...,measured=1850.",
        ),
    ] = None,
    points: Annotated[
        str | None, option("FILE", "A CSV of measured points to fit and score.")
    ] = None,
    fit_on: Annotated[
        str | None, option("GPU", "With --points. Default: the first row's.", one_of(GPUS))
    ] = None,
    margin: Annotated[str | None, option("SHARE", f"With --points. Default: {MARGIN}.")] = None,
    as_json: Json = False,
    **point: Any,
) -> None:
    """Diagnose which of compute, memory and network is the roof.

    With --points it fits on one platform and scores the others; a failed gate exits 1.

    \b
    Example:
      planner roofline deepseek-v3 --gpu h20 --batch 32 --context 4096 --kv fp8
    """
    from planner.report.roofline import roofline_page, score_page

    with explaining_errors():
        unused = (
            {"gpu": gpu, "eta": eta, "anchor": anchor}
            if points
            else {"fit_on": fit_on, "margin": margin}
        )
        for name in (name for name, value in unused.items() if value is not None):
            raise InputError(
                f"does not go {'with' if points else 'without'} --points.", option=name
            )
        if points:
            score = planner.score_roofline(model, points, fit_on=fit_on, margin=margin, **point)
            present(score, score_page, as_json, good=score.passes)
        elif gpu:
            answer = planner.roofline(model, gpu=gpu, eta=eta, anchor=anchor, **point)
            present(answer, roofline_page, as_json)
        else:
            raise InputError("give --gpu, or a file of --points.")
