"""A question as the text of a scenario file that gives the same plan."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from planner.question.offers import gpu_of, terms_by_gpu
from planner.question.options import GPU_TERMS, PLAN, SETTINGS, Service
from planner.question.scenario import Source
from planner.question.spelling import spelt
from planner.question.table import Option, rows
from planner.spec import catalogue
from planner.spec.base import split_commas
from planner.spec.catalogue import Reference
from planner.spec.choices import BASES
from planner.spec.invocation import as_typed
from planner.spec.periods import Periodic

FILE_NAME = "scenario.toml"
_IN_THE_FILE = {*rows(Service), *SETTINGS, *GPU_TERMS, "gpu"}


def scenario_text(model: Reference, options: Mapping[str, Any]) -> str:
    """`options` are those of `plan`. Its first line has the command, with any that no key holds."""
    own: Any = {name: value for name, value in options.items() if name in PLAN}
    source = Source(model, own)
    scenario, folder = source.merged(), source.file.parent if source.file else Path()
    settings = keys_as_written(scenario, SETTINGS)
    if "prices" in settings and options.get("prices") is None:
        names = scenario["prices"]
        settings["prices"] = [name if name in BASES else _path(name, folder) for name in names]
    services = []
    for service in scenario["service"]:
        keys = keys_as_written(
            {**service, "percentile": options.get("percentile") or service["percentile"]}
        )
        services.append(keys | {"model": _path(service["model"], folder)})
    content = settings | {"service": services}
    if tables := _gpu_tables(source, folder, options.get("maximize")):
        content["gpu"] = tables
    if correction := scenario["correction"]:
        content["correction"] = correction.model_dump(exclude_defaults=True)
    others = [(name, spelt(value)) for name, value in options.items() if name not in _IN_THE_FILE]
    command = shlex.join(["planner", "plan", FILE_NAME, *as_typed(others)])
    # A name with a line break in it must not leave the comment.
    comment = "".join(f"# {line}\n" for line in command.splitlines())
    return f"{comment}{tomli_w.dumps(content)}"


def keys_as_written(
    values: Mapping[str, Any], table: Mapping[str, Option] | None = None
) -> dict[str, Any]:
    """The keys that are not at their defaults. Times, sizes and periods are written out."""
    keys = {}
    for name, row in (table or rows(Service)).items():
        if (value := values.get(name)) is None or value == row.default:
            continue
        has_unit = isinstance(value, Periodic) or row.metavar in ("TIME", "SIZE")
        is_plain = isinstance(value, bool | int | float | tuple) and not has_unit
        keys[name] = value if is_plain else spelt(value, row)
    return keys


def _path(reference: str, folder: Path) -> str:
    """A file beside the original scenario gets its full path. Any other name stays."""
    path = folder / reference
    is_beside = folder != Path() and catalogue.name_of(reference) not in catalogue.model_names()
    return os.fspath(path.absolute()) if is_beside and os.path.exists(path) else reference  # noqa: PTH110


def _gpu_tables(source: Source, folder: Path, sought: Any) -> dict[str, dict[str, Any]]:
    """A scenario considers only the GPUs that it has tables for, so a price for one type of an open
    search takes a table for every type."""
    in_file = source.scenario["gpu"] or {}
    names = [_path(name, folder) if catalogue.is_path(name) else name for name in in_file]
    terms = {
        gpu_of(name).name: keys_as_written(table, GPU_TERMS)
        for name, table in zip(names, in_file.values(), strict=True)
    }
    by_type = {gpu_of(name).name: name for name in names}
    if (named := source.options.get("gpu")) is not None:
        names = [by_type.get(name, name) for name in split_commas(spelt(named))]  # type: ignore[attr-defined]
    offered = list(dict.fromkeys(o.gpu.name for o in source.questions({}, sought)[0].offers))
    typed = terms_by_gpu([source.options], offered, offered)
    names = names or (offered if typed else [])
    types = {name: gpu_of(name).name for name in names}
    return {name: terms.get(gpu, {}) | dict(typed.get(gpu, {})) for name, gpu in types.items()}
