"""`planner list` and `planner show`."""

from typing import Annotated

import typer

import planner
from planner.cli.options import Json
from planner.cli.output import explaining_errors, present


def list_catalogue(as_json: Json = False) -> None:
    """List the models, GPUs and scenarios of the catalogue.

    \b
    Example:
      planner list
    """
    from planner.report.catalogue import catalogue_page

    present(planner.catalogue(), catalogue_page, as_json)


def show(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A model or GPU, or its file.")],
    as_json: Json = False,
) -> None:
    """Give one model's or GPU's figures.

    \b
    Example:
      planner show deepseek-v3
    """
    from planner.report.catalogue import entry_page

    with explaining_errors():
        answer = planner.show(name)
    present(answer, entry_page, as_json)
