"""Reading files, and turning what is wrong in them into one clear message."""

import codecs
import gzip
import io
import json
import os
import select
import stat
import sys
import tomllib
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import tomli_w
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from planner.spec.base import Progress, Spec, key_name
from planner.spec.errors import InputError, located, shortened, unknown
from planner.spec.syntax import parse_json, parse_toml, why_unreadable
from planner.spec.units import FROM_FILE, MIB

MAX_FILE_BYTES = 4 * MIB
MAX_TOML_BYTES = MIB
MAX_LINE_CHARACTERS = 16 * MIB
MAX_EXPANSION = 250
"""The highest compression ratio of a gzipped file that unpacks to over `MAX_FILE_BYTES`."""
SECONDS_FOR_WRITER = 2.0
"""How long to wait for a named pipe to be written to."""

S = TypeVar("S", bound=Spec)
T = TypeVar("T")

_EXPECTED = {
    "string_type": "must be text in quotes",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "model_attributes_type": "must be a table",
    "tuple_type": "must be a list",
    **dict.fromkeys(("float_type", "float_parsing"), "must be a number"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "must be a whole number"),
    "too_short": "must not be empty",
}


# Device, inode and time of change of each file that was read, so that no output replaces an input.
_READ: set[tuple[int, int, int]] = set()


def user_path(name: str | os.PathLike[str]) -> Path:
    """A path as it was typed. A shell leaves the ~ of --csv=~/x.csv for the program to expand."""
    # Path.expanduser raises where what follows the ~ is no user, as in "~$chat.toml".
    return Path(name if "\0" in os.fspath(name) else os.path.expanduser(name))  # noqa: PTH111


def is_lock_file(path: Path) -> bool:
    """Microsoft Office and LibreOffice keep one beside each file that is open."""
    return path.name.startswith(("~$", ".~lock."))


def was_read(path: Path) -> bool:
    try:
        return _identity(path.stat()) in _READ
    except OSError:
        return False


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_dev, status.st_ino, status.st_mtime_ns


def read_text(path: Path, *, limit: int = MAX_FILE_BYTES) -> str:
    """The text of a file, in any of the encodings that editors and spreadsheets save."""
    return _parsed(path, limit, str)


def read_blocks(
    path: Path, *, limit: int = MAX_FILE_BYTES, progress: Progress | None = None
) -> Iterator[str]:
    """The text in whole lines, about a MiB at a time, so that a long log is never all in memory."""
    line = 1
    for block in _pieces(path, limit, progress):
        line += block.count("\n")
        if len(unended := block.rpartition("\n")[2]) >= MAX_LINE_CHARACTERS:
            cause = f"is longer than {MAX_LINE_CHARACTERS // MIB} MiB."
            raise InputError(cause, place=f"{path}, line {line}")
        yield f"{block}\n" if unended else block


