"""The command line. Each command imports what is heavy only when it runs."""

import errno
import io
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import planner
from planner.console.flags import Sectioned
from planner.console.output import BAD_INPUT, BROKEN_PIPE
from planner.console.process import tune_process

GROUPS = {
    "Commands": (
        *("plan", "frontier", "explore", "capacity", "whatif", "schedule", "estimate"),
        *("launch", "audit", "replay", "calibrate", "list", "show"),
    ),
    "Published methods": ("sweep", "roofline", "napkin"),
    "Maintenance of the latency model": ("measure", "validate", "fit"),
}
"""The sections of the help, each with its commands in order."""

FEATURES = (
    *("plan", "capacity", "whatif", "schedule", "estimate", "launch", "audit", "replay"),
    *("explore", "methods", "measure", "accuracy", "catalogue"),
)
"""The folders of `features`. Each one's `command` module lists its commands."""


class _Grouped(TyperGroup):
    # The types of these arguments are click's or typer's own, depending on typer's version.
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in GROUPS.items():
            rows = [
                (name.ljust(width), self.commands[name].get_short_help_str(formatter.width))
                for name in names
                if name in self.commands
            ]
            with formatter.section(title):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_Grouped,
    help="Find the cheapest GPU deployment that serves an LLM within its SLOs.",
    epilog="Start with: planner plan deepseek-v3 --speed 20",
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for feature in FEATURES:
    for name, command in import_module(f"planner.features.{feature}.command").COMMANDS.items():
        app.command(name, cls=Sectioned)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"planner {planner.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _mend_terminal() -> None:
    """Schedulers and containers may close a stream, or give a size of 0 for one unknown."""
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:
            setattr(sys, stream, open(os.devnull, "w", encoding="utf-8"))  # noqa: PTH123, SIM115
    # On Windows, output that is redirected takes a code page, which lacks most characters.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    for size in ("COLUMNS", "LINES"):
        if not os.environ.get(size, "").strip("0"):
            os.environ.pop(size, None)


def main() -> None:
    _mend_terminal()
    tune_process()
    # Typer builds the flags of every command that it has, which takes as long as importing it.
    named = [command for command in app.registered_commands if command.name in sys.argv[1:2]]
    app.registered_commands = named or app.registered_commands
    try:
        app(prog_name="planner")
    except SystemExit as end:
        # Typer and rich both end a broken pipe with status 1, which here says "no plan".
        if isinstance(end.__context__, BrokenPipeError):
            sys.exit(BROKEN_PIPE)
        raise
    except OSError as error:
        # Files that are named have their own messages, so this is a redirection.
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        print(f"Error: standard output: cannot be written: {error.strerror}.", file=sys.stderr)
        # What is still buffered must not be tried again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(BAD_INPUT)
