"""Rewrites the manual's reference of commands from their options in the code.

python -m tests.cli.option_tables
"""

import re
from pathlib import Path

import typer

from planner.cli import app
from planner.question.options import OUTPUT, PLAN, SECTIONS, START, Service
from planner.question.table import rows

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference" / "commands.md"
COMMANDS = typer.main.get_command(app).commands
KEY_OF = {"service": "`[[service]]`", "settings": "top level", "gpu": "`[gpu.NAME]`", "run": ""}
# A command with so many of plan's options refers to that table for them.
MANY = 15


def marked(text):
    return re.sub(r"--[\w-]*\w|'.*?<=.*?'", r"`\g<0>`", text).replace("|", "\\|")


def cells(parameter):
    means, _, default = parameter.help.removesuffix(".").partition("Default: ")
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    is_flag = parameter.param_type_name == "option"
    name = f"{flags} {parameter.metavar or ''}".strip() if is_flag else parameter.metavar
    default = "needed" if parameter.required else default
    return [f"`{name}`".replace("|", "\\|"), marked(default), marked(means.removesuffix(". "))]


def table(head, body):
    return "\n".join(f"| {' | '.join(line)} |" for line in (head, ["---"] * len(head), *body))


def of_plan():
    for section in SECTIONS:
        yield [f"**{section}**", "", "", ""]
        for own in COMMANDS["plan"].params:
            if (own.rich_help_panel or (OUTPUT if own.name == "export" else START)) == section:
                scope = PLAN[own.name].scope if own.name in PLAN else "run"
                yield [*cells(own), KEY_OF["service" if own.name in rows(Service) else scope]]


def listed(parameters):
    return ", ".join(f"`{own.opts[0]}`" for own in parameters)


def section(name):
    command, plan = COMMANDS[name], COMMANDS["plan"].params
    yield from (marked(own) for own in command.help.partition("\b")[0].strip().split("\n\n"))
    if name == "plan":
        yield table(["Option", "Default", "Means", "Key"], of_plan())
        return
    flags = [own for own in plan if own.param_type_name == "option"]
    same = [own for own in command.params if cells(own) in map(cells, flags)]
    lacking = [own for own in flags if own.name not in [p.name for p in command.params]]
    if len(same) < MANY:
        same = []
    elif len(lacking) < len(same):
        yield f"It has the options of [`plan`](#plan), less {listed(lacking)}; and these:"
    else:
        yield f"Of [`plan`](#plan)'s options it has {listed(same)}; and these:"
    others = (cells(own) for own in command.params if own not in same)
    yield table(["Option", "Default", "Means"], others)


def rewritten(page):
    def between(found):
        return "\n\n".join([f"<!-- {found[1]} -->", *section(found[1]), "<!-- end -->"])

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", between, page, flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text("utf-8")), encoding="utf-8")
