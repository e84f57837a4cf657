"""The servers of a Compose file."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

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

_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)(?::?([-?])([^}]{0,1000}))?\})")
_DOUBTS = {
    "profiles": "It is counted, though it starts only under its profiles.",
    "extends": "What it extends is not read. Give what docker compose config prints.",
    "include": "The files that it includes are not read. Give what docker compose config prints.",
}


def servers(document: Mapping[str, Any], folder: Path) -> Iterator[Found]:
    """Variables come from the .env file beside it, as Compose takes them."""
    if not (services := as_table(document.get("services"))):
        return
    text = read_text(folder / ".env") if is_file(folder / ".env") else ""
    budget = shell.Budget()
    variables = {
        name: " ".join(own) for name, own in shell.parse(text, {}, budget).variables.items()
    }

    def filled(value: object) -> Any:
        def one(found: re.Match[str]) -> str:
            name = found[2] or found[3]
            default = found[5] if found[4] == "-" else placeholder(name or "")
            budget.spend(1, len(variables.get(name, "")))
            return found[1] or variables.get(name) or default

        if isinstance(value, list):
            return [_VARIABLE.sub(one, word) for word in as_words(value)]
        return _VARIABLE.sub(one, value) if isinstance(value, str) else value

    for name, own in services.items():
        service, place = as_table(own), f"service {name}"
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
    for own in as_list(service.get("configs")):
        name = own if isinstance(own, str) else inside(own, "source")
        if isinstance(name, str) and isinstance(
            content := inside(document, "configs", name, "content"), str
        ):
            yield str(inside(own, "target") or name), content


def _gpus(service: Mapping[str, Any]) -> int:
    devices = as_list(inside(service, "deploy", "resources", "reservations", "devices"))
    counts = (inside(own, "count") or len(as_list(inside(own, "device_ids"))) for own in devices)
    return sum(count for count in counts if isinstance(count, int))
