"""The servers of a Compose file."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from planner.features.audit import shell
from planner.features.audit.commands import (
    Found,
    as_count,
    as_list,
    as_table,
    as_words,
    in_container,
    inside,
    is_file,
)
from planner.spec.files import read_text
from planner.spec.launch import placeholder
from planner.spec.units import MIB

_MAX_ENV_BYTES = MIB
_NESTED = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+"
_VARIABLE = re.compile(
    r"\$(?:(?P<dollar>\$)|(?P<bare>\w+)"
    rf"|\{{(?P<name>\w+)(?:(?P<colon>:)?(?P<sign>[-+?])(?P<word>{_NESTED}))?\}})"
)
_DOUBTS = {
    "profiles": "It is counted, though it starts only under its profiles.",
    "extends": "What it extends is not read. Give what docker compose config prints.",
    "include": "The files that it includes are not read. Give what docker compose config prints.",
}


class _Variables:
    """Compose's variables, which it reads from the .env file and expands as a shell does."""

    def __init__(self, path: Path) -> None:
        self._budget = shell.Budget()
        self._values: dict[str, str] = {}
        text = read_text(path, limit=_MAX_ENV_BYTES) if is_file(path) else ""
        for line in parse_stream(StringIO(text)):
            if line.key and line.value is not None:
                self._values[line.key] = self.filled(line.value)

    def filled(self, text: str) -> str:
        return _VARIABLE.sub(self._one, text)

    def _one(self, found: re.Match[str]) -> str:
        if found["dollar"]:
            return "$"
        name = found["bare"] or found["name"]
        value = self._values.get(name)
        self._budget.spend(1, len(value or ""))
        is_set = bool(value) if found["colon"] else value is not None
        if found["sign"] == "+":
            return self.filled(found["word"]) if is_set else ""
        if is_set:
            return value or ""
        return self.filled(found["word"]) if found["sign"] == "-" else placeholder(name)


def servers(document: Mapping[str, Any], folder: Path) -> Iterator[Found]:
    if not (services := as_table(document.get("services"))):
        return
    variables = _Variables(folder / ".env")

    def filled(value: object) -> Any:
        if isinstance(value, list):
            return list(map(variables.filled, as_words(value)))
        return variables.filled(value) if isinstance(value, str) else value

    for name, definition in services.items():
        service, place = as_table(definition), f"service {name}"
        count = filled(as_table(service.get("deploy")).get("replicas", service.get("scale")))
        image, entry, command = (filled(service.get(k)) for k in ("image", "entrypoint", "command"))
        environment = {key: str(filled(value)) for key, value in _environment(service)}
        files = {target: filled(content) for target, content in _configs(service, document)}
        for found in in_container(image, entry, command, environment):
            yield replace(
                found.doubting(*(_DOUBTS[k] for k in _DOUBTS if k in service or k in document)),
                place=place,
                count=as_count(count, 1, f"{place}: replicas"),
                files={**files, **found.files},
                gpus=_gpus(service),
                gpus_key="deploy.resources.reservations.devices",
            )


def _environment(service: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    given = service.get("environment")
    pairs = [*as_table(given).items(), *(word.partition("=")[::2] for word in as_words(given))]
    return ((str(key), value) for key, value in pairs if isinstance(value, str | int | float))


def _configs(service: Mapping[str, Any], document: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for config in as_list(service.get("configs")):
        name = config if isinstance(config, str) else inside(config, "source")
        if isinstance(name, str) and isinstance(
            content := inside(document, "configs", name, "content"), str
        ):
            yield str(inside(config, "target") or name), content


def _gpus(service: Mapping[str, Any]) -> int:
    devices = as_list(inside(service, "deploy", "resources", "reservations", "devices"))
    counts = (
        inside(device, "count") or len(as_list(inside(device, "device_ids"))) for device in devices
    )
    return sum(count for count in counts if isinstance(count, int))
