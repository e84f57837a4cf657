"""A plan's servers and routers as containers: the one description that every manifest renders."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from planner.engines.launching.containers import Packaging, Vendor, containers
from planner.engines.launching.parts import START_SECONDS, Discovery, Server, Site, launcher_of
from planner.engines.launching.words import THIS_MACHINE
from planner.features.launch import front_door, redundancy, week
from planner.features.launch.assembly import endpoints, router_of
from planner.features.launch.front_door import Upstreams
from planner.features.launch.manifests.images import front_door_image, images_of
from planner.features.launch.placement import Placement, place
from planner.features.launch.servers import slug, unused_name
from planner.features.launch.target import Target
from planner.features.schedule.answer import Schedule
from planner.physics.weights import checkpoint_bytes, published_bytes
from planner.spec import catalogue
from planner.spec.errors import InputError, shortened
from planner.spec.launch import Launch, Process, Router
from planner.spec.model import Model
from planner.spec.plan import Plan
from planner.spec.units import GIB

Document = dict[str, Any]

TOKEN = "HF_TOKEN"
CONFIG_FOLDER = "/config"
"""The working directory of a process that reads files."""

# A LeaderWorkerSet's name has 51 characters, less its replicas' digits. KServe adds up to 18.
_LONGEST_STEM = 24
# For an EAGLE draft, the tokenizer and compiled kernels.
_DISK_MARGIN = 1.1


@dataclass(frozen=True)
class PoolContainers:
    name: str
    position: int
    """The pool's index in the plan."""
    server: Server
    image: str
    sites: Sequence[Site]
    """Where the script puts its replicas."""
    instances: Sequence[str | None]
    """The instance types of those machines. None stands for GPUs that are rented in any count."""
    rdma_resource: str | None
    """The value of --rdma-resource."""
    lost: int
    """The machines that its service is to survive the loss of."""
    reply_seconds: int
    """The time in which its service finishes the requests in flight."""
    floor: week.Floor | None
    """Its replicas through a week, if they vary."""

    @property
    def most_on_a_node(self) -> int | None:
        return redundancy.most_on_a_node(self.server, self.lost)

    @property
    def may_be_down(self) -> int:
        """The replicas that may be evicted at once. A budget of 0 would block every drain."""
        return max(self.server.pool.spare_replicas, 1)

    @property
    def nodes(self) -> int:
        """The nodes of one replica."""
        return math.ceil(self.server.size / self.server.gpu.gpus_per_node)

    @property
    def gpus(self) -> int:
        """The GPUs of one container."""
        return self.server.size // self.nodes

    @property
    def packaging(self) -> Packaging:
        return containers().engines[self.server.pool.engine]

    @property
    def vendor(self) -> Vendor:
        return containers().vendors[self.server.gpu.vendor]

    @property
    def folders(self) -> list[str]:
        """The host's folders of weights, which are mounted at the same paths."""
        return [text for text in _checkpoints(self.server) if text.startswith("/")]

    @property
    def download_gib(self) -> int:
        """The disk that a pod needs for the weights, unless it reads them where they are."""
        weights, model = self.server.weights, self.server.model
        if weights.checkpoint.startswith("/") or "://" in weights.checkpoint:
            return 0
        decoder = checkpoint_bytes(
            model, "bf16" if weights.quantize else self.server.pool.weight_dtype
        )
        drafts_and_towers = published_bytes(model) - checkpoint_bytes(model, model.weights.dtype)
        return math.ceil((decoder + drafts_and_towers) * _DISK_MARGIN / GIB)

    def processes(self, site: Site) -> list[Process]:
        """The same processes as in the script, by node rank, with a longer start-up timeout."""
        variable = self.packaging.start_timeout_variable
        patience = {variable: str(START_SECONDS)} if variable else {}
        processes = launcher_of(self.server.pool.engine).processes(self.server, site)
        return [one.model_copy(update={"env": one.env | patience}) for one in processes]


@dataclass(frozen=True)
class ServiceContainers:
    name: str
    pools: Sequence[PoolContainers]
    pod_name: str
    """The name of the single workload, where its pools share a machine."""
    router_name: str
    router_image: str
    door_name: str
    failover_name: str

    @property
    def proxies(self) -> int:
        """The copies of its router or front door: one more than the machines that may be lost, and
        two wherever it has the nodes for them."""
        nodes = {node for pool in self.pools for site in pool.sites for node in site.nodes}
        return max(self.pools[0].lost + 1, min(len(nodes), 2))

    @property
    def shares_a_machine(self) -> bool:
        """Whether its KV cache goes from prefill to decode within one machine, with no NIC."""
        return bool(self.pools[0].sites[0].shared_gpus)

    def labels(self, component: str) -> dict[str, str]:
        return {"app.kubernetes.io/part-of": self.name, "app.kubernetes.io/component": component}

    def router(
        self, sites: Mapping[int, Sequence[Site]], number: int, discovery: Discovery | None = None
    ) -> Router | None:
        """`sites` are by the pools' positions. `number` keeps one host's routers' ports apart."""
        return router_of(self.name, number, self._servers, sites, discovery)

    def endpoints(self, sites: Mapping[int, Sequence[Site]], router: Router | None) -> Upstreams:
        return endpoints(self._servers, sites, [router] if router else [])

    def door(self, number: int, address: str, behind: Upstreams, *, has_key: bool = True) -> Router:
        service = self.pools[0].server.pool.service
        return front_door.of(self.name, service, number, address, behind, has_key=has_key)

    @property
    def _servers(self) -> dict[int, Server]:
        return {pool.position: pool.server for pool in self.pools}


