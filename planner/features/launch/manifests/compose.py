"""A Compose file: a service for each replica and router, on one host."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from planner.engines.launching.parts import START_SECONDS, Site
from planner.engines.launching.words import EVERY_ADDRESS, THIS_MACHINE
from planner.features.launch import front_door
from planner.features.launch.manifests.stack import (
    CONFIG_FOLDER,
    TOKEN,
    Document,
    PoolContainers,
    ServiceContainers,
    Stack,
    health_check,
    present,
)
from planner.features.launch.placement import visible_devices
from planner.spec.launch import Process, Router

USAGE = f"Start it with docker compose up. {TOKEN} is passed on from your shell, if it is set."
BALANCES = False


def refusals(stack: Stack) -> Iterator[str]:
    if any(pool.lost and pool.most_on_a_node for pool in stack.pools):
        yield "Compose spans one host, and this plan's spares are for the loss of one."
    if stack.nodes > 1:
        yield f"Compose spans one host, and this plan takes {stack.nodes:,}."
    for pool in (pool for pool in stack.pools if pool.server.kv_crosses):
        yield f"the plan times the KV transfer of {pool.name} by RDMA, and Compose would take TCP."


def notes(stack: Stack) -> Iterator[tuple[str, str]]:
    if stack.planned_nodes > 1:
        gpus = sum(pool.gpus * len(pool.sites) for pool in stack.pools)
        one_host = (
            f"one host with {gpus} GPUs, where the plan rents {stack.planned_nodes} machines."
        )
        yield from ((service.name, f"Compose takes {one_host}") for service in stack.services)
    for service in filter(_transfers_kv, stack.services):
        yield (
            service.name,
            "its servers share the host's network, processes and GPUs, to copy by IPC.",
        )


def documents(stack: Stack) -> Iterator[Document]:
    services: Document = {}
    configs: Document = {}
    routers = 0
    doors: list[str] = []
    for service in stack.services:
        sites = {pool.position: _sites(service, pool) for pool in service.pools}
        replicas = {}
        for pool in service.pools:
            for replica, site in enumerate(sites[pool.position]):
                (process,) = pool.processes(site)
                replicas[f"{pool.name}-{replica}"] = _server(service, pool, site, process)
                configs |= process.files
        services |= replicas
        if router := service.router(sites, routers):
            container = _container(service, "router", service.router_image, router, router.port)
            services[service.router_name] = container | {"depends_on": list(replicas)}
            configs |= router.files
            routers += 1
        if stack.listen:
            container, files = _door(stack, service, len(doors), sites, router)
            services[service.door_name] = container
            configs |= files
            doors.append(service.door_name)
    document = present(
        services=services,
        configs={file: {"content": text} for file, text in configs.items()},
        volumes={name: {} for pool in stack.pools for name in pool.packaging.caches},
    )
    document = _escaped(document)
    for name in doors:
        # Compose fills this in, and starts nothing if it is empty.
        document["services"][name]["environment"] = {front_door.KEY: f"${{{front_door.KEY}:?}}"}
    yield document


def _door(
    stack: Stack,
    service: ServiceContainers,
    number: int,
    sites: Mapping[int, Sequence[Site]],
    router: Router | None,
) -> tuple[Document, Mapping[str, str]]:
    """The front door's container and files. On the host's network it binds the address itself."""
    assert stack.listen is not None
    on_host = _transfers_kv(service)
    behind = service.endpoints(sites, router)
    if router and not on_host:
        behind = front_door.Upstreams([f"{service.router_name}:{router.port}"])
    door = service.door(number, stack.listen if on_host else EVERY_ADDRESS, behind)
    container = _container(service, "front-door", stack.door_image, door, door.port, stack.listen)
    return container, door.files


def _transfers_kv(service: ServiceContainers) -> bool:
    """True if disaggregated. Its servers need the host's network, to exchange IP addresses."""
    return any(pool.server.pool.role != "both" for pool in service.pools)


def _sites(service: ServiceContainers, pool: PoolContainers) -> list[Site]:
    return [
        site
        if _transfers_kv(service)
        else replace(site, hosts=(f"{pool.name}-{replica}",), is_contained=True)
        for replica, site in enumerate(pool.sites)
    ]


def _container(
    service: ServiceContainers,
    component: str,
    image: str,
    process: Process,
    port: int,
    address: str = THIS_MACHINE,
) -> Document:
    """A Compose service whose `port` is published on the host's `address`."""
    on_host = _transfers_kv(service)
    return present(
        image=image,
        labels=service.labels(component),
        entrypoint=list(process.argv[:1]),
        command=list(process.argv[1:]),
        environment={**process.env, TOKEN: None},
        working_dir=process.files and CONFIG_FOLDER,
        configs=[{"source": file, "target": f"{CONFIG_FOLDER}/{file}"} for file in process.files],
        network_mode=on_host and "host",
        ports=not on_host and [f"{front_door.bracketed(address)}:{port}:{port}"],
        restart="unless-stopped",
    )


def _server(
    service: ServiceContainers, pool: PoolContainers, site: Site, process: Process
) -> Document:
    container = _container(service, pool.server.pool.role, pool.image, process, site.port)
    driver = pool.vendor.docker_driver
    # KV transfer on one machine uses IPC, which must see the other server's process and GPUs.
    if service.shares_a_machine:
        container["pid"] = "host"
    if service.shares_a_machine or not driver:
        container["environment"] |= visible_devices(pool.server, site)
    if driver:
        ids = [str(site.first_gpu + gpu) for gpu in range(pool.gpus)]
        which = {"count": "all"} if service.shares_a_machine else {"device_ids": ids}
        devices = [{"driver": driver, **which, "capabilities": ["gpu"]}]
        container["deploy"] = {"resources": {"reservations": {"devices": devices}}}
    caches = [f"{name}:{path}" for name, path in pool.packaging.caches.items()]
    folders = [
        {"type": "bind", "source": path, "target": path, "read_only": True} for path in pool.folders
    ]
    health = {"test": ["CMD", *health_check(site.port)], "start_period": f"{START_SECONDS}s"}
    more = {"ipc": "host", "volumes": [*caches, *folders], "healthcheck": health}
    return container | pool.vendor.compose | more


def _escaped(value: Any) -> Any:
    """Escape dollar signs: Compose substitutes variables in every value."""
    if isinstance(value, dict):
        return {key: _escaped(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_escaped(inner) for inner in value]
    return value.replace("$", "$$") if isinstance(value, str) else value