def read_lines(path: Path, *, limit: int = MAX_FILE_BYTES) -> Iterator[str]:
    """The lines of `read_blocks`, without their ends."""
    for block in read_blocks(path, limit=limit):
        yield from block[:-1].split("\n")


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Excel saves Windows-1252, and a log may have a few such bytes among its UTF-8."""
    if not isinstance(error, UnicodeDecodeError) or error.encoding != "utf-8":
        raise error
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("planner.windows-1252", _as_windows_1252)


def _pieces(path: Path, limit: int, progress: Progress | None) -> Iterator[str]:
    """The text, a MiB at a time. `limit` holds for a gzipped file both packed and unpacked."""
    too_large = f"is larger than {limit // MIB:,} MiB."
    try:
        with _opened(path) as file:
            status, length = os.fstat(file.fileno()), 0
            _READ.add(_identity(status))
            if status.st_size > limit:
                raise InputError(too_large, place=str(path))
            raw = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            # UTF-8, or what a byte-order mark says. With NULs, binary would pass for UTF-16.
            encoding = json.detect_encoding(raw.peek(3).partition(b"\0")[0])
            text = io.TextIOWrapper(raw, encoding, errors="planner.windows-1252")
            while piece := text.read(MIB) + text.readline(MAX_LINE_CHARACTERS):
                if (length := length + len(piece)) > limit:
                    raise InputError(too_large, place=str(path))
                if status.st_size and length > max(MAX_FILE_BYTES, MAX_EXPANSION * file.tell()):
                    cause = f"unpacks to over {MAX_EXPANSION} times its size. Unpack it first."
                    raise InputError(cause, place=str(path))
                if "\0" in piece:
                    raise InputError("is not a text file. Save it as UTF-8.", place=str(path))
                if progress and status.st_size:
                    progress(file.tell(), status.st_size)
                yield piece
    except UnicodeError:
        raise InputError("is cut off or damaged. Save it as UTF-8.", place=str(path)) from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError("is a damaged or incomplete gzip file.", place=str(path)) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.", place=str(path)) from None


def _opened(path: Path) -> io.BufferedReader:
    """A plain `open` would wait for ever on a named pipe that nothing writes to."""
    if "\0" in str(path):
        raise InputError("is not the name of a file.", place=repr(str(path)))
    if is_lock_file(path):
        cause = "is an office program's lock file. Give the file that it is named after."
        raise InputError(cause, place=str(path))
    if sys.platform == "win32" or not stat.S_ISFIFO(path.stat().st_mode):
        return path.open("rb")
    file = open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")  # noqa: PTH123, SIM115
    select.select([file], [], [], SECONDS_FOR_WRITER)
    # A writer that is there may take its time: it is often another command, still solving.
    os.set_blocking(file.fileno(), True)
    if not file.peek(1):
        file.close()
        raise InputError("is a pipe with nothing in it, or that was read before.", place=str(path))
    return file


def writable(name: str | os.PathLike[str], option: str) -> Path:
    """The path of a report or an export, checked before the work that it would hold."""
    typed, path = os.fspath(name), user_path(name)
    if not typed or typed.startswith("--") or typed.endswith(("/", os.sep)) or "\0" in typed:
        raise InputError("needs the name of a file.", option=option)
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a name that is too long
        raise InputError("cannot be written: it is a folder.", place=typed)
    if Path(os.path.realpath(path)).suffix.casefold() == ".toml":
        raise InputError(f"{typed} could be one of the question's own files.", option=option)
    refuse_input(path)
    return path


def refuse_input(path: Path) -> None:
    """Refuse an output path that names a file which this process has read."""
    if was_read(path):
        raise InputError("is one of the question's own files. Name another.", place=str(path))


def write_text(path: Path, text: str, *, revises: bool = False) -> None:
    """Write a file atomically. Only with `revises` may it replace a file that has been read."""
    if not revises:
        refuse_input(path)
    # A temporary file is renamed over the path, which would replace a device or a pipe.
    if os.path.exists(path) and not path.is_file() and not path.is_dir():  # noqa: PTH110
        raise InputError("cannot be written: it is not a regular file.", place=str(path))
    # The name is unique because threads may write to one path at once.
    temporary = path.parent / f".planner-{uuid4().hex}.tmp"
    try:
        temporary.write_text(text, encoding="utf-8", newline="")
        temporary.replace(path)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}.", place=str(path)) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_toml(
    path: Path, content: Mapping[str, Any], *comments: str, revises: bool = False
) -> None:
    text = "".join(f"# {line}\n" for line in comments) + tomli_w.dumps(content)
    write_text(path, text, revises=revises)


def read_toml(path: Path) -> dict[str, Any]:
    return _parsed(path, MAX_TOML_BYTES, parse_toml)


def read_shipped(path: Path) -> dict[str, Any]:
    """A TOML file that ships with the package, and so needs neither decoding nor limits."""
    return tomllib.loads(path.read_text(encoding="utf-8"))


def read_json(path: Path, *, limit: int = MAX_FILE_BYTES) -> Any:
    return _parsed(path, limit, parse_json)


def _parsed(path: Path, limit: int, parse: Callable[[str], T]) -> T:
    try:
        with located(place=str(path)):
            return parse("".join(_pieces(path, limit, None)))
    except MemoryError as error:
        raise InputError(why_unreadable(error), place=str(path)) from None


def from_file(kind: type[S], data: Mapping[str, Any], path: Path | str) -> S:
    """Validate a file's content; an error names the file and the place in it."""
    try:
        return kind.model_validate(data, context=FROM_FILE)
    except ValidationError as failure:
        error = failure.errors()[0]
        place = ", ".join([str(path), *_trail(error["loc"], data)])
        raise InputError(_cause(error), place=place) from None


def from_options(kind: type[S], options: Mapping[str, Any], **renamed: str) -> S:
    """Validate the options that are not None. `renamed` gives the option of a field."""
    try:
        return kind.model_validate({k: v for k, v in options.items() if v is not None})
    except ValidationError as failure:
        error = failure.errors()[0]
        field = str(error["loc"][0]) if error["loc"] else None
        cause = "is needed." if error["type"] == "missing" else _cause(error)
        raise InputError(cause, option=field and renamed.get(field, field)) from None


def _trail(location: Sequence[int | str], data: Any) -> list[str]:
    """The keys that lead to a value, with list entries by name or by number."""
    trail: list[str] = []
    for step in location:
        if isinstance(data, Mapping) and (keys := [k for k in data if step in (k, key_name(k))]):
            data = data[keys[0]]
            trail.append(str(step))
        elif isinstance(data, list) and isinstance(step, int):
            data = data[step]
            if isinstance(data, Mapping):
                name = next((data[key] for key in data if key_name(key) == "name"), None)
                trail[-1] += f' "{shortened(name)}"' if name else f" {step + 1}"
    return trail


def _cause(error: ErrorDetails) -> str:
    context, key = error.get("ctx", {}), error["loc"][-1] if error["loc"] else ""
    match error["type"]:
        case "value_error":
            return str(context["error"])
        case "missing":
            return f'the key "{key}" is missing.'
        case "too_long":
            return f"has more than {context['max_length']:,} entries."
        case "union_tag_not_found":
            return 'the key "kind" is missing.'
        case "union_tag_invalid":
            kinds = context["expected_tags"].replace("'", "").split(", ")
            return unknown("kind", context["tag"], kinds)
        case "tuple_type" if isinstance(error["input"], Mapping):
            return f"must be a list of tables. Write [[{key}]], with double brackets."
        case kind:
            return _EXPECTED.get(kind, error["msg"]) + "."
