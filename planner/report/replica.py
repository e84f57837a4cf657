"""The figures of one replica, as a plan and an estimate both show them."""

from rich.text import Text

from planner.report import words
from planner.report.terminal import bar
from planner.report.words import duration, figure, percent
from planner.spec.deployment import Replica


def speed(replica: Replica) -> str | None:
    if not (replica.speed and replica.tpot_ms):
        return None
    return f"{figure(replica.speed)} tok/s per user, {duration(replica.tpot_ms)} a token"


def throughput(replica: Replica) -> str:
    return (
        f"{figure(replica.tokens_per_s_per_gpu)} {words.token_kind(replica.workload)} tok/s per GPU"
        f", {figure(replica.requests_per_s_per_replica)} req/s per replica"
    )


def memory(replica: Replica) -> Text:
    m = replica.memory
    parts = {"weights": m.weights_gib, "KV": m.kv_gib, "engine": m.overhead_gib}
    return Text.assemble(
        bar(m.used_gib / m.total_gib),
        f"  {figure(m.used_gib)} of {figure(m.total_gib)} GiB per GPU\n",
        ", ".join(f"{name} {figure(gib)}" for name, gib in parts.items()),
    )


def links(replica: Replica) -> str | None:
    busy = [
        f"{name.replace('_', '-')} {percent(load)} busy"
        for name, load in replica.link_load.items()
        if load
    ]
    return ", ".join(busy) or None


def time_shares(replica: Replica) -> list[tuple[str, float, float]]:
    """Each part of the time with its milliseconds and its share, the largest first."""
    total = sum(replica.time_ms.values())
    ranked = sorted(replica.time_ms.items(), key=lambda item: -item[1])
    return [(name, ms, ms / total) for name, ms in ranked]
