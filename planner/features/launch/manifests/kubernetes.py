"""Kubernetes objects: a workload for each pool and router, and a Service for each service."""

from collections.abc import Iterator, Sequence

from planner.engines import TITLES
from planner.engines.launching.parts import FIRST_PORT, Discovery, Site, launcher_of
from planner.features.launch import redundancy
from planner.features.launch.manifests import keda, nodes, objects, pods, proxies, racks, spread
from planner.features.launch.manifests.objects import (
    NAME,
    NO_SURGE,
    config_map,
    container_of,
    mounted,
    pod_of,
    service_of,
    workload,
)
from planner.features.launch.manifests.one_machine import servers_and_router
from planner.features.launch.manifests.pods import resource
from planner.features.launch.manifests.stack import (
    Document,
    PoolContainers,
    ServiceContainers,
    Stack,
    present,
)
from planner.spec.choices import Role
from planner.spec.errors import InputError
from planner.spec.launch import Process, Router

USAGE = f"Start it with kubectl apply. Each Service has port {FIRST_PORT}. {pods.TOKEN_USAGE}"
BALANCES = True


def refusals(stack: Stack) -> Iterator[str]:
    for pool in stack.pools:
        engine = pool.server.pool.engine
        if launcher_of(engine).launcher(pool.server, pool.sites[0]):
            yield f"{TITLES[engine]} spans nodes with MPI, which these pods do not set up."
    yield from nodes.refusals(stack)
    yield from racks.refusals(stack)
    if stack.services[1:] and proxies.fixed_address(stack):
        yield f"each service has a load balancer of its own, and they cannot share {stack.listen}."


def notes(stack: Stack) -> Iterator[tuple[str, str]]:
    for pool in stack.pools:
        yield from ((pool.name, note) for note in nodes.notes(pool))
        yield from ((pool.name, note) for note in spread.notes(stack, pool))
        if pool.nodes > 1:
            yield pool.name, "the cluster needs the LeaderWorkerSet controller."
        if pool.folders:
            yield pool.name, "each node needs the weights' folder. Or make its volume a claim."
        yield from ((pool.name, note) for note in pods.disk_notes(pool))
        if pool.server.spans_a_rack:
            yield pool.name, racks.NEEDS
    yield from keda.notes(stack)
    for service in stack.services:
        if not service.shares_a_machine and proxies.fails_over(service, _router_of(service)):
            yield service.failover_name, proxies.FAILOVER_USAGE
    if stack.listen:
        yield from ((service.door_name, proxies.KEY_USAGE) for service in stack.services)


def documents(stack: Stack) -> Iterator[Document]:
    for service in stack.services:
        _refuse_fixed_servers(service)
        router = None if service.shares_a_machine else _router_of(service)
        if stack.listen:
            yield from proxies.doors(stack, service, router)
        if service.shares_a_machine:
            yield from _one_pod(stack, service)
            continue
        discovers = service.pools[0].packaging.router_discovers_pods
        for pool in service.pools:
            yield from _pool(stack, service, pool, is_addressed=bool(router) and not discovers)
        entry: str = _routed_roles(service)[0]
        if router:
            yield from proxies.routers(stack, service, router)
            entry = "failover" if proxies.fails_over(service, router) else "router"
        yield service_of(stack, service.name, service.labels(entry))


def _refuse_fixed_servers(service: ServiceContainers) -> None:
    """No other format would do for these, so they are not among the `refusals`."""
    servers = [pool.server for pool in service.pools]
    scales, is_fixed = any(p.floor for p in service.pools), redundancy.has_fixed_router(servers)
    if service.pools[0].most_on_a_node and is_fixed:
        cause = f"{redundancy.fixed_router(servers)}, so it would send requests to a lost one."
        raise InputError(f"{cause} Plan with --role both, or another --engine.", option="format")
    if scales and (is_fixed or service.shares_a_machine):
        cause = redundancy.fixed_router(servers) if is_fixed else "prefill and decode share one pod"
        way_out = "Make the schedule with --role both, or add --hold-peak."
        raise InputError(f"{cause}, so the pools cannot scale. {way_out}", option="format")


def _routed_roles(service: ServiceContainers) -> list[Role]:
    roles = list(dict.fromkeys(pool.server.pool.role for pool in service.pools))
    return ["both"] if "both" in roles else roles


def _router_of(service: ServiceContainers) -> Router | None:
    """The router finds pods by their labels if it can, and otherwise by a StatefulSet's names."""
    sites = {
        pool.position: [
            Site((0,), (host,), is_contained=True)
            for host in objects.pod_names(pool.name, pool.server.pool.replicas)
        ]
        for pool in service.pools
    }
    labels = {role: service.labels(role) for role in _routed_roles(service)}
    return service.router(sites, 0, Discovery(pods.POD_NAMESPACE, labels))


