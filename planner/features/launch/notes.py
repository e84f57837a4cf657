"""What the user should know before running a plan's commands."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from planner.engines.launching.parts import Server, launcher_of
from planner.engines.replanning import replanning
from planner.engines.support import support_notes
from planner.features.launch.benchmarks import can_calibrate
from planner.physics.datasheet import Datasheet
from planner.report.words import plural
from planner.solve.evaluate.estimate import estimate
from planner.spec.plan import Plan
from planner.spec.units import GIB

_CHECKED = (
    "Commands of this kind pass vLLM's and SGLang's own start-up code, and have not run on a GPU. "
    "The routers have run before mock servers."
)
_ONLY_READ = "TensorRT-LLM's commands were checked against its source, and have never been run."
_ONE_PHASE = ({"prefill"}, {"decode"})


def how_checked(servers: Sequence[Server]) -> str:
    statements = (_ONLY_READ if server.pool.engine == "trtllm" else _CHECKED for server in servers)
    return " ".join(dict.fromkeys(statements))


def merged(notes: Iterable[tuple[str, str]]) -> list[str]:
    """Each note once, after the names of all that it is about."""
    names: dict[str, list[str]] = {}
    for name, note in notes:
        names.setdefault(note, []).append(name)
    return [f"{', '.join(dict.fromkeys(about))}: {note}" for note, about in names.items()]


def unpaid(machines: int) -> Iterator[str]:
    if machines:
        yield (
            "The plan's rentals do not hold all of its replicas, so its bill leaves out "
            f"{plural(machines, 'machine')}. Plan it again."
        )


def pool_notes(server: Server) -> Iterator[str]:
    gpu, engine = server.gpu, launcher_of(server.pool.engine)
    if untested := server.pool.untested:
        yield f"no known benchmark has run this layout: {'; '.join(untested)}."
    yield from server.memory.notes
    yield from server.weights.notes
    yield from support_notes(server.pool.engine, gpu)
    yield from (row.note for row in server.rows.values() if row.note)
    eagle = server.model.eagle if server.pool.draft_tokens else None
    if eagle and eagle.inferred and Path(eagle.source or "").is_absolute():
        yield f"the draft is the folder {eagle.source}. {eagle.inferred}"
    if server.host_bytes:
        each = server.host_bytes * min(server.size, gpu.gpus_per_node) / GIB
        yield f"a replica pins {each:,.0f} GiB of each of its nodes' memory for KV offloading."
    elif server.pool.workload.offload:
        yield "this engine has no KV offloading on this GPU, and the plan assumes none."
    yield from engine.notes(server)


def service_notes(servers: Sequence[Server], *, is_balanced: bool) -> Iterator[str]:
    yield from routing_notes(servers, is_balanced=is_balanced)
    for server in (server for server in servers if server.spans_a_rack):
        yield f"keep a replica's nodes within scale-up domains of {server.gpu.island} GPUs."
    if {server.pool.role for server in servers} not in _ONE_PHASE:
        yield from _benchmark_notes(servers)


def routing_notes(servers: Sequence[Server], *, is_balanced: bool) -> Iterator[str]:
    """Notes on routing. `is_balanced` is True if one endpoint load-balances the replicas."""
    pools = [server.pool for server in servers]
    roles = {pool.role for pool in pools}
    if roles in _ONE_PHASE:
        yield (
            f"a {pools[0].role} pool answers only beside a pool of the other phase, so there is "
            "no router and no benchmark."
        )
        return
    if not is_balanced and sum(pool.replicas for pool in pools) > 1:
        yield "the engine has no router for these replicas. --listen gives them one endpoint."
    if any(_has_unrouted_hits(server) for server in servers):
        yield (
            "no router here is sure to send a conversation back to its cache, so --prefix-hit "
            "holds only for prefixes that many requests share. For chats, plan with --turns."
        )
    if len(pools) > len(roles):
        yield "routers take no weights, so each pool's share of the requests is not enforced."


def _has_unrouted_hits(server: Server) -> bool:
    is_given = server.has_given_hits and server.pool.role != "decode"
    return is_given and server.routes_prefixes and not server.follows_prefixes


def _benchmark_notes(servers: Sequence[Server]) -> Iterator[str]:
    pools = [server.pool for server in servers]
    if all(pool.role != "both" for pool in pools) and not can_calibrate(servers):
        yield "calibrate cannot describe these pools: it takes one GPU type and no prefill PP."
    if any(pool.workload.images for pool in pools):
        yield "the benchmark sends text in place of images, so it leaves out the vision encoder."
    if any(pool.draft_tokens for pool in pools):
        yield "the benchmark's random prompts give another draft acceptance rate than real text."


_NOTICEABLE = 0.97


def shortfalls(plan: Plan) -> Iterator[str]:
    """Warn of each service whose replicas, timed again, serve less than its plan says."""
    if plan.inputs is None or plan.inputs.from_kernel_tables:
        return
    timing = Datasheet(calibration=plan.inputs.calibration)
    shares: dict[str, float] = {}
    for pool in plan.pools:
        on = partial(estimate, plan.inputs.model_of(pool), plan.inputs.gpu_of(pool))
        now = on(pool.deployment, pool.workload, timing, accepted=pool.accepted)
        if not now.fits:
            admitted = pool.deployment.model_copy(update={"batch": now.memory.max_batch})
            now = on(admitted, pool.workload, timing, accepted=pool.accepted)
        share = now.requests_per_s_per_replica / pool.requests_per_s_per_replica
        shares[pool.service] = min(share, shares.get(pool.service, 1))
    for service, share in shares.items():
        if share < _NOTICEABLE:
            yield (
                f"{service}: a replica now serves about {share:.0%} of what the plan says, which "
                f"was edited or is out of date. {replanning(plan, service)}"
            )