@dataclass(frozen=True)
class Stack:
    services: Sequence[ServiceContainers]
    nodes: int
    planned_nodes: int
    """The plan's node count. Compose may join those nodes into one."""
    unpaid: int
    namespace: str | None
    listen: str | None
    door_image: str
    schedule: Schedule | None
    prometheus: str | None

    @property
    def pools(self) -> list[PoolContainers]:
        return [pool for service in self.services for pool in service.pools]


def stack_of(
    launch: Launch, servers: Sequence[Server], target: Target, schedule: Schedule | None = None
) -> Stack:
    """Name and place the containers. No workload's name ends in a number, as a replica's does."""
    sites, nodes, unpaid = _placement(launch.plan, target)
    images, router_images = images_of(servers, target.images)
    # The API server's Service already has this name.
    taken = {"kubernetes"}
    models = {server.pool.service: server.model for server in servers}
    names = {
        service: unused_name(_dns_label(_object_name(service, model)), taken)
        for service, model in models.items()
    }
    pools: dict[str, list[PoolContainers]] = {service: [] for service in names}
    floors = week.floors(schedule) if schedule else []
    for position, server in enumerate(servers):
        service, role = server.pool.service, server.pool.role
        name = unused_name(names[service], taken, "-server" if role == "both" else f"-{role}")
        pool_sites = sites[position]
        instances = [nodes[n].instance for site in pool_sites for n in site.nodes]
        instances += _instances_by_the_hour(schedule, server) if schedule else []
        floor = floors[position] if floors else None
        pools[service].append(
            PoolContainers(
                name,
                position,
                server,
                images[position],
                pool_sites,
                list(dict.fromkeys(instances)),
                target.rdma_resource,
                redundancy.machines_lost(launch.plan, service),
                redundancy.reply_seconds([p for p in launch.plan.pools if p.service == service]),
                floor if floor and floor.least < floor.most else None,
            )
        )
    services = [
        ServiceContainers(
            name,
            pools[service],
            pod_name=unused_name(name, taken, "-pools"),
            router_name=unused_name(name, taken, "-router"),
            router_image=router_images[pools[service][0].position],
            door_name=unused_name(name, taken, "-door"),
            failover_name=unused_name(name, taken, "-failover"),
        )
        for service, name in names.items()
    ]
    return Stack(
        services,
        len(nodes),
        len(launch.nodes),
        unpaid,
        target.namespace,
        target.listen,
        front_door_image(target.images),
        schedule,
        target.prometheus,
    )


def _instances_by_the_hour(schedule: Schedule, server: Server) -> list[str | None]:
    """The kinds that any hour rents and that can hold the pool: a night may take smaller ones."""
    lines = (line for hour in week.hours_of(schedule) for line in hour.instances)
    pod_gpus = min(server.size, server.gpu.gpus_per_node)
    return [
        line.kind
        for line in lines
        if (line.gpu, line.cloud) == server.gpu.key and line.is_named and line.gpus >= pod_gpus
    ]


def _placement(plan: Plan, target: Target) -> Placement:
    """Compose has one host. Unless a cloud is named, instances of 4 and 2 GPUs may be one of 6."""
    if target.format == "compose" and not any(pool.cloud for pool in plan.pools):
        return place(plan.model_copy(update={"rentals": ()}))
    return place(plan)


def check(servers: Sequence[Server], target: Target) -> None:
    """Refuse GPUs and weights that a container cannot be given."""
    for server in servers:
        if server.gpu.vendor not in containers().vendors:
            cause = f"no way is known to give a container {server.gpu.title}. Use --format script."
            raise InputError(cause, option="format")
        if server.weights.checkpoint.startswith("pvc://") and target.format != "kserve":
            cause = "only KServe reads pvc://. Use --format kserve, or give a folder."
            raise InputError(cause, option="checkpoint")
        for text in filter(_is_unmountable, _checkpoints(server)):
            cause = f'a container mounts "{shortened(text)}" only by its full path. Give that.'
            raise InputError(cause, option="checkpoint")


def health_check(*ports: int) -> list[str]:
    """A command that fails unless each server is up. Not every image has curl, so use Python."""
    asks = (f"urllib.request.urlopen('http://{THIS_MACHINE}:{port}/health')" for port in ports)
    return ["python3", "-c", "; ".join(["import urllib.request", *asks])]


def present(**fields: Any) -> Document:
    """The fields whose values are not empty."""
    return {key: value for key, value in fields.items() if value}


def _object_name(service: str, model: Model) -> str:
    """Models of one shape share a catalogue name, and `kubectl apply` would replace one with the
    other. So an unnamed service of any but the catalogue's own model takes its model's title."""
    known = catalogue.models().get(model.name)
    if service != model.name or not known or model.source == known.source:
        return service
    if model.base:
        return f"base-{model.title}"
    return service if model.title == known.title else model.title


def _dns_label(text: str) -> str:
    name = slug(text, _LONGEST_STEM)
    return name if name[0].isalpha() else slug(f"llm-{name}", _LONGEST_STEM)


def _checkpoints(server: Server) -> list[str]:
    eagle = server.model.eagle if server.pool.draft_tokens else None
    sources = (server.weights.checkpoint, eagle.source if eagle else None)
    return list(dict.fromkeys(filter(None, sources)))


def _is_unmountable(checkpoint: str) -> bool:
    path = PurePosixPath(checkpoint)
    if path.is_absolute():
        return ".." in path.parts or not path.name
    # pathlib raises on a long name.
    return checkpoint.startswith((".", "~")) or os.path.isdir(checkpoint)  # noqa: PTH112
