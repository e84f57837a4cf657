"""What the user docs promise: their examples, and the flags, JSON keys and Python names shown."""

import re
from typing import get_args

from pydantic import BaseModel

import planner
from tests import manual

REFERENCE = manual.ROOT / "docs" / "reference"
FLAG = re.compile(r"--[\w-]+")
# The class of the answer that each section of answers.md describes.
ANSWERS = {
    "plan": ["Plan"],
    "frontier": ["Frontier"],
    "estimate": ["Estimate"],
    "capacity": ["Capacity"],
    "replay": ["Replay"],
    "schedule": ["Schedule"],
    "whatif": ["WhatIf"],
    "launch": ["Launch"],
    "audit": ["Audit"],
    "show": ["TraceFacts", "TokenFacts"],
    "validate": ["Validation"],
}


def key_paths(kind):
    """Each key that the JSON of this type can have, such as "pools.memory.kv_gib"."""
    if parts := get_args(kind):
        return {path for part in parts for path in key_paths(part)}
    if not (isinstance(kind, type) and issubclass(kind, BaseModel)):
        return set()
    kind.model_rebuild()
    fields = {name: f.annotation for name, f in kind.model_fields.items() if not f.exclude}
    fields |= {name: f.return_type for name, f in kind.model_computed_fields.items()}
    inner = {f"{name}.{path}" for name, held in fields.items() for path in key_paths(held)}
    return {*fields, *inner}


def sections(page):
    """The text under each heading that names a command."""
    text = (REFERENCE / page).read_text("utf-8")
    return dict(re.findall(r"^## `(\w+)`(.*?)(?=^## |\Z)", text, re.DOTALL | re.MULTILINE))


def names_in(text):
    return set(re.findall(r"`(?:planner\.)?(\w+)`", text))


def pages():
    return {
        page.relative_to(manual.ROOT).as_posix(): manual.without_output(blocks)
        for page in manual.USER_PAGES
        if (blocks := manual.blocks_of(page))
    }


def flags():
    def matched(pattern, text):
        return set(FLAG.findall(" ".join(re.findall(pattern, text, re.MULTILINE))))

    in_table, found = r"^\| `(.*?)`", {}
    before_commands = (REFERENCE / "commands.md").read_text("utf-8").partition("\n## `")[0]
    shared = matched(in_table, before_commands)
    for command, text in sections("commands.md").items():
        found[command] = matched(in_table, text) | matched(r"^(?:Shared options|As for)(.*)", text)
        if "It takes every shared option" in text:
            less = matched(r"every shared option except (.*)", text)
            found[command] |= {f for f in shared if not {f, f.replace("--no-", "--")} & less}
    return {command: " ".join(sorted(names)) for command, names in found.items()}


def keys():
    """The page gives keys without their paths, so each is taken at the least depth that has it."""
    found = {}
    for command, text in sections("answers.md").items():
        names = names_in(text.partition("### CSV")[0])
        for answer in ANSWERS[command]:
            paths, shown = key_paths(getattr(planner, answer)), []
            for name in names:
                ending = [path for path in paths if path.rpartition(".")[2] == name]
                depth = min((path.count(".") for path in ending), default=0)
                shown += [path for path in ending if path.count(".") == depth]
            found[answer] = " ".join(sorted(shown))
    return found


def python_names():
    names = names_in((REFERENCE / "python.md").read_text("utf-8"))
    # The page says that a function returns "the class of that name".
    names |= {name.capitalize() for name in names}
    return {"planner": " ".join(sorted(names & set(planner.__all__)))}


def promises():
    return {"pages": pages(), "flags": flags(), "keys": keys(), "python": python_names()}
