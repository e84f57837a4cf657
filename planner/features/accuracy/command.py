"""`planner validate`, `planner calibrate` and `planner fit`."""

from typing import Annotated, Any

import typer

import planner
from planner.console.flags import Json, argument, takes
from planner.console.output import explaining_errors, present, progress_bar
from planner.features.estimate.options import ESTIMATE
from planner.question.options import ONE_GPU, PLAN
from planner.question.table import Option
from planner.spec import catalogue

Runs = Annotated[str, argument("RUNS.csv", "Measured runs, one a row.")]

_HOLD_OUT = Option(
    "GROUP",
    "Refit without each layout, build, gpu, model or source in turn.",
    complete=("layout", "build", "gpu", "model", "source"),
)


@takes({"hold_out": _HOLD_OUT, "calibration": PLAN["calibration"]})
def validate(runs: Runs, as_json: Json = False, **options: Any) -> None:
    """Set predictions beside measured runs.

    \b
    Example:
      planner validate runs.csv --hold-out gpu
    """
    from planner.features.accuracy.blocks import validation_page

    with explaining_errors(), progress_bar("Predicting") as progress:
        answer = planner.validate(runs, progress=progress, **options)
    present(answer, validation_page, as_json)


@takes({"out": Option("DIR", "Where to write.", unset="in the package, where they ship")})
def fit(runs: Runs, out: str | None = None) -> None:
    """For maintainers: refit the shipped latency model and its ranges.

    It also reads runs_*.csv, labs/, newer/ and kernels/ beside it. For your own runs, use
    calibrate.

    \b
    Example:
      planner fit data/runs.csv
    """
    from planner.features.accuracy import validate as validating

    with explaining_errors(), progress_bar("Fitting") as progress:
        written = validating.fit(runs, out, progress)
    for path in written:
        typer.echo(f"Wrote {path}")


_DEFAULT_OUT = "calibration.toml"
_CALIBRATE = {
    "model": Option(
        "NAME",
        "A catalogue name, model file, config.json or Hugging Face id.",
        complete=(catalogue.models,),
        is_required=True,
    ),
    "gpu": ONE_GPU.but(is_required=True),
    "out": Option("FILE", "Where to write.", unset=_DEFAULT_OUT),
    "engine": ESTIMATE["engine"].but(unset="sglang for its own files, else vllm"),
    **{name: ESTIMATE[name] for name in ("weights", "kv", "tp", "dp", "ep", "pp", "draft_tokens")},
    "replicas": Option("N", "Replicas behind the endpoint.", unset="1"),
    **{
        f"prefill_{name}": Option("N", f"--{name} of the prefill pool, if disaggregated.")
        for name in ("tp", "dp", "ep", "replicas")
    },
}


@takes(_CALIBRATE)
def calibrate(
    files: Annotated[list[str], argument("FILE...", "Benchmark results or runs.")],
    out: str | None = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Adjust the latency model to your own benchmarks.

    It reads results of vLLM and SGLang, saved or pasted from the console, of GuideLLM, AIPerf,
    genai-perf and inference-perf, and runs files.

    \b
    Example:
      planner calibrate results/*.json --model qwen3-32b --gpu h100 --tp 2
    """
    from planner.features.accuracy.blocks import calibration_page

    with explaining_errors(), progress_bar("Fitting"):
        answer = planner.calibrate(files, out=out or _DEFAULT_OUT, overwrite=bool(out), **options)
    present(answer, calibration_page, as_json)


COMMANDS = {"validate": validate, "calibrate": calibrate, "fit": fit}
