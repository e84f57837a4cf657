"""`planner launch`."""

from typing import Annotated, Any

import typer

import planner
from planner.console.flags import Json, argument, takes
from planner.console.output import NO_PLAN, explaining_errors, present, progress_bar
from planner.question.options import AIMS, OUTPUT, PLAN
from planner.question.table import Option
from planner.spec import catalogue
from planner.spec.choices import Format

_CHECKPOINT = Option(
    "[SERVICE=]ID", "A Hugging Face id or a folder.", unset="as published", repeats=True
)
_TARGET = {
    "format": Option(
        "FORMAT", "script, compose, kubernetes or kserve.", OUTPUT, "script", kind=Format
    ),
    "image": Option(
        "[FOR=]IMAGE",
        "The servers' container image. FOR is an engine, a GPU, router or front-door.",
        OUTPUT,
        unset="the engine's own",
        repeats=True,
    ),
    "namespace": Option("NAME", "The Kubernetes namespace.", OUTPUT, unset="kubectl's"),
    "rdma_resource": Option(
        "NAME",
        "The RDMA resource of pods that cross machines.",
        OUTPUT,
        unset="the cloud's, or rdma/ib",
    ),
    "listen": Option(
        "ADDRESS",
        "Open a front door on this IP address. It needs an API key.",
        OUTPUT,
        unset="closed",
    ),
    "prometheus": Option(
        "URL",
        "The Prometheus that reports a schedule's queue to KEDA; or none.",
        OUTPUT,
        unset="prometheus-operated in the namespace monitoring",
    ),
    "hold_peak": Option(
        "", "Run a schedule's busiest hour all day, in any format.", OUTPUT, kind=bool
    ),
}


@takes({"checkpoint": _CHECKPOINT} | PLAN | AIMS | _TARGET)
def launch(
    source: Annotated[
        str,
        argument(
            "PLAN",
            "The JSON of a saved plan or schedule, a model or a scenario.",
            catalogue.models,
            catalogue.scenarios,
        ),
    ],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Print a script or a manifest that starts a plan's servers.

    It includes the routers, and a script has a benchmark that tests the plan. Given a model or a
    scenario, it plans first, with the options of plan. On Kubernetes, a saved schedule scales by
    the hour with KEDA. Exits 1 if there is no plan.

    \b
    Example:
      planner launch qwen3-32b --speed 30 --rate 5 --engine vllm
      planner launch plan.json --checkpoint /models/qwen3-32b > launch.sh
      planner launch plan.json --format kubernetes > servers.yaml
      planner launch schedule.json --format kubernetes > servers.yaml
    """
    from planner.features.launch.script import nothing_to_launch
    from planner.report.terminal import emit

    with explaining_errors(), progress_bar("Solving"):
        answer = planner.launch(source, **options)
    if as_json:
        present(answer, nothing_to_launch, as_json)
    elif answer.commands:
        # Not by way of rich, which would wrap it.
        typer.echo(answer.text, nl=False)
    if not answer.commands:
        emit(nothing_to_launch(answer), stderr=True)
        raise typer.Exit(NO_PLAN)


COMMANDS = {"launch": launch}
