"""Kubernetes objects: a workload for each pool and router, and a Service for each service."""

import hashlib
from collections.abc import Iterator, Sequence
from ipaddress import ip_address

from planner.engines import TITLES
from planner.engines.launching.parts import FIRST_PORT, Discovery, Site, launcher_of
from planner.engines.launching.words import EVERY_ADDRESS
from planner.features.launch import front_door
from planner.features.launch.manifests import nodes, pods, racks
from planner.features.launch.manifests.one_machine import servers_and_router
from planner.features.launch.manifests.pods import resource
from planner.features.launch.manifests.stack import (
    CONFIG_FOLDER,
    Document,
    PoolContainers,
    ServiceContainers,
    Stack,
    present,
)
from planner.spec.choices import Role
from planner.spec.launch import Process, Router

USAGE = f"Start it with kubectl apply. Each Service has port {FIRST_PORT}. {pods.TOKEN_USAGE}"
BALANCES = True

_NAME = "app.kubernetes.io/name"
_RBAC = "rbac.authorization.k8s.io"
# A surge would wait for GPUs that the plan does not have.
_NO_SURGE = {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}
_KEY_SECRET = {"name": "api-key", "key": "key"}
_KEY_USAGE = 'it takes the API key from the Secret {name}, under "{key}".'.format(**_KEY_SECRET)


def refusals(stack: Stack) -> Iterator[str]:
    for pool in stack.pools:
        engine = pool.server.pool.engine
        if launcher_of(engine).launcher(pool.server, pool.sites[0]):
            yield f"{TITLES[engine]} spans nodes with MPI, which these pods do not set up."
    yield from nodes.refusals(stack)
    yield from racks.refusals(stack)
    if stack.services[1:] and _fixed_address(stack):
        yield f"each service has a load balancer of its own, and they cannot share {stack.listen}."


def notes(stack: Stack) -> Iterator[tuple[str, str]]:
    for pool in stack.pools:
        yield from ((pool.name, note) for note in nodes.notes(pool))
        if pool.nodes > 1:
            yield pool.name, "the cluster needs the LeaderWorkerSet controller."
        if pool.folders:
            yield pool.name, "each node needs the weights' folder. Or make its volume a claim."
        else:
            yield pool.name, "each new pod downloads the weights, unless you mount a claim."
        if pool.server.spans_a_rack:
            yield pool.name, racks.NEEDS
    if stack.listen:
        yield from ((service.door_name, _KEY_USAGE) for service in stack.services)


def documents(stack: Stack) -> Iterator[Document]:
    for service in stack.services:
        if stack.listen:
            yield from _door(stack, service)
        if service.shares_a_machine:
            yield from _one_pod(stack, service)
            continue
        router = _router_of(service)
        discovers = service.pools[0].packaging.router_discovers_pods
        for pool in service.pools:
            yield from _pool(stack, service, pool, is_addressed=bool(router) and not discovers)
        if router:
            yield from _pod_reader(stack, service.router_name) if discovers else ()
            yield from _router(stack, service, router, discovers=discovers)
        selector = service.labels("router" if router else _routed_roles(service)[0])
        yield _service(stack, service.name, selector)


def _routed_roles(service: ServiceContainers) -> list[Role]:
    roles = list(dict.fromkeys(pool.server.pool.role for pool in service.pools))
    return ["both"] if "both" in roles else roles


