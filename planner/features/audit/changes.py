"""The flags in which two servers differ."""

from collections.abc import Collection, Iterator
from typing import Any

import yaml

from planner.engines.launching.arguments import Arguments
from planner.engines.launching.checkpoints import Weights
from planner.engines.launching.flags import find_server
from planner.engines.launching.memory import MemorySettings
from planner.engines.launching.parts import Server, Site, launcher_of
from planner.features.audit.answer import Change
from planner.features.audit.running import Running
from planner.spec.choices import Engine
from planner.spec.launch import Process
from planner.spec.pool import Pool

_WAYS = ("tp", "dp", "attention_dp", "ep", "pp", "nodes")
_NOT_SHOWN = ("model", "alias", "file", "node_rank", "dp_rank", "headless", "connector_list")
_KEPT = ("dp_local", "load_format", "first_gpu", "requantized")


def arguments_of(engine: Engine, process: Process) -> Arguments:
    words = (find_server(process.argv) or (engine, ()))[1]
    keys = yaml.safe_load(next(iter(process.files.values()), "")) or {}
    return Arguments(engine, words, keys)


def as_launched(running: Running, pool: Pool) -> Arguments:
    """The flags that `launch` would give `running`, whatever the source's own spelling."""
    pool = pool.model_copy(update={**dict(running.deployment), "batch_limit": None})
    memory = MemorySettings(running.max_length or 0, running.memory_fraction or 0, ())
    server = Server("pool", pool, running.layouts, Weights("model"), memory, caches_prefixes=False)
    process = next(launcher_of(pool.engine).processes(server, Site((0,), ("host",))))
    return arguments_of(pool.engine, process)


def cap_change(running: Running, pool: Pool, batch: int) -> Change:
    then = as_launched(running.changed(batch=batch), pool)
    return Change(
        flag=then.flags["batch"], now=running.arguments.text("batch"), then=then.text("batch")
    )


def changes(now: Arguments, then: Arguments, kept: Collection[str] = ()) -> Iterator[Change]:
    for setting in then.flags | now.flags:
        before, after = (_shown(arguments.values.get(setting)) for arguments in (now, then))
        is_default = setting in _WAYS and {before, after} <= {None, "1"}
        is_default |= setting == "kv" and now.kv_dtype() == then.kv_dtype()
        is_hidden = setting in (*_NOT_SHOWN, *_KEPT, *kept) or setting.endswith("_config")
        if before != after and not (is_default or is_hidden):
            flag = then.flags.get(setting) or now.flags[setting]
            yield Change(flag=flag, now=before, then=after)


def _shown(value: Any) -> str | None:
    return None if value is None or value is False else "" if value is True else str(value)
