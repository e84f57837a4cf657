"""`planner list` and `planner show`."""

from typing import Annotated, Any

import typer

import planner
from planner.console.flags import Json, argument, takes
from planner.console.output import explaining_errors, present, progress_bar
from planner.question.options import PLAN
from planner.spec import catalogue
from planner.spec.errors import InputError


def list_catalogue(as_json: Json = False) -> None:
    """List the models, GPUs, clouds and scenarios of the catalogue.

    \b
    Example:
      planner list
    """
    from planner.features.catalogue.blocks import catalogue_page

    present(planner.catalogue(), catalogue_page, as_json)


_LENGTHS = {
    name: PLAN[name].but(help=f"A {of}'s mean, for a log that counts no requests.", unset=None)
    for name, of in (("input", "prompt"), ("output", "reply"))
}


@takes({name: PLAN[name] for name in ("scale", "trace_model")} | _LENGTHS)
def show(
    name: Annotated[
        str,
        argument(
            "NAME",
            "A model, GPU or cloud; a file, a config.json, a Hub id or a trace.",
            catalogue.models,
            catalogue.gpus,
            catalogue.clouds,
        ),
    ],
    as_json: Json = False,
    as_toml: Annotated[bool, typer.Option("--toml", help="Print a model as a model file.")] = False,
    **options: Any,
) -> None:
    """Give one model's, GPU's, cloud's or request trace's figures.

    \b
    Example:
      planner show deepseek-v3
      planner show aws
      planner show Qwen/Qwen3-8B --toml > mine.toml
      planner show scenarios/bursty-trace.csv --scale 10
    """
    from planner.features.catalogue.blocks import entry_page, model_file

    with explaining_errors():
        if as_toml and as_json:
            raise InputError("give --toml or --json, not both.")
        with progress_bar("Reading") as progress:
            answer = planner.show(name, progress=progress, **options)
        if as_toml:
            if not isinstance(answer, planner.ModelFacts):
                kind = {planner.Gpu: "GPU", planner.Cloud: "cloud"}.get(type(answer), "trace")
                raise InputError(f"writes models, and {name} is a {kind}.", option="toml")
            typer.echo(model_file(answer), nl=False)
            return
    present(answer, entry_page, as_json)


COMMANDS = {"list": list_catalogue, "show": show}