def _router_of(service: ServiceContainers) -> Router | None:
    """The router finds pods by their labels if it can, and otherwise by a StatefulSet's names."""
    sites = {
        pool.position: [
            Site((0,), (f"{pool.name}-{replica}.{pool.name}",), is_contained=True)
            for replica in range(pool.server.pool.replicas)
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
    yield from _config_map(stack, pool.name, first)
    annotations = launcher_of(planned.engine).pod_annotations(pool.server, site)
    leader = _server_pod(pool, first, service.labels(planned.role), annotations, site.port)
    if others:
        # Under another label, so that no router or Service sends it requests.
        worker = _server_pod(pool, others[0], service.labels("worker"), {}, None)
        group = {
            "size": pool.nodes,
            "restartPolicy": "RecreateGroupOnPodRestart",
            "leaderTemplate": leader,
            "workerTemplate": worker,
        }
        spec = {"replicas": planned.replicas, "leaderWorkerTemplate": group}
        api = "leaderworkerset.x-k8s.io/v1"
        yield resource(api, "LeaderWorkerSet", pool.name, stack, spec=spec)
    elif is_addressed:
        named = {"serviceName": pool.name, "podManagementPolicy": "Parallel"}
        yield _workload(stack, "StatefulSet", pool.name, planned.replicas, leader, named)
        yield _service(stack, pool.name, {_NAME: pool.name}, clusterIP="None")
    else:
        yield _workload(stack, "Deployment", pool.name, planned.replicas, leader, _NO_SURGE)


def _one_pod(stack: Stack, service: ServiceContainers) -> Iterator[Document]:
    """One pod with all servers and their router, since pods cannot reach each other's GPUs."""
    name, lead = service.pod_name, service.pools[0]
    servers, ports, router = servers_and_router(service)
    gpus = {lead.vendor.resource: len(lead.sites[0].shared_gpus)}
    container = _container(lead.image, servers, None) | pods.probes(*ports)
    container["resources"] = {"limits": gpus}
    labels = service.labels("router")
    pod = _pod(name, servers, container, labels, {}, _volumes(service.pools))
    front = _container(service.router_image, router, router.port) | {"name": "router"}
    pod["spec"]["containers"].append(front | _mounted(router, []))
    pod["spec"] |= pods.placement(lead)
    yield from _config_map(stack, name, servers)
    yield _workload(stack, "Deployment", name, 1, pod, _NO_SURGE)
    yield _service(stack, service.name, labels)


def _server_pod(
    pool: PoolContainers,
    process: Process,
    labels: dict[str, str],
    annotations: dict[str, str],
    port: int | None,
) -> Document:
    container = _container(pool.image, process, port) | {"resources": pods.resources(pool)}
    container |= present(securityContext=pods.capabilities(pool))
    annotations = annotations | nodes.rdma(pool).annotations
    pod = _pod(pool.name, process, container, labels, annotations, _volumes([pool]))
    pod["spec"] |= pods.placement(pool)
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


def _router(
    stack: Stack, service: ServiceContainers, router: Router, *, discovers: bool
) -> Iterator[Document]:
    name = service.router_name
    yield from _config_map(stack, name, router)
    container = _container(service.router_image, router, router.port)
    pod = _pod(name, router, container, service.labels("router"), {}, [])
    pod["spec"] |= {"enableServiceLinks": False} | present(serviceAccountName=discovers and name)
    yield _workload(stack, "Deployment", name, 1, pod, {})


def _door(stack: Stack, service: ServiceContainers) -> Iterator[Document]:
    """The front door's Deployment, and the only Service that is reachable outside the cluster."""
    name, labels = service.door_name, service.labels("front-door")
    door = service.door(0, EVERY_ADDRESS, [f"{service.name}:{FIRST_PORT}"])
    container = _container(stack.door_image, door, None) | {
        "env": [{"name": front_door.KEY, "valueFrom": {"secretKeyRef": _KEY_SECRET}}],
        "ports": [{"name": "http", "containerPort": door.port}],
        "readinessProbe": {"tcpSocket": {"port": door.port}},
    }
    yield from _config_map(stack, name, door)
    yield _workload(stack, "Deployment", name, 1, _pod(name, door, container, labels, {}, []), {})
    address = present(loadBalancerIP=_fixed_address(stack))
    yield _service(stack, name, labels, type="LoadBalancer", **address)


def _fixed_address(stack: Stack) -> str | None:
    return None if not stack.listen or ip_address(stack.listen).is_unspecified else stack.listen


def _container(image: str, process: Process, port: int | None) -> Document:
    """A container. With no `port` it serves no requests, and gets no probes."""
    program, *words = pods.arguments(process.argv)
    container: Document = {"name": "main", "image": image, "command": [program], "args": words}
    container |= {"env": pods.environment(process)}
    if port is None:
        return container
    return container | {"ports": [{"name": "http", "containerPort": port}]} | pods.probes(port)


def _pod(
    name: str,
    process: Process,
    container: Document,
    labels: dict[str, str],
    annotations: dict[str, str],
    volumes: list[tuple[Document, Document]],
) -> Document:
    """A pod template with these (volume, mount) pairs, and the process's files as a ConfigMap."""
    sources = [volume for volume, _ in volumes]
    mounts = [{"name": volume["name"], **mount} for volume, mount in volumes]
    if process.files:
        sources.append({"name": "config", "configMap": {"name": name}})
        # Pods are replaced when their template changes, and not when a ConfigMap does.
        digest = hashlib.sha256("".join(process.files.values()).encode()).hexdigest()
        annotations = annotations | {"checksum/config": digest}
    return {
        "metadata": present(labels={_NAME: name} | labels, annotations=annotations),
        "spec": present(containers=[container | _mounted(process, mounts)], volumes=sources),
    }


def _mounted(process: Process, mounts: list[Document]) -> Document:
    files = [
        {"name": "config", "mountPath": f"{CONFIG_FOLDER}/{file}", "subPath": file}
        for file in process.files
    ]
    return present(workingDir=process.files and CONFIG_FOLDER, volumeMounts=[*mounts, *files])


def _workload(
    stack: Stack, kind: str, name: str, replicas: int, pod: Document, more: Document
) -> Document:
    spec = {"replicas": replicas, **more, "selector": {"matchLabels": {_NAME: name}}}
    return resource("apps/v1", kind, name, stack, spec=spec | {"template": pod})


def _config_map(stack: Stack, name: str, process: Process) -> Iterator[Document]:
    if process.files:
        yield resource("v1", "ConfigMap", name, stack, data=process.files)


def _service(stack: Stack, name: str, selector: dict[str, str], **more: str) -> Document:
    ports = [{"name": "http", "port": FIRST_PORT, "targetPort": "http"}]
    spec = {**more, "selector": selector, "ports": ports}
    return resource("v1", "Service", name, stack, spec=spec)


def _pod_reader(stack: Stack, name: str) -> Iterator[Document]:
    """An account that may watch the namespace's pods."""
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}]
    role = {"apiGroup": _RBAC, "kind": "Role", "name": name}
    account = present(kind="ServiceAccount", name=name, namespace=stack.namespace)
    yield resource("v1", "ServiceAccount", name, stack)
    yield resource(f"{_RBAC}/v1", "Role", name, stack, rules=rules)
    yield resource(f"{_RBAC}/v1", "RoleBinding", name, stack, roleRef=role, subjects=[account])
