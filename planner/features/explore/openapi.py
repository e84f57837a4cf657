"""The API's description, made from the option table and the answers' types."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from planner.question.table import Option
from planner.spec.traffic import Distribution

_SCALAR = ["string", "number"]


class Refusal(BaseModel):
    detail: str
    """The planner's message, which names the place and the cause."""
    option: str | None = None
    """The keyword at fault, if there is one."""


class Uploaded(BaseModel):
    file: str
    """What to give as `model` or `trace`."""
    option: str
    """Which of the two the file is for."""
    changes: dict[str, str | None]
    """The options that ask about this file. Those that it stands in for are null."""


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    meanings = {
        403: "The Host or the Origin is not this server's.",
        413: "Too large.",
        422: "Bad input.",
        503: "Too many questions are waiting.",
        504: "The question took too long.",
    }
    return {status: {"model": Refusal, "description": meanings[status]} for status in statuses}


def request_body(table: Mapping[str, Option]) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {name: _property(row) for name, row in table.items()},
        "required": [name for name, row in table.items() if row.is_required],
        "additionalProperties": False,
    }
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def _property(row: Option) -> dict[str, Any]:
    """Values are parsed as on the command line, so a number may also be text with a unit."""
    default = row.stated_default
    described = {"description": f"{row.help} Default: {default}." if default else row.help}
    if row.is_switch:
        return described | {"type": ["boolean", "null"]}
    if row.is_list:
        return described | {"type": [*_SCALAR, "array", "null"], "items": {"type": _SCALAR}}
    # Prices go by GPU type, and a length may be a table of percentiles.
    if row.scope == "gpu" or Distribution in row.parts:
        table = {"type": [*_SCALAR, "object", "null"], "additionalProperties": {"type": _SCALAR}}
        return described | table
    return described | {"type": [*_SCALAR, "null"]}
