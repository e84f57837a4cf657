"""Turns the nested records of tracing products into flat rows."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from planner.readers.traces.columns import squashed
from planner.readers.traces.dialects import Dialect
from planner.spec.errors import InputError, shortened

Object = dict[str, Any]

ENVELOPES = frozenset(
    {"trace", "batches", "resourceSpans", "scopeSpans", "instrumentationLibrarySpans", "spans"}
    | {"resource_spans", "scope_spans", "observations"}
)
"""The keys around the spans of OTLP, Tempo and Jaeger, and around a Langfuse trace's rows."""

_STARTS = frozenset({"startTimeUnixNano", "start_time_unix_nano", "startTime", "start_time"})
_COUNT = re.compile(r"(\d{1,15})(\.0)?")
_DEPTH = 5


def spans_in(record: Object, depth: int = _DEPTH) -> Iterator[Object]:
    for key in sorted(ENVELOPES & record.keys()) if depth else ():
        for inner in record[key] if isinstance(record[key], list) else [record[key]]:
            if isinstance(inner, dict):
                yield from spans_in(inner, depth - 1) if _STARTS.isdisjoint(inner) else [inner]


def unpacked(record: Object, dialect: Dialect) -> Object:
    """The record with the contents of its `packed` column as keys, and without empty values."""
    row: Object = {}
    contents: list[Object] = [{} for _ in dialect.packed]
    for key, value in record.items():
        if value is None:
            continue
        if place := packed_in(key, dialect):
            column, inner = place
            contents[column] |= {inner: value} if inner else _object(key, value)
        elif dialect.buckets:
            # Prompts, costs and metadata have keys called "input" too.
            row[key] = None if isinstance(value, dict) else value
        else:
            _add_dotted(row, key, value)
    content = next(filter(None, contents), {})
    if dialect.buckets:
        return row | _summed(content, dialect)
    attributes: Object = {}
    for key, value in content.items():
        _add_dotted(attributes, key, value)
    return attributes | row


@lru_cache(maxsize=4096)
def packed_in(key: str, dialect: Dialect) -> tuple[int, str] | None:
    """Which packed column a key is, and its inner key if it is flattened, as `tags.a` is."""
    for column, pattern in enumerate(dialect.packed):
        if match := re.fullmatch(rf"{pattern}([\W_]+(?P<inner>.*))?", key, re.I):
            return column, match["inner"] or ""
    return None


def _object(key: str, value: object) -> Object:
    """A CSV has JSON in the cell, or the single quotes of ClickHouse and pandas."""
    if isinstance(text := value, str) and text.startswith(("{", "[")):
        try:
            value = from_json(text)
        except ValueError:
            value = _literal(key, text)
    if isinstance(value, list):
        return {
            str(pair[name]): _plain(pair.get(content))
            for pair in value
            for name, content in (("key", "value"), ("Key", "Value"))
            if isinstance(pair, dict) and name in pair
        }
    return {str(name): inner for name, inner in value.items()} if isinstance(value, dict) else {}


def _literal(key: str, text: str) -> object:
    faults = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
    with suppress(*faults), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text)
    raise InputError(f'"{shortened(key)}" is not a JSON object: {shortened(text)}')


def _plain(value: object) -> object:
    """OTLP wraps a value in its type, as in {"intValue": "900"}. Go has it beside its "Type"."""
    if isinstance(value, dict):
        first = next((inner for inner in value.values() if not isinstance(inner, dict)), None)
        return value.get("Value", first)
    return value


def _add_dotted(row: Object, key: str, value: object, depth: int = _DEPTH) -> None:
    match key, value:
        case "references", [parent, *_]:  # Jaeger's.
            value = parent
        case "startTime", [int(seconds), int(nanoseconds)]:  # JavaScript's.
            value = seconds * 10**9 + nanoseconds
    if isinstance(value, dict) and depth:
        for name, inner in value.items():
            _add_dotted(row, f"{key}.{name}", inner, depth - 1)
    elif value is not None and not isinstance(value, dict):
        row[key] = value


def _summed(buckets: Object, dialect: Dialect) -> Object:
    if str(unit := buckets.pop("unit", None) or "tokens").casefold() != "tokens":
        raise InputError(f'has its usage in "{shortened(str(unit))}", and not in tokens.')
    sums: Object = {}
    for key, value in buckets.items():
        if value is None or (field := _field(key, dialect)) == "":
            continue
        if not (count := _COUNT.fullmatch(str(value))):
            cause = f'has "{shortened(str(value))}" for the usage "{shortened(key)}".'
            raise InputError(f"{cause} Write a whole number, with no separators.")
        if field is None and int(count[1]):
            cause = f'has a usage "{shortened(key)}", which may be input or output.'
            raise InputError(f'{cause} Start its name with "input_" or "output_", or delete it.')
        if field:
            # The main counts may be there twice, under two names.
            earlier = sums.get(title := f"usage.{field}", 0)
            is_main = field in ("input", "output", "total")
            sums[title] = max(earlier, int(count[1])) if is_main else earlier + int(count[1])
    return sums


@lru_cache(maxsize=4096)
def _field(key: str, dialect: Dialect) -> str | None:
    """The field that a bucket adds to: "" if it holds no tokens, and None if that is not known."""
    name = squashed(key)
    found = (field for field, pattern in dialect.buckets.items() if re.fullmatch(pattern, name))
    return next(found, None if "token" in name else "")
