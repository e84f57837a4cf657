"""`planner calibrate`."""

from typing import Annotated, Any

import typer

import planner
from planner.cli.completion import (
    ENGINES,
    MODELS,
    one_of,
)
from planner.cli.options import WAYS, Gpu, Json, Kv, Weights, given, option, takes
from planner.cli.output import explaining_errors, present, progress_bar

_LAYOUT: dict[str, Any] = {
    "engine": Annotated[
        str | None, option("NAME", "Default: sglang for its own files, else vllm.", one_of(ENGINES))
    ],
    "weights": Weights,
    "kv": Kv,
    **WAYS,
    "replicas": Annotated[str | None, option("N", "Replicas behind the endpoint. Default: 1.")],
    "draft_tokens": Annotated[str | None, option("N", "Tokens of multi-token prediction.")],
    **{
        f"prefill_{name}": Annotated[
            str | None, option("N", f"--{name} of a separate prefill pool.")
        ]
        for name in ("tp", "dp", "ep", "replicas")
    },
}


@takes(_LAYOUT)
def calibrate(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Benchmark results or runs.")
    ],
    model: Annotated[
        str,
        option(
            "NAME", "A catalogue name, model file, config.json or Hugging Face id.", one_of(MODELS)
        ),
    ],
    gpu: Gpu,
    out: Annotated[str, option("FILE", "Default: calibration.toml.")] = "calibration.toml",
    as_json: Json = False,
    **layout: Any,
) -> None:
    """Adjust the latency model to your own benchmarks.

    It reads results of vLLM, SGLang, GuideLLM, AIPerf and genai-perf, and runs files.

    \b
    Example:
      planner calibrate results/*.json --model qwen3-32b --gpu h100 --tp 2
    """
    from planner.report.calibration import calibration_page

    with explaining_errors(), progress_bar("Fitting"):
        answer = planner.calibrate(files, model=model, gpu=gpu, out=out, **given(layout))
    present(answer, calibration_page, as_json)
