"""The servers that a command line, a script or a deployment file starts."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from planner.engines.launching.arguments import AS_IT_RUNS
from planner.features.audit import (
    compose,
    dockerfile,
    dynamo,
    kubernetes,
    ray_serve,
    shell,
    skypilot,
    slurm,
    systemd,
)
from planner.features.audit.commands import ENGINE_SIGN, MAX_COMMANDS, in_container
from planner.features.audit.documents import load_yaml
from planner.features.audit.found import Found
from planner.features.audit.holdings import settled
from planner.features.audit.pasted import plain, straightened
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, listed, located, shortened
from planner.spec.files import read_text, user_path
from planner.spec.units import MIB

MAX_SOURCE_BYTES = 16 * MIB
MAX_LINES = 500_000

_YAML = re.compile(
    r"""^[ \t{-]*+["'\u201c]?(apiVersion|services|commands|applications)["'\u201d]?\s*:""",
    re.MULTILINE,
)
# Any other YAML, which a shell would misread: it has keys at the margin, and the first line is one.
_OTHER_YAML = re.compile(
    r"""(?:\s*+(?:#|---).*\n)*+\s*+(?:[-{\[]\s*)?"?[a-z][\w.-]*"?:\s|(?s:.*)^(?:run|resources|image|replica\w+):\s""",
    re.MULTILINE,
)
_SUPERVISOR = re.compile(r"^\[program:", re.MULTILINE)
# The command that printed a manifest, or that applies it from a here-document.
_AROUND_YAML = re.compile(rf"^(?:{shell.PROMPT}.*|(?:cat|kubectl) .*<<.*|EOF|//.*)$", re.MULTILINE)
_HELM = re.compile(r"\{\{-?\s*(\.|include|if|range|toYaml)")
_NONE = (
    "starts no server that the planner knows: vllm serve, sglang serve, sglang.launch_server, "
    "trtllm-serve, Dynamo's workers, or vLLM's image with flags. If it calls a script, give "
    f"that, with the variables that it is passed set at its top; or {AS_IT_RUNS}."
)
_NONE_IN_YAML = (
    "has no server in a form that the planner reads. If it holds a Helm chart's values, give "
    f"what helm template prints. Otherwise {AS_IT_RUNS}."
)


def servers_in(source: Reference, gpu: Reference | None = None) -> tuple[list[Found], str]:
    """Return the servers and the source's text. Errors never quote a command: it may hold a key.

    `gpu` is --gpu, for a source that offers a choice.
    """
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a command or a path, not a {type(source).__name__}.")
    text = os.fspath(source)
    path = user_path(text)
    is_text = isinstance(source, str) and re.search(r"\s", text) and not os.path.exists(path)  # noqa: PTH110
    if is_text and (ENGINE_SIGN.search(text) or re.search(r"\s-|=", text)):
        place, path = "the command", Path("command")
    else:
        path = Path("/dev/stdin") if text == "-" else path
        text, place = read_text(path, limit=MAX_SOURCE_BYTES), str(path)
    with located(place=place):
        if text.count("\n") > MAX_LINES:
            raise InputError(f"has more than {MAX_LINES:,} lines.")
        if not (found := list(islice(_servers(plain(text), path, gpu), MAX_COMMANDS + 1))):
            raise InputError(_NONE)
        if len(found) > MAX_COMMANDS:
            raise InputError(f"has more than {MAX_COMMANDS:,} commands that start a server.")
        found = _started(found)
    found = [replace(s, place=f"{place}, {s.place}", folder=path.parent) for s in found]
    return settled(found), text


def _started(found: list[Found]) -> list[Found]:
    if not (stopped := [shortened(server.place) for server in found if not server.count]):
        return found
    doubt = f"0 replicas are asked for by {listed(stopped[:5])}"
    if len(stopped) == len(found):
        raise InputError(f"starts no server: {doubt}.")
    return [server.doubting(f"{doubt}, so that is left out.") for server in found if server.count]


def _servers(text: str, path: Path, gpu: Reference | None) -> Iterator[Found]:
    is_script = text.startswith("#!")
    if not is_script and (_YAML.search(text) or _OTHER_YAML.match(text)):
        yield from _in_yaml(text, path, gpu)
    elif not is_script and dockerfile.SIGN.search(text):
        yield from dockerfile.servers(straightened(text))
    elif systemd.SIGN.search(text):
        yield from systemd.servers(straightened(text), path.parent)
    elif _SUPERVISOR.search(text):
        raise InputError("is a file of Supervisor, which is not read. Give its program's command.")
    else:
        yield from dynamo.with_roles(slurm.servers(straightened(text)))


def _in_yaml(text: str, path: Path, gpu: Reference | None) -> list[Found]:
    documents = [doc for doc in _documents(_AROUND_YAML.sub("", text)) if isinstance(doc, Mapping)]
    found = list(kubernetes.servers(documents))
    for document in documents:
        found += dynamo.with_roles(compose.servers(document, path))
        found += skypilot.servers(document, gpu)
        found += ray_serve.servers(document)
        found += _launched(document)
    if not found:
        raise InputError(_NONE_IN_YAML)
    return found


def _documents(text: str) -> list[object]:
    # Curly quotes may be in prose, where straight ones would make the YAML invalid.
    if (straight := straightened(text)) != text:
        with suppress(InputError):
            return load_yaml(straight)
    try:
        return load_yaml(text)
    except InputError:
        if _HELM.search(text):
            raise InputError("is a Helm template. Give what helm template prints.") from None
        raise


def _launched(launch: Mapping[str, object]) -> Iterator[Found]:
    """The servers in the output of `planner launch --json`."""
    commands = launch.get("commands")
    for number, command in enumerate(commands if isinstance(commands, list) else ()):
        if isinstance(command, Mapping):
            for found in in_container("", command.get("argv"), None, {}):
                files = command.get("files")
                files = files if isinstance(files, dict) else {}
                yield replace(found, place=f"commands {number + 1}", files=files)
