"""An answer's records as flat rows. Columns are the JSON's keys, so a new field needs no code."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args, get_origin

from planner.spec.answer import Answer, Row
from planner.spec.base import Spec
from planner.spec.errors import InputError, unknown
from planner.spec.plan import Plan
from planner.spec.pool import Costed
from planner.spec.replay import Timeline

# Prose, and what only a shell can read.
_LEFT_OUT = ("format", "assumptions", "argv", "launcher", "env", "files")
# Short lists that are spread over columns, each with the field that tells its records apart.
_SPREAD_BY = {"Shift": "role", "Holding": "gpu"}


def rows_of(answer: Answer, fields: Sequence[str]) -> list[Row]:
    """The rows of the first of `fields` that has any. With no fields, the answer as one row."""
    declared = type(answer).model_fields
    tables = [name for name, field in declared.items() if _holds_records(field.annotation)]
    for name in fields:
        if name not in tables:
            raise InputError(unknown("table", name, tables), option="table")
    found = (list(_rows(getattr(answer, name), name)) for name in fields)
    rows = next(filter(None, found), []) if fields else [_flat(answer)]
    columns = dict.fromkeys(column for row in rows for column in row)
    return [columns | row for row in rows]


def _rows(value: Any, name: str) -> Iterator[Row]:
    match value:
        case Timeline():
            series = dict(value)
            for step in zip(*series.values(), strict=True):
                yield dict(zip(series, step, strict=True))
        case Spec():
            yield _flat(value)
        case tuple():
            yield from map(_flat, value)
        case Mapping():
            for key, inner in value.items():
                yield from ({name: key} | row for row in _rows(inner, "name"))


def _flat(record: Spec) -> Row:
    row: Row = {}
    if isinstance(record, Costed):
        row["gpu"] = "; ".join(dict.fromkeys(pool.gpu for pool in record.pools))
        row["layout"] = "; ".join(f"{p.role}: {p.replicas} × {p.ways}" for p in record.pools)
    # A plan among others is its bill, without its alternatives and its diagnosis.
    for name, field in (Costed if isinstance(record, Plan) else type(record)).model_fields.items():
        value = getattr(record, name)
        if name == "ranges":
            for figure, (low, high) in value.items():
                row |= {f"{figure}_low": low, f"{figure}_high": high}
        # An absent record has no column of its own: those of its fields stay None.
        elif name not in _LEFT_OUT and (value or not _holds_records(field.annotation)):
            row.update(_cells(name, value))
    return row


def _cells(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    match value:
        case Spec() | Mapping():
            for key, inner in (_flat(value) if isinstance(value, Spec) else value).items():
                yield from _cells(f"{name}_{key}", inner)
        case tuple() if all(isinstance(item, str) for item in value):
            yield name, "; ".join(value)
        case tuple():
            for item in value:
                if by := _SPREAD_BY.get(type(item).__name__):
                    cells = _flat(item)
                    yield from _cells(str(cells.pop(by)), cells)
        case _:
            yield name, value


def _holds_records(kind: Any) -> bool:
    if get_origin(kind) is None:
        return isinstance(kind, type) and issubclass(kind, Spec)
    return any(map(_holds_records, get_args(kind)))
