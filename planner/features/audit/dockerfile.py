"""The server that a Dockerfile's image starts."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from planner.features.audit.commands import in_container
from planner.features.audit.documents import as_words
from planner.features.audit.environments import Variables
from planner.features.audit.found import Found
from planner.spec.errors import InputError

SIGN = re.compile(r"^[ \t]*(FROM[ \t]+\S|(CMD|ENTRYPOINT)[ \t]+\[)|^from \S+:\S", re.MULTILINE)

_COMMENT = re.compile(r"^[ \t]*(#.*)?\n", re.MULTILINE)
_HEREDOC = re.compile(r"""<<-?["']?(\w+)""")


@dataclass
class _Stage:
    image: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    entrypoint: list[str] | None = None
    command: list[str] = field(default_factory=list)


def servers(text: str) -> Iterator[Found]:
    """Those of the last stage, which is what `docker build` builds."""
    stages: dict[str, _Stage] = {}
    stage, built, has_command = _Stage(), Variables({}), False
    for name, value in _instructions(text):
        if name == "FROM":
            image, *rest = [w for w in built.filled(value).split() if w[:2] != "--"] or [""]
            base = stages.get(image.casefold(), _Stage(image))
            stage, has_command = replace(base, environment=dict(base.environment)), False
            stages |= {alias.casefold(): stage for alias in rest[1:2]}
        elif name in ("ARG", "ENV"):
            pairs = {key: built.filled(setting) for key, setting in _pairs(value)}
            built.values |= pairs
            stage.environment |= pairs if name == "ENV" else {}
        elif name == "CMD":
            stage.command, has_command = _argv(value), True
        elif name == "ENTRYPOINT":
            # A new entrypoint drops the command of the stage before.
            stage.entrypoint, stage.command = _argv(value), stage.command if has_command else []
    image = stage.image if stage.entrypoint is None else ""
    for server in in_container(image, stage.entrypoint, stage.command, stage.environment):
        if not server.flags.values.keys() & {"model", "file"}:
            raise InputError("leaves the server's flags to docker run. Give the whole command.")
        yield replace(server, place="its command")


def _instructions(text: str) -> Iterator[tuple[str, str]]:
    lines = iter(re.sub(r"\\[ \t]*\n", "", _COMMENT.sub("", f"{text}\n")).split("\n"))
    for line in lines:
        name, value = [*line.split(maxsplit=1), "", ""][:2]
        yield name.upper(), value.strip()
        for end in _HEREDOC.findall(value) if name.upper() in ("RUN", "COPY") else ():
            next((body for body in lines if body.strip() == end), None)


def _pairs(value: str) -> Iterator[tuple[str, str]]:
    words = as_words(value)
    if words[1:] and "=" not in words[0]:
        yield words[0], " ".join(words[1:])
    else:
        yield from (word.partition("=")[::2] for word in words if "=" in word)


def _argv(value: str) -> list[str]:
    """The exec form is JSON. Anything else is run by a shell."""
    if value.startswith("["):
        with suppress(ValueError, RecursionError):
            return as_words(json.loads(value))
        raise InputError("has a CMD or an ENTRYPOINT that is not valid JSON. Correct its quotes.")
    return ["sh", "-c", value]
