"""`planner explore`."""

import signal
from typing import Annotated, Any

import typer

import planner
from planner.console.flags import argument, takes
from planner.console.output import explaining_errors
from planner.features.explore.options import OF_PLAN, PORT
from planner.question.options import OUTPUT
from planner.question.table import Option
from planner.spec import catalogue

_MODEL = argument(
    "[MODEL]", "As for plan. Default: an example.", catalogue.models, catalogue.scenarios
)
_NO_BROWSER = Option("", "Only print the address.", OUTPUT, kind=bool)


@takes(OF_PLAN | {"port": PORT, "no_browser": _NO_BROWSER})
def explore(
    model: Annotated[str | None, _MODEL] = None, no_browser: bool = False, **options: Any
) -> None:
    """Ask question after question, in a page that plans again at each change.

    It serves on 127.0.0.1 until Ctrl-C, and needs no network. The same server is a JSON API, which
    /openapi.json describes.

    \b
    Example:
      planner explore llama-3.3-70b --speed 30 --rate 2M/day
    """

    def announce(url: str) -> None:
        typer.echo(f"Exploring at {url} until Ctrl-C.")

    # A closed terminal must also delete the uploads.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with explaining_errors():
        planner.explore(model, browser=not no_browser, on_start=announce, **options)


COMMANDS = {"explore": explore}
