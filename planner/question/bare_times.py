"""Warnings for a scenario's times that have no unit, and are unlikely to be meant as seconds."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from planner.question.options import SERVICE
from planner.spec.base import key_name
from planner.spec.errors import InputError
from planner.spec.files import read_toml
from planner.spec.notes import warning
from planner.spec.units import time_text

_LIKELY_UNITS = {"tpot": "ms", "ttft": "ms", "deadline": "h"}


class BareTimes:
    """Of a scenario that is known to be valid. Once parsed, 33.3 and "33.3s" are the same."""

    def __init__(self, file: Path | None) -> None:
        self._name = file and file.name
        self._services = _by_key(read_toml(file))["service"] if file else []

    def warnings(self, position: int, service: Mapping[str, Any]) -> Iterator[str]:
        """For those that still hold in `service`, where an option may have replaced them."""
        written = _by_key(self._services[position]) if self._services else {}
        for key, unit in _LIKELY_UNITS.items():
            value = written.get(key)
            if isinstance(value, float) and value == service[key] and _is_doubtful(key, value):
                yield warning(
                    f"{key} = {value} in {self._name} has no unit, so it is read as "
                    f'{time_text(value)}. "{value:g}{unit}" was probably meant.'
                )


def _by_key(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key_name(key): value for key, value in table.items()}


def _is_doubtful(key: str, value: float) -> bool:
    """Whether the command line would refuse it."""
    try:
        SERVICE[key].parse(key, str(value))
    except InputError:
        return True
    return False
