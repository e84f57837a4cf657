"""Files of variables, and their expansion outside a shell, as Compose and Docker do it."""

import re
from collections.abc import Mapping
from io import StringIO
from pathlib import Path

from dotenv.parser import parse_stream

from planner.features.audit.expansion import UNREAD, Budget
from planner.features.audit.found import is_file
from planner.spec.files import read_text
from planner.spec.launch import placeholder
from planner.spec.units import MIB

_MAX_ENV_BYTES = MIB
_NESTED = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+"
_VARIABLE = re.compile(
    r"\$(?:(?P<dollar>\$)|(?P<bare>\w+)"
    rf"|\{{(?P<name>\w+)(?:(?P<colon>:)?(?P<sign>[-+?])(?P<word>{_NESTED}))?\}})"
)


class Variables:
    def __init__(self, values: Mapping[str, str]) -> None:
        self._budget = Budget()
        self.values = dict(values)

    def load(self, path: Path, *, is_optional: bool = False) -> None:
        """Add a file's variables. If it is missing, any variable may have any value."""
        if not is_file(path):
            self.values |= {} if is_optional else {UNREAD: ""}
            return
        for line in parse_stream(StringIO(read_text(path, limit=_MAX_ENV_BYTES))):
            if line.key and line.value is not None:
                self.values[line.key] = self.filled(line.value)

    def filled(self, text: str) -> str:
        return _VARIABLE.sub(self._one, text)

    def _one(self, found: re.Match[str]) -> str:
        if found["dollar"]:
            return "$"
        name = found["bare"] or found["name"]
        value = self.values.get(name)
        self._budget.spend(1, len(value or ""))
        is_set = bool(value) if found["colon"] else value is not None
        if found["sign"] == "+":
            return self.filled(found["word"]) if is_set else ""
        if is_set:
            return value or ""
        return self.filled(found["word"]) if found["sign"] == "-" else placeholder(name)
