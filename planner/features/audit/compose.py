"""The servers of a Compose file."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from planner.features.audit.commands import devices_of, in_container, left_out, visible_in
from planner.features.audit.documents import as_count, as_list, as_table, as_words, inside
from planner.features.audit.environments import Variables
from planner.features.audit.found import Found, Holding, is_file
from planner.spec.errors import InputError, shortened
from planner.spec.launch import placeholder

_DEVICES = ("deploy", "resources", "reservations", "devices")
_MERGED = "which is not read. Give what docker compose config prints."


def servers(document: Mapping[str, Any], path: Path) -> Iterator[Found]:
    services = {name: as_table(s) for name, s in as_table(document.get("services")).items()}
    if not services:
        return
    if "include" in document or any("extends" in service for service in services.values()):
        raise InputError(f"includes or extends another definition, {_MERGED}")
    if is_file(override := path.parent / f"{path.stem}.override{path.suffix}"):
        raise InputError(f"is merged with {shortened(override.name)}, {_MERGED}")
    variables = Variables({})
    variables.load(path.parent / ".env", is_optional=True)
    found, doubts, profiles = [], [], set()
    commands = str(
        [(service.get("entrypoint"), service.get("command")) for service in services.values()]
    )
    if re.search(r"\$\{\w+:?-", commands) and not variables.values:
        doubts.append("No .env is beside it, so the variables in its commands have their defaults.")
    for name, service in services.items():
        own = list(_of_service(f"service {name}", service, document, variables, path.parent))
        found += own
        if own:
            profiles.add(str(service.get("profiles")))
        elif inside(service, *_DEVICES) or service.get("gpus") or service.get("runtime"):
            started = [service.get(key) for key in ("image", "build", "entrypoint", "command")]
            doubts.append(left_out(f"service {name}", started))
    if len(profiles) > 1:
        raise InputError(
            "has servers under different profiles, and which run is not known. Give a copy with "
            "only those that do, and no profiles."
        )
    yield from (server.doubting(*doubts) for server in found)


def _of_service(
    place: str,
    service: Mapping[str, Any],
    document: Mapping[str, Any],
    variables: Variables,
    folder: Path,
) -> Iterator[Found]:
    def filled(value: object) -> Any:
        if isinstance(value, list):
            return list(map(variables.filled, as_words(value)))
        return variables.filled(value) if isinstance(value, str) else value

    image, entry, command = (filled(service.get(k)) for k in ("image", "entrypoint", "command"))
    environment = _environment(service, variables, folder)
    if not (found := in_container(image, entry, command, environment)):
        return
    count = filled(as_table(service.get("deploy")).get("replicas", service.get("scale")))
    count = as_count(count, 1, f"{place}: replicas")
    files = {target: filled(content) for target, content in _configs(service, document)}
    requests = as_list(inside(service, *_DEVICES)) + as_list(service.get("gpus"))
    ids = [
        n
        for r in requests
        for text in filled(as_list(inside(r, "device_ids")))
        for n in text.split(",")
    ]
    if (named := environment.get("NVIDIA_VISIBLE_DEVICES", "all")) != "all":
        ids = ids or named.split(",")
    counts = [filled(inside(request, "count")) for request in requests]
    gpus = len(ids) or sum(
        as_count(n, 0, f"{place}: count") for n in counts if n not in ("all", -1)
    )
    # Containers may see each other's GPUs, to transfer KV, and each use those that it names.
    gpus = 0 if visible_in(environment) or any("$" in n for n in ids) else gpus
    holding = Holding(gpus, ".".join(_DEVICES), copies=count)
    is_swarm = inside(service, "deploy", "placement") or inside(service, "deploy", "mode")
    for server in found:
        if inside(service, "deploy", "mode") == "global":
            server = server.uncounted("it runs on every node of a swarm")
        yield replace(
            server,
            place=place,
            count=count,
            files={**files, **server.files},
            holding=None if server.context.repeats else holding,
            machine=None if is_swarm else id(document),
            devices=devices_of(server.devices, ids),
        )


def _environment(service: Mapping[str, Any], variables: Variables, folder: Path) -> dict[str, str]:
    inner, files = Variables({}), service.get("env_file")
    for file in [files] if isinstance(files, str) else as_list(files):
        inner.load(folder / str(inside(file, "path") or file))
    given = service.get("environment")
    pairs = (word.partition("=") for word in as_words(given))
    listed = ((name, value if has_value else None) for name, has_value, value in pairs)
    for name, value in (*as_table(given).items(), *listed):
        # A name with no value passes on the host's.
        inner.values[str(name)] = variables.filled(
            placeholder(str(name)) if value is None else str(value)
        )
    return inner.values


def _configs(service: Mapping[str, Any], document: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for config in as_list(service.get("configs")):
        name = config if isinstance(config, str) else inside(config, "source")
        if isinstance(name, str) and isinstance(
            content := inside(document, "configs", name, "content"), str
        ):
            yield str(inside(config, "target") or name), content
