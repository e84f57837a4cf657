"""What every command does with its answer, its progress and bad input."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import typer

from planner.spec.errors import InputError, flag

if TYPE_CHECKING:
    from planner.report.blocks import Report
    from planner.spec.base import Spec

    Answer = TypeVar("Answer", bound=Spec)

NO_PLAN = 1
BAD_INPUT = 2
BROKEN_PIPE = 141
"""What a shell reports of a program that SIGPIPE ended."""


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        from planner.report.words import printable

        message = f"{flag(error.option)}: {error.cause}" if error.option else str(error)
        # One unwrapped line, so that a path or a name in it can be searched for.
        print(printable(f"Error: {message}", sys.stderr.encoding), file=sys.stderr)
        raise typer.Exit(BAD_INPUT) from None


def json_text(answer: Spec) -> str:
    # By way of pydantic's own JSON, in which an endless time is null.
    return json.dumps(json.loads(answer.model_dump_json()), indent=2) + "\n"


def present(
    answer: Answer,
    draw: Callable[[Answer], Report],
    as_json: bool,
    *,
    good: bool = True,
) -> None:
    if as_json:
        typer.echo(json_text(answer), nl=False)
    else:
        from planner.report.terminal import emit

        emit(draw(answer))
    if not good:
        raise typer.Exit(NO_PLAN)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error, if that is a terminal. It is told the steps done and in all."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(label, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)
