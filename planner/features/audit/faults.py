"""Misconfigurations of a pool, each with the flag that fixes it."""

from collections.abc import Iterator
from typing import Any

from planner.engines.vllm.memory import state_blocks
from planner.features.audit.answer import Change, Finding
from planner.features.audit.changes import as_launched, cap_change
from planner.features.audit.loaded import Loaded, saving

# A margin, since an engine's KV cache differs a little from our estimate.
_SURE_SHARE = 0.9
_CONTEXT_STEP = 256


def faults_of(number: int, loaded: Loaded, speed: float) -> Iterator[Finding]:
    running, pool = loaded.running, loaded.pool

    def finding(change: Change, text: str, **figures: Any) -> Finding:
        figures = {"capacity_change": None, "saving_per_month": None} | figures
        return Finding(pool=number, flag=change.flag, changes=(change,), text=text, **figures)

    def setting(name: str, then: object) -> Change:
        flag, now = as_launched(running, pool).flags[name], running.arguments.text(name)
        return Change(flag=flag, now=now, then=str(then))

    def cap(batch: int) -> Change:
        return cap_change(running, pool, batch)

    if idle := running.idle_gpus:
        # Replicas may share what they hold, as in a Ray cluster.
        parts = 1 if idle % pool.replicas else pool.replicas
        asked, used = (pool.gpus + idle) // parts, pool.gpus // parts
        change = Change(flag=running.gpus_key, now=str(asked), then=str(used))
        saved = saving([(loaded, pool.gpus + idle, pool.gpus)])
        holder = "Each replica" if parts == pool.replicas else "The pool"
        text = f"{holder} holds {asked} GPUs, and uses {used}."
        yield finding(change, text, capacity_change=0, saving_per_month=saved)
    limit = min(running.promised_limit or 0, running.served.model.max_context)
    if pool.fits and (held := running.longest_held(loaded.question)) < limit:
        sure = max(int(held * _SURE_SHARE) // _CONTEXT_STEP * _CONTEXT_STEP, pool.workload.longest)
        text = f"The KV cache may not hold one request of {limit:,} tokens. Lower the limit."
        yield finding(setting("max_length", sure), text, stops_start=pool.engine == "vllm")
    rate, batch = loaded.curve.most_at(speed)
    asked_speed = loaded.question.service.targets.speed
    if pool.fits and (blocks := _too_few_blocks(loaded)):
        text = (
            f"vLLM needs a state block for each of {running.deployment.batch:,} sequences, and "
            f"about {blocks:,} fit. Lower the maximum batch."
        )
        yield finding(cap(batch if rate and asked_speed else pool.batch), text, stops_start=True)
    elif rate and asked_speed and pool.speed and pool.speed < asked_speed:
        text = f"Lower the maximum batch, to keep {asked_speed:g} tok/s when full."
        # The throughput at that speed does not change.
        yield finding(cap(batch), text, capacity_change=0)
    if running.arguments.has("no_prefix_cache") and pool.role != "decode":
        change = Change(flag=running.arguments.flags["no_prefix_cache"], now="", then=None)
        yield finding(change, "Turn prefix caching on, if your prompts share prefixes.")


def _too_few_blocks(loaded: Loaded) -> int | None:
    """The state blocks that fit, if fewer than vLLM needs to capture its CUDA graphs."""
    running = loaded.running
    if loaded.pool.engine != "vllm" or not running.has_graphs:
        return None
    blocks = state_blocks(running.layouts, loaded.pool.role, running.memory_fraction)
    return int(blocks) if blocks < running.deployment.batch else None
