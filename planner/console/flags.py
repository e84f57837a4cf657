"""From rows of options to flags, their help and their completion. Values stay text: the API parses
them, units and all."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from planner.question.options import OUTPUT, SECTIONS, START
from planner.question.table import Option
from planner.spec import catalogue

Command = Callable[..., None]
Names = str | Callable[[], Iterable[str]]

_FLAGS_ON_A_SCREEN = 30


def _completer(sources: Iterable[Names], *, is_list: bool = False) -> Callable[[str], list[str]]:
    """Names are looked up only when the shell asks. Where none matches, it offers file names."""

    def complete(incomplete: str) -> list[str]:
        *earlier, last = incomplete.split(",") if is_list else [incomplete]
        names = (name for s in sources for name in ([s] if isinstance(s, str) else s()))
        fitting = (name for name in names if name.startswith(last) and name not in earlier)
        return [",".join([*earlier, name]) for name in fitting]

    return complete


def argument(metavar: str, help: str, *complete: Names) -> Any:
    return typer.Argument(metavar=metavar, help=help, autocompletion=_completer(complete))


Json = Annotated[
    bool, typer.Option("--json", help="Print one JSON object.", rich_help_panel=OUTPUT)
]
ModelName = Annotated[
    str,
    argument(
        "MODEL", "A catalogue name, model file, config.json or Hugging Face id.", catalogue.models
    ),
]
ModelOrScenario = Annotated[
    str,
    argument(
        "MODEL",
        "A catalogue name, model file, config.json, Hugging Face id or scenario.",
        catalogue.models,
        catalogue.scenarios,
    ),
]


def _parameter(name: str, row: Option) -> inspect.Parameter:
    default = row.stated_default
    text = f"{row.help} Default: {default}.".strip() if default else row.help
    kind: Any = list[str] if _has_commas(row) or row.repeats else str
    spellings = []
    if row.is_switch:
        # Only a scenario's key can be on already, and so need turning off.
        kind, spellings = bool, [] if row.scope == "settings" else [f"--{name.replace('_', '-')}"]
    flag = typer.Option(
        *spellings,
        metavar=row.metavar or None,
        help=text,
        show_default=False,
        autocompletion=_completer((*row.choices, *row.complete), is_list=row.is_list),
        rich_help_panel=row.section,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if row.is_required else None,
        annotation=Annotated[kind if row.is_required else kind | None, flag],
    )


def _has_commas(row: Option) -> bool:
    """True for a comma-separated list, which may also be given by repeating its flag."""
    return (row.is_list or row.scope == "gpu") and not row.repeats


def takes(table: Mapping[str, Option]) -> Callable[[Command], Command]:
    """Give a command a flag for each row. It gets those that were typed, as keywords."""

    def declare(command: Command) -> Command:
        @wraps(command)
        def run(**values: Any) -> None:
            typed = {name: value for name, value in values.items() if value is not None}
            lists = (name for name in typed if name in table and _has_commas(table[name]))
            command(**typed | {name: ",".join(typed[name]) for name in lists})

        first, *others = inspect.signature(command).parameters.values()
        parameters = [
            first,
            *(_parameter(name, row) for name, row in table.items()),
            *(
                other.replace(kind=other.KEYWORD_ONLY)
                for other in others
                if other.name not in table and other.kind is not other.VAR_KEYWORD
            ),
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in parameters}
        return run

    return declare


class Sectioned(TyperCommand):
    """Help that is longer than a screen has sections. A flag that names none comes first."""

    # Typer's older releases take these types from click, and its newer ones have their own.
    def format_options(self, ctx: Any, formatter: Any) -> None:
        if len(self.params) <= _FLAGS_ON_A_SCREEN:
            super().format_options(ctx, formatter)
            return
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", *SECTIONS)}
        for parameter in self.get_params(ctx):
            title = getattr(parameter, "rich_help_panel", None) or START
            if parameter.param_type_name == "argument":
                title = "Arguments"
            elif parameter.name == "help":
                title = OUTPUT
            sections[title].append(parameter.get_help_record(ctx))
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
