"""Find a server's command inside the shells, launchers and images that wrap it."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from planner.engines.launching.arguments import Arguments, find_server
from planner.features.audit import shell
from planner.features.audit.documents import load_yaml
from planner.spec.choices import Engine, Role
from planner.spec.errors import InputError, shortened
from planner.spec.files import read_text
from planner.spec.redaction import safe_flag

_SHELLS = ("sh", "bash", "dash", "zsh")
_NOT_SERVING = ("echo", "printf", "pkill", "pgrep", "grep", "which", "command", "pip", "pip3")
_OTHER_JOBS = ("disaggregated", "disaggregated_mpi_worker", "--help", "-h")
# Images whose entrypoint is `vllm serve`.
_VLLM_IMAGE = re.compile(r"[\w./:-]*(vllm-openai|llm-d-(cuda|rocm)|/vllm[\w-]*(?<!router)[:@])\S*")
_FLAG = re.compile(r"\s*(--[A-Za-z][\w.-]{0,80}|-[a-z]{2}\b)(\s)?")
_DEEPEST = 4
_UNPARSED = "Line {} of its script is cut off or is not valid shell, so flags may be missed."
_JOINED = "{} is in one word with what follows it, and is not counted. Join its value with =."


@dataclass(frozen=True)
class Found:
    """`count` servers with the same command."""

    engine: Engine
    words: Sequence[str]
    place: str = ""
    count: int = 1
    files: Mapping[str, str] = field(default_factory=dict)
    folder: Path = Path()
    labels: Mapping[str, str] = field(default_factory=dict)
    """The labels that its nodes must have."""
    gpus: int = 0
    """The GPUs that each server requests from the cluster, or 0 if unstated."""
    gpus_key: str = "resources.limits"
    is_otherwise: bool = False
    """Whether it is in an `else` branch."""
    role: Role | None = None
    """Set if the source gives the role outside the command, as in a label."""
    doubts: tuple[str, ...] = ()

    def doubting(self, *doubts: str) -> "Found":
        return replace(self, doubts=(*self.doubts, *doubts))

    def arguments(self) -> tuple[Arguments, str | None]:
        """Parse the flags and the configuration file. Also return that file's name if missing."""
        bare = Arguments(self.engine, self.words, {})
        if not (name := bare.values.get("file")) or not isinstance(name, str):
            return bare, None
        base = name.rpartition("/")[2]
        beside = {path.rpartition("/")[2]: text for path, text in self.files.items()}
        if (text := self.files.get(name, beside.get(base))) is None:
            paths = (self.folder / name, self.folder / base)
            if not (path := next(filter(is_file, paths), None)):
                return bare, base
            text = read_text(path)
        try:
            keys = _keys_in(str(text))
        except InputError as error:
            raise InputError(f"its {shortened(base)} {error.cause}") from None
        return Arguments(self.engine, self.words, keys), None


@lru_cache(maxsize=4)
def _keys_in(text: str) -> Mapping[str, Any]:
    """Parse a configuration file. Cached, since the servers of a loop share one."""
    return as_table(next(iter(load_yaml(text)), None))


def is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except (OSError, ValueError):
        return False


def as_table(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def inside(value: object, *keys: str) -> Any:
    for key in keys:
        value = as_table(value).get(key)
    return value


def as_count(value: object, default: int, what: str) -> int:
    if value is None:
        return default
    if isinstance(value, dict | list) or not re.fullmatch(r"[0-9]{1,6}(\.0)?", str(value)):
        raise InputError(f"{what} must be a whole number.")
    return int(float(str(value)))


def as_words(value: object) -> list[str]:
    """A container's command: a list, or a text that is split as a shell would."""
    if not isinstance(value, str):
        if any(isinstance(word, dict | list) for word in as_list(value)):
            raise InputError("has a list or a table in place of a word. Put the word in quotes.")
        return [str(word) for word in as_list(value)]
    try:
        return shlex.split(value.replace("\\\n", " "))
    except ValueError:
        raise InputError("a command has a quote that is never closed.") from None


def in_container(
    image: object, command: object, arguments: object, environment: Mapping[str, str]
) -> Iterator[Found]:
    """The servers of a container. With no `command`, the image's entrypoint takes `arguments`."""
    words = as_words(command) + as_words(arguments)
    words = words if command else [str(image), *words]
    yield from _in_words(words, environment, 0, shell.Budget())


def in_script(
    text: str, environment: Mapping[str, str], depth: int = 0, budget: shell.Budget | None = None
) -> Iterator[Found]:
    script = shell.parse(text, environment, budget or shell.Budget())
    variables = {name: " ".join(words) for name, words in script.variables.items()}
    doubts = [_UNPARSED.format(script.unparsed)] if script.unparsed else []
    for (line, words), (after, following) in pairwise([*script.commands, (0, [])]):
        for found in _in_words(words, variables, depth, script.budget):
            if following and (flag := _FLAG.match(following[0])):
                raise InputError(
                    f"line {after} of its script starts with {safe_flag(flag[1])}, which a shell "
                    "would not pass to the server. End the line before it with a backslash."
                )
            script.budget.spend(len(script.files))
            files, is_otherwise = {**script.files, **found.files}, line in script.otherwise
            server = replace(found, place=f"line {line}", files=files, is_otherwise=is_otherwise)
            yield server.doubting(*doubts)


def _in_words(
    words: Sequence[str], variables: Mapping[str, str], depth: int, budget: shell.Budget
) -> Iterator[Found]:
    if not words or words[0] in _NOT_SERVING or depth > _DEEPEST:
        return
    if words[0] == "eval":
        yield from in_script(" ".join(words[1:]), variables, depth + 1, budget)
        return
    has_shell = any(word.rpartition("/")[2] in _SHELLS for word in words)
    for at, word in enumerate(words[:-1] if has_shell else ()):
        if re.fullmatch(r"-[a-z]*c[a-z]*", word) and re.search(r"\s", words[at + 1]):
            passed = dict(pair.split("=", 1) for pair in words[:at] if re.match(r"\w+=", pair))
            script = words[at + 1].replace('"$@"', shlex.join(words[at + 3 :]))
            yield from in_script(script, {**variables, **passed}, depth + 1, budget)
            return
    if not (server := find_server(words)):
        images = [at for at, word in enumerate(words) if _VLLM_IMAGE.fullmatch(word)]
        is_run = images and (images[0] == 0 or "run" in words[: images[0]])
        rest = words[images[0] + 1 :] if is_run else []
        server = ("vllm", rest[rest[:1] == ["serve"] :]) if rest else None
    if server and not set(server[1][:1]) & set(_OTHER_JOBS):
        joined = (safe_flag(flag[1]) for flag in map(_FLAG.match, server[1]) if flag and flag[2])
        yield Found(*server, doubts=tuple(map(_JOINED.format, joined)))