def _pool(
    stack: Stack, service: ServiceContainers, pool: PoolContainers, *, is_addressed: bool
) -> Iterator[Document]:
    planned = pool.server.pool
    site = Site(
        nodes=tuple(range(pool.nodes)),
        hosts=(pods.POD_IP,) * pool.nodes,
        leader=pods.variable("LWS_LEADER_ADDRESS"),
        worker_rank=pods.variable("LWS_WORKER_INDEX"),
        is_contained=True,
    )
    first, *others = pool.processes(site)
    yield from racks.domain(stack, pool)
    yield from config_map(stack, pool.name, first)
    annotations = launcher_of(planned.engine).pod_annotations(pool.server, site)
    annotations |= keda.annotations(stack, pool) if pool.floor else {}
    leader = _server_pod(stack, pool, first, service.labels(planned.role), annotations, site.port)
    if others:
        # Under another label, so that no router or Service sends it requests.
        worker = _server_pod(stack, pool, others[0], service.labels("worker"), {}, None)
        group = {
            "size": pool.nodes,
            "restartPolicy": "RecreateGroupOnPodRestart",
            "leaderTemplate": leader,
            "workerTemplate": worker,
        }
        spec = {"replicas": planned.replicas, "leaderWorkerTemplate": group}
        api = "leaderworkerset.x-k8s.io/v1"
        yield from _scaled(
            stack, pool, resource(api, "LeaderWorkerSet", pool.name, stack, spec=spec)
        )
    elif is_addressed:
        yield from objects.addressed(stack, pool.name, planned.replicas, leader)
    else:
        deployment = workload(stack, "Deployment", pool.name, planned.replicas, leader, NO_SURGE)
        yield from _scaled(stack, pool, deployment)
    if planned.replicas > 1:
        yield pods.disruption_budget(stack, pool.name, NAME, pool.may_be_down)


def _scaled(stack: Stack, pool: PoolContainers, servers: Document) -> list[Document]:
    """A workload that KEDA scales has no `replicas`, which each kubectl apply would put back."""
    if not pool.floor:
        return [servers]
    del servers["spec"]["replicas"]
    return [servers, keda.scaler(stack, pool, servers)]


def _one_pod(stack: Stack, service: ServiceContainers) -> Iterator[Document]:
    """One pod with all servers and their router, since pods cannot reach each other's GPUs."""
    name, lead = service.pod_name, service.pools[0]
    servers, ports, router = servers_and_router(service)
    gpus = {lead.vendor.resource: len(lead.sites[0].shared_gpus)}
    container = container_of(lead.image, servers, None) | pods.probes(*ports)
    container["resources"] = {"limits": gpus} | pods.disk(service.pools)
    labels = service.labels("router")
    pod = pod_of(name, servers, container, labels, {}, _volumes(service.pools))
    front = proxies.router_container(service, router) | {"name": "router"}
    pod["spec"]["containers"].append(front | mounted(router, []))
    pod["spec"] |= pods.placement(lead)
    pods.drain(pod["spec"], lead.reply_seconds)
    yield from config_map(stack, name, servers)
    yield workload(stack, "Deployment", name, 1, pod, NO_SURGE)
    yield service_of(stack, service.name, labels)


def _server_pod(
    stack: Stack,
    pool: PoolContainers,
    process: Process,
    labels: dict[str, str],
    annotations: dict[str, str],
    port: int | None,
) -> Document:
    container = container_of(pool.image, process, port) | {"resources": pods.resources(pool)}
    container |= present(securityContext=pods.capabilities(pool))
    annotations = annotations | nodes.rdma(pool).annotations
    pod = pod_of(pool.name, process, container, labels, annotations, _volumes([pool]))
    pod["spec"] |= pods.placement(pool)
    spread.place(pod["spec"], stack, pool, NAME)
    pods.drain(pod["spec"], pool.reply_seconds)
    racks.join(pool, pod["spec"])
    return pod


def _volumes(pools: Sequence[PoolContainers]) -> list[tuple[Document, Document]]:
    """Each volume with its mount. All the pools must be of one engine."""
    volumes: list[tuple[Document, Document]] = [(pods.SHARED_MEMORY, {"mountPath": "/dev/shm"})]
    for name, path in pools[0].packaging.caches.items():
        volumes.append(({"name": name, "emptyDir": {}}, {"mountPath": path}))
    for number, path in enumerate(dict.fromkeys(path for pool in pools for path in pool.folders)):
        folder = {"name": f"weights-{number}", "hostPath": {"path": path, "type": "Directory"}}
        volumes.append((folder, {"mountPath": path, "readOnly": True}))
    return volumes
