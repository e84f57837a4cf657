"""`planner sweep`, `planner roofline` and `planner napkin`."""

from typing import Annotated, Any

import typer

import planner
from planner.console.files import checked_outputs
from planner.console.flags import Json, ModelName, argument, takes
from planner.console.output import NO_PLAN, explaining_errors, present
from planner.features.methods.options import Fit, NapkinOptions, PointOptions, SweepOptions
from planner.question.options import ONE_GPU, PLAN
from planner.question.table import Option, rows
from planner.spec import catalogue
from planner.spec.errors import InputError

_GPU = {"gpu": ONE_GPU.but(is_required=True)}
_CSV = {"csv": Option("FILE", "Write the rows as CSV; - for standard output.")}


@takes(_GPU | rows(SweepOptions) | _CSV)
def sweep(model: ModelName, csv: str | None = None, as_json: Json = False, **options: Any) -> None:
    """Tabulate decode over GPU count, TP, microbatch and overlap.

    This is the kernel-table article's method, for models with experts.

    \b
    Example:
      planner sweep deepseek-v3 --gpu h800 --context 5000 --memory 80GiB
    """
    from planner.features.methods.blocks import sweep_csv, sweep_page
    from planner.spec.files import write_text

    with explaining_errors():
        if csv == "-" and as_json:
            raise InputError("standard output holds the JSON. Name a file.", option="csv")
        paths = checked_outputs({"csv": None if csv == "-" else csv}, options.get("kernels"))
        answer = planner.sweep(model, **options)
        if csv == "-":
            typer.echo(sweep_csv(answer), nl=False)
            if answer.reason:
                typer.echo(f"No row: {answer.reason}", err=True)
            raise typer.Exit(0 if answer.rows else NO_PLAN)
        if paths:
            write_text(paths["csv"], sweep_csv(answer))
    present(answer, sweep_page, as_json, good=bool(answer.rows))


@takes({"gpu": ONE_GPU} | rows(Fit) | rows(PointOptions))
def roofline(model: ModelName, as_json: Json = False, **options: Any) -> None:
    """Diagnose which of compute, memory and network is the roof.

    With --points it fits on one platform and scores the others; a failed gate exits 1.

    \b
    Example:
      planner roofline deepseek-v3 --gpu h20 --batch 32 --context 4096 --kv fp8
    """
    from planner.features.methods.blocks import roofline_page, score_page

    with explaining_errors():
        points = options.pop("points", None)
        unused = ("gpu", "eta", "anchor") if points else ("fit_on", "margin")
        for name in (name for name in unused if name in options):
            raise InputError(
                f"does not go {'with' if points else 'without'} --points.", option=name
            )
        if points:
            score = planner.score_roofline(model, points, **options)
            present(score, score_page, as_json, good=score.passes)
        elif options.get("gpu"):
            present(planner.roofline(model, **options), roofline_page, as_json)
        else:
            raise InputError("give --gpu, or a file of --points.")


@takes(_GPU | {"rate": PLAN["rate"].but(is_required=True)} | rows(NapkinOptions))
def napkin(
    model: Annotated[
        str | None, argument("MODEL", "A name, a file, or a size: 8B, 30B-A3B.", catalogue.models)
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Count GPUs on a napkin: to fit, for prefill and for decode.

    \b
    Example:
      planner napkin qwen3-8b --gpu h200 --rate 2 --tpot 50ms
    """
    from planner.features.methods.blocks import napkin_page

    with explaining_errors():
        answer = planner.napkin(model, **options)
    present(answer, napkin_page, as_json)


COMMANDS = {"sweep": sweep, "roofline": roofline, "napkin": napkin}
