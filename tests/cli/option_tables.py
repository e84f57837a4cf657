"""Rewrites the manual's reference of commands from their options in the code.

python -m tests.cli.option_tables

Each option is described once. A command names those that an earlier table has in the same words.
"""

import re
from pathlib import Path

import typer

from planner.cli import app
from planner.question.options import OUTPUT, PLAN, SECTIONS, START, Service
from planner.question.table import rows

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference" / "commands.md"
COMMANDS = typer.main.get_command(app).commands
SHARED = [own for own in COMMANDS["plan"].params if own.param_type_name == "option"]


def marked(text):
    return re.sub(r"--[\w-]*\w|'.*?<=.*?'", r"`\g<0>`", text).replace("|", "\\|")


def row(parameter):
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    is_flag = parameter.param_type_name == "option"
    name = f"{flags} {parameter.metavar or ''}".strip() if is_flag else parameter.metavar
    means = parameter.help + (" Required." if is_flag and parameter.required else "")
    cells = [f"`{name}`".replace("|", "\\|"), marked(means.removesuffix("."))]
    return f"| {' | '.join(cells)} |"


def table(parameters):
    return "\n".join(["| Option | Means |", "|---|---|", *map(row, parameters)])


def listed(parameters):
    return ", ".join(f"`{own.opts[0]}`" for own in parameters)


def scope(option):
    if option.name in rows(Service):
        return "service"
    return PLAN[option.name].scope if option.name in PLAN else "run"


def panel(option):
    return option.rich_help_panel or (OUTPUT if option.name == "export" else START)


def shared():
    for title in SECTIONS:
        yield f"### {title}"
        yield table(own for own in SHARED if panel(own) == title)
    top, gpu, run = ([o for o in SHARED if scope(o) == s] for s in ("settings", "gpu", "run"))
    yield "### In a scenario"
    yield (
        f"- At the top level: {listed(top)}.\n"
        f"- In `[gpu.NAME]`: {listed(gpu)}.\n"
        f"- Only on the command line: {listed(run)}.\n"
        "- In `[[service]]`: all the others."
    )


def section(name, described):
    """`described` has the command under which each row so far stands, and gains this one's."""
    command = COMMANDS[name]
    yield marked(command.help.partition("\b")[0].strip().split("\n\n")[0])
    same = [own for own in command.params if row(own) in map(row, SHARED)]
    lacking = [own for own in SHARED if own.name not in [p.name for p in command.params]]
    if len(lacking) < len(same):
        yield "It takes every shared option" + (f" except {listed(lacking)}." if lacking else ".")
    elif same:
        yield f"Shared options: {listed(same)}."
    # The page's first paragraph describes the argument MODEL.
    others = [own for own in command.params if own not in same and own.opts != ["model"]]
    for earlier in dict.fromkeys(described.values()):
        if repeated := [own for own in others if described.get(row(own)) == earlier]:
            yield f"As for [`{earlier}`](#{earlier}): {listed(repeated)}."
    if new := [own for own in others if row(own) not in described]:
        yield table(new)
    described |= {row(own): name for own in new if own.param_type_name == "option"}


def rewritten(page):
    described = {}

    def between(found):
        parts = shared() if found[1] == "shared" else section(found[1], described)
        return "\n\n".join([f"<!-- {found[1]} -->", *parts, "<!-- end -->"])

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", between, page, flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text("utf-8")), encoding="utf-8")
