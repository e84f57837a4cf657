"""The servers that a command line, a script, a Compose file or a manifest starts."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from planner.features.audit import compose, kubernetes, shell
from planner.features.audit.commands import Found, in_container, in_script
from planner.features.audit.documents import load_yaml
from planner.features.audit.pasted import plain, straightened
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, listed, located, shortened
from planner.spec.files import read_text, user_path
from planner.spec.units import MIB

MAX_SOURCE_BYTES = 16 * MIB
MAX_LINES = 500_000
MAX_COMMANDS = 5_000

_PROGRAMS = re.compile(r"vllm|sglang|trtllm|tensorrt")
_YAML = re.compile(
    r"""^[ \t{-]*+["'\u201c]?(apiVersion|services|commands)["'\u201d]?\s*:""", re.MULTILINE
)
# The command that printed a manifest, or that applies it from a here-document.
_AROUND_YAML = re.compile(rf"^(?:{shell.PROMPT}.*|(?:cat|kubectl) .*<<.*|EOF|//.*)$", re.MULTILINE)
_HELM = re.compile(r"\{\{-?\s*(\.|include|if|range|toYaml)")
_NONE = (
    "starts no server that the planner knows. It looks for vllm serve, sglang serve, "
    "sglang.launch_server and trtllm-serve, and for their images."
)


def servers_in(source: Reference) -> tuple[list[Found], str]:
    """Return the servers and the source's text. Errors never quote a command: it may hold a key."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a command or a path, not a {type(source).__name__}.")
    text = os.fspath(source)
    path = user_path(text)
    is_text = isinstance(source, str) and re.search(r"\s", text) and not os.path.exists(path)  # noqa: PTH110
    if is_text and (_PROGRAMS.search(text) or re.search(r"\s-|=", text)):
        place, folder = "the command", Path()
    else:
        path = Path("/dev/stdin") if text == "-" else path
        text, place, folder = read_text(path, limit=MAX_SOURCE_BYTES), str(path), path.parent
    with located(place=place):
        if text.count("\n") > MAX_LINES:
            raise InputError(f"has more than {MAX_LINES:,} lines.")
        if not (found := list(islice(_servers(plain(text), folder), MAX_COMMANDS + 1))):
            raise InputError(_NONE)
        if len(found) > MAX_COMMANDS:
            raise InputError(f"has more than {MAX_COMMANDS:,} commands that start a server.")
        found = _started(found)
    return [
        replace(server, place=f"{place}, {server.place}", folder=folder) for server in found
    ], text


def _started(found: list[Found]) -> list[Found]:
    if not (stopped := [shortened(server.place) for server in found if not server.count]):
        return found
    doubt = f"0 replicas are asked for by {listed(stopped[:5])}"
    if len(stopped) == len(found):
        raise InputError(f"starts no server: {doubt}.")
    return [server.doubting(f"{doubt}, so that is left out.") for server in found if server.count]


def _servers(text: str, folder: Path) -> Iterator[Found]:
    if not _YAML.search(text) or text.startswith("#!"):
        yield from in_script(straightened(text), {})
        return
    documents = [doc for doc in _documents(_AROUND_YAML.sub("", text)) if isinstance(doc, Mapping)]
    for document in documents:
        yield from compose.servers(document, folder)
        yield from _launched(document)
    yield from kubernetes.servers(documents)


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
