"""The figures of replicas and their pools, which several reports show."""

from collections.abc import Callable

from planner.physics.reuse import reuse_of
from planner.report import evidence, words
from planner.report.blocks import Breakdown, Phrases, Table, Value
from planner.report.words import duration, figure, percent
from planner.spec.deployment import Replica
from planner.spec.errors import listed
from planner.spec.pool import Costed, Pool
from planner.spec.service import Targets

# The keys of `time_ms` that a report calls by another name.
_PART_NAMES = {"handover": "KV transfer", "prompts": "prefill", "drafts": "speculation"}


def pool_table(plan: Costed) -> Table:
    """A row for each pool, without the columns that would add nothing."""
    pools, several = plan.pools, len(plan.pools) > 1
    rows = [
        {
            "service": pool.service,
            "role": pool.role,
            "GPUs": f"{pool.gpus:,} × {pool.gpu}",
            "cloud": pool.cloud or "",
            ">replicas": words.replicas(pool),
            "engine": pool.engine,
            "layout": words.layout(pool),
            ">batch": f"{pool.batch:,}",
            ">chunk": f"{pool.chunk_tokens:,}",
            "weights": pool.weight_dtype,
            "KV": pool.kv_dtype,
            ">draft tokens": str(pool.draft_tokens),
        }
        for pool in pools
    ]
    shown = {
        "service": len({pool.service for pool in pools}) > 1,
        "role": plan.is_split,
        "GPUs": several,
        "cloud": len({pool.cloud for pool in pools}) > 1,
        ">chunk": not several and pools[0].role == "both",
        "weights": not several,
        ">draft tokens": any(pool.draft_tokens for pool in pools),
    }
    columns = [name for name in rows[0] if shown.get(name, True)]
    return Table(columns, [[row[name] for name in columns] for row in rows])


def span(replica: Replica, name: str, words_for: Callable[[float], str] = figure) -> str:
    """The 80% range of one figure, in brackets."""
    return f"({words.between(replica.ranges[name], words_for)})"


def speed(replica: Replica) -> str | None:
    if not (replica.speed and replica.tpot_ms):
        return None
    per_user = f"{figure(replica.speed)} tok/s {span(replica, 'speed')}"
    return f"{per_user}, TPOT {figure(replica.tpot_ms)} ms {span(replica, 'tpot_ms')}"


def first_token(replica: Replica) -> str | None:
    if not replica.ttft_ms:
        return None
    return f"{duration(replica.ttft_ms)} {span(replica, 'ttft_ms', duration)}"


def _delays(pool: Pool) -> str:
    parts = {"in the queue": pool.waiting_ms, "in KV transfer": pool.handover_ms}
    spent = [f"{duration(ms)} {name}" for name, ms in parts.items() if ms >= 0.05]
    return f", of which {listed(spent)}" if spent else ""


def pool_facts(pool: Pool, targets: Targets) -> list[tuple[str, Value | None]]:
    sure, copies, busy, first = pool.assured, pool.redundant_experts, links(pool), first_token(pool)
    edges = [
        sure.tpot_ms and f"TPOT at most {duration(sure.tpot_ms)}",
        sure.ttft_ms and f"TTFT at most {duration(sure.ttft_ms)}",
    ]
    at_confidence = Phrases([edge for edge in edges if edge]) if targets.confidence else None
    return [
        ("speed", speed(pool)),
        ("TTFT", first and first + _delays(pool)),
        (f"{percent(targets.confidence or 0)} sure", at_confidence),
        ("capacity", throughput(pool)),
        ("prefix hits", prefix_hits(pool)),
        (
            "experts",
            f"{copies:,} redundant experts per layer, to balance the load" if copies else None,
        ),
        ("links", busy and f"{busy}; limit {percent(targets.link_load)}"),
        ("memory", memory(pool)),
        ("step time", step_time(pool)),
        ("ranges", evidence.of_ranges(pool)),
    ]


def title(pool: Pool) -> str:
    phase = "Pool" if pool.role == "both" else f"{pool.role.capitalize()} pool"
    share = f", with {percent(pool.share)} of the requests" if pool.share < 1 else ""
    return f"{phase} on {pool.gpu_title}{share}"


def settings(pool: Pool) -> list[str]:
    """A pool's settings other than its layout and batch."""
    chosen = [
        f"{pool.weight_dtype} weights",
        f"{pool.kv_dtype} KV",
        f"{'no' if pool.overlap == 'none' else pool.overlap} overlap",
        pool.role != "decode" and f"{pool.chunk_tokens:,} tokens per step",
        pool.draft_tokens and words.plural(pool.draft_tokens, "draft token"),
    ]
    return [setting for setting in chosen if isinstance(setting, str)]


def throughput(replica: Replica) -> Phrases:
    per_gpu = (
        f"{figure(replica.tokens_per_s_per_gpu)} {words.token_kind(replica.workload)} tok/s per GPU"
    )
    per_replica = f"{figure(replica.requests_per_s_per_replica)} req/s per replica"
    return Phrases([f"{per_gpu} {span(replica, 'tokens_per_s_per_gpu')}", per_replica])


def prefix_hits(replica: Replica) -> str | None:
    """The prefix cache hit rate, where it is predicted rather than given."""
    if (reuse := reuse_of(replica.workload)) is None:
        return None
    found = f"{percent(replica.prefix_hit)} of prompt tokens"
    copied = f", {percent(replica.host_hit)} from host memory" if replica.workload.offload else ""
    return f"{found}{copied}; {percent(reuse.hits[-1])} with an unlimited cache"


def memory(replica: Replica) -> Breakdown:
    m = replica.memory
    parts = {"weights": m.weights_gib, "KV": m.kv_gib, "engine": m.overhead_gib}
    return Breakdown(parts, "GiB per GPU", m.total_gib)


def links(replica: Replica) -> str | None:
    busy = [
        f"{name.replace('_', '-')} {percent(load)} busy"
        for name, load in replica.link_load.items()
        if load
    ]
    return ", ".join(busy) or None


def step_time(replica: Replica) -> Breakdown:
    largest_first = sorted(replica.time_ms.items(), key=lambda item: -item[1])
    parts = {_PART_NAMES.get(name, name): ms for name, ms in largest_first}
    return Breakdown(parts, "ms TPOT" if replica.tpot_ms else "ms TTFT")
