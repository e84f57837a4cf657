"""Reading files, and turning what is wrong in them into one clear message."""

import codecs
import os
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from planner.spec.base import Spec
from planner.spec.errors import InputError, unknown
from planner.spec.units import MIB

MAX_FILE_BYTES = 4 * MIB

S = TypeVar("S", bound=Spec)

_EXPECTED = {
    "string_type": "must be text in quotes",
    "bool_type": "must be true or false",
    "bool_parsing": "must be true or false",
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "model_attributes_type": "must be a table",
    "tuple_type": "must be a list",
    "too_short": "must not be empty",
}


# Device, inode and time of change of each file that was read, so that no output replaces an input.
_READ: set[tuple[int, int, int]] = set()


def was_read(path: Path) -> bool:
    try:
        return _identity(path.stat()) in _READ
    except OSError:
        return False


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_dev, status.st_ino, status.st_mtime_ns


def read_text(path: Path, *, limit: int = MAX_FILE_BYTES) -> str:
    """The text of a file, in any of the encodings that editors and spreadsheets save."""
    try:
        with path.open("rb") as file:
            _READ.add(_identity(os.fstat(file.fileno())))
            raw = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.", place=str(path)) from None
    if len(raw) > limit:
        raise InputError(f"is larger than {limit // MIB} MiB.", place=str(path))
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if is_utf16 else ("utf-8-sig", "cp1252"):
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise InputError("is not a text file. Save it as UTF-8.", place=str(path))


def write_text(path: Path, text: str) -> None:
    """Write a file whole or not at all."""
    draft = path.parent / f".{path.name}.{os.getpid()}.tmp"
    try:
        draft.write_text(text, encoding="utf-8", newline="")
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise InputError(f"cannot be written: {error.strerror}.", place=str(path)) from None


def read_toml(path: Path) -> dict[str, Any]:
    # Text pasted from a web page often has no-break spaces, which TOML does not allow.
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("is nested too deeply.", place=str(path)) from None
    except ValueError as error:
        hint = ' Text and values with units need quotes, as in "2s".'
        needs_hint = str(error).startswith(("Invalid value", "Expected newline"))
        cause = f"is not valid TOML: {error}.{hint if needs_hint else ''}"
        raise InputError(cause, place=str(path)) from None


def from_file(kind: type[S], data: Mapping[str, Any], path: Path | str) -> S:
    """Validate a file's content; an error names the file and the place in it."""
    try:
        return kind.model_validate(data)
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
        if isinstance(data, Mapping) and step in data:
            data = data[step]
            trail.append(str(step))
        elif isinstance(data, list) and isinstance(step, int):
            data = data[step]
            if isinstance(data, Mapping):
                trail[-1] += f' "{data["name"]}"' if "name" in data else f" {step + 1}"
    return trail


def _cause(error: ErrorDetails) -> str:
    context, key = error.get("ctx", {}), error["loc"][-1] if error["loc"] else ""
    match error["type"]:
        case "value_error":
            return str(context["error"])
        case "missing":
            return f'the key "{key}" is missing.'
        case "union_tag_not_found":
            return 'the key "kind" is missing.'
        case "union_tag_invalid":
            kinds = context["expected_tags"].replace("'", "").split(", ")
            return unknown("kind", context["tag"], kinds)
        case "tuple_type" if isinstance(error["input"], Mapping):
            return f"must be a list of tables. Write [[{key}]], with double brackets."
        case kind:
            return _EXPECTED.get(kind, error["msg"]) + "."
