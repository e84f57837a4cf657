"""TOML and JSON text as plain values, within limits of nesting and size."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from planner.spec.base import key_name
from planner.spec.errors import InputError, shortened

MAX_DEPTH = 32
MAX_TOML_VALUES = 100_000
MAX_JSON_VALUES = 500_000
NOT_SPACE = re.compile(r"[^\s\ufeff]")

_TOO_DEEP = f"is nested too deeply. The most is {MAX_DEPTH} levels."
# tomllib's time and memory grow with the square of a dotted key's length.
_LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}"""
)
_FENCE = re.compile(r"\A\s*+```\w*+[ \t]*+$|^```\s*+\Z", re.MULTILINE)


def parse_toml(text: str) -> dict[str, Any]:
    """Top-level keys are normalised by `key_name`, so that callers can tell the kind of file."""
    text = _unpasted(text)
    if _LONG_KEY.search(text):
        raise InputError(_TOO_DEEP)
    try:
        content = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        if not isinstance(error, tomllib.TOMLDecodeError):
            raise InputError(why_unreadable(error)) from None
        hint = ' Text and values with units need quotes, as in "2s"; numbers are like 1200.5.'
        if any(quote in text for quote in "\u201c\u201d\u2018\u2019"):
            hint = ' It has curly quotes, where TOML needs straight ones, as in "2s".'
        needs_hint = str(error).startswith(("Invalid value", "Expected newline"))
        cause = f"is not valid TOML: {shortened(error, 200)}.{hint if needs_hint else ''}"
        raise InputError(cause) from None
    for table in _tables(content, MAX_TOML_VALUES):
        for key in (k for k, times in Counter(map(key_name, table)).items() if times > 1):
            raise _repeated(key)
    return {key_name(key): value for key, value in content.items()}


def parse_json(text: str) -> Any:
    try:
        content = json.loads(_unpasted(text), object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(_why_not_json(error)) from None
    except (ValueError, RecursionError) as error:
        raise InputError(why_unreadable(error)) from None
    _tables(content, MAX_JSON_VALUES)
    return content


def json_values(text: str) -> Iterator[Any]:
    """JSON values that were written one after another. Raises as `json.loads` does."""
    decoder, end = json.JSONDecoder(), 0
    while start := NOT_SPACE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        yield value


def why_unreadable(error: Exception) -> str:
    """The cause, when a parser runs out of memory, depth or digits on text that may be valid."""
    if isinstance(error, MemoryError):
        return "holds more values than there is memory for."
    return _TOO_DEEP if isinstance(error, RecursionError) else "has a number with too many digits."


def _unpasted(text: str) -> str:
    """Remove what pasting from a web page adds: no-break spaces and a Markdown fence."""
    plain = text.replace("\N{NO-BREAK SPACE}", " ")
    return _FENCE.sub(lambda fence: "\n" * fence[0].count("\n"), plain) if "```" in text else plain


def _tables(content: object, most_values: int) -> list[dict[str, Any]]:
    """Every table in `content`, once it is known to be within the limits."""
    tables: list[dict[str, Any]] = []
    level, count = [content], 0
    for _ in range(MAX_DEPTH + 1):
        if (count := count + len(level)) > most_values:
            raise InputError(f"has more than {most_values:,} values.")
        tables += [value for value in level if isinstance(value, dict)]
        if not (level := list(_inside(level))):
            return tables
    raise InputError(_TOO_DEEP)


def _inside(values: list[object]) -> Iterator[object]:
    for value in values:
        if isinstance(value, dict | list):
            yield from value.values() if isinstance(value, dict) else value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values and values[key] != value:
            raise _repeated(key)
        values[key] = value
    return values


def _repeated(key: str) -> InputError:
    return InputError(f"gives the key {json.dumps(shortened(key))} twice. Keep one of them.")


def _why_not_json(error: json.JSONDecodeError) -> str:
    text = error.doc.strip()
    if not text:
        return "is empty."
    if text.startswith("<"):
        return "is a web page, not JSON. Download the raw file."
    if "[[service]]" in text:
        return "is not valid JSON. It is a scenario: give it as MODEL, named with .toml."
    hint = " It seems to be cut off." if text[0] == "{" and text[-1] != "}" else ""
    where = f"line {error.lineno}, column {error.colno}"
    return f"is not valid JSON: {error.msg.removesuffix(' at')} at {where}.{hint}"
