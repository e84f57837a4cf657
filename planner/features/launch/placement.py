"""Each replica's place on the machines that a plan rents."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import NamedTuple

from planner.engines.launching.parts import Server, Site
from planner.engines.launching.words import THIS_MACHINE
from planner.spec.gpu import Gpu
from planner.spec.launch import Node, placeholder
from planner.spec.plan import Plan
from planner.spec.pool import Machine, Pool, Rental

_DEVICE_VARIABLES = {"amd": "HIP_VISIBLE_DEVICES", "huawei": "ASCEND_RT_VISIBLE_DEVICES"}


class Placement(NamedTuple):
    sites: list[list[Site]]
    """For each pool, those of its replicas."""
    nodes: list[Node]
    unpaid: int
    """The nodes needed beyond the instances in the bill, as can happen in an edited plan."""


def place(plan: Plan) -> Placement:
    """Place replicas on the machines that the plan names. Of the others, those that need a fabric
    go first, and then the largest, as the bill assumes."""
    machines = _Machines(plan.rentals)
    spots: list[list[tuple[list[int], int, range]]] = [[] for _ in plan.pools]
    for block in sorted(
        _blocks(plan), key=lambda block: (not block.machine, not block.needs_fabric, -block.gpus)
    ):
        whole = block.gpu.gpus_per_node
        parts = [min(whole, block.gpus - taken) for taken in range(0, block.gpus, whole)]
        nodes, starts = zip(*(machines.take(block, gpus) for gpus in parts), strict=True)
        first_gpu = starts[0]
        shared = range(first_gpu, first_gpu + block.gpus) if block.pools[1:] else range(0)
        for position in block.pools:
            spots[position].append((list(nodes), first_gpu, shared))
            first_gpu += _size(plan.pools[position])

    is_alone = len(machines.all) == 1 and not any(kv_crosses(plan, pool) for pool in plan.pools)

    def host(node: int) -> str:
        return THIS_MACHINE if is_alone else placeholder(host_variable(node))

    sites = [
        [
            Site(tuple(nodes), tuple(map(host, nodes)), first, shared)
            for nodes, first, shared in pool_spots
        ]
        for pool_spots in spots
    ]
    by_instance = {line.gpu_key for line in plan.rentals if line.is_instance}
    unpaid = sum(not m.line and m.gpu.key in by_instance for m in machines.all)
    return Placement(sites, [machine.node for machine in machines.all], unpaid)


def kv_crosses(plan: Plan, pool: Pool) -> bool:
    """Whether KV transfer crosses machines. A lone pool's does if its GPU has a fabric."""
    if pool.role == "both":
        return False
    pools = [other for other in plan.pools if other.service == pool.service]
    gpu = _gpu(plan, pool)
    if len({other.role for other in pools}) == 1:
        return gpu.node_fabric is not None
    # A saved plan may lack `needs_fabric`, so go by the size too.
    is_large = sum(other.replicas * _size(other) for other in pools) > gpu.gpus_per_node
    return is_large or any(other.needs_fabric or other.gpu_key != gpu.key for other in pools)


def host_variable(node: int) -> str:
    return f"HOST_{node}"


def visible_devices(server: Server, site: Site) -> dict[str, str]:
    if server.size >= server.gpu.gpus_per_node:
        return {}
    devices = list(range(site.first_gpu, site.first_gpu + server.size))
    if server.gpu.on_rocm:
        # HIP copies only to GPUs that a process sees. An engine takes the first of them.
        devices += [gpu for gpu in site.shared_gpus if gpu not in devices]
    variable = _DEVICE_VARIABLES.get(server.gpu.vendor, "CUDA_VISIBLE_DEVICES")
    return {variable: ",".join(map(str, devices))}


class _Block(NamedTuple):
    """GPUs placed together: a replica, or a disaggregated service that fits one machine."""

    gpu: Gpu
    gpus: int
    needs_fabric: bool
    pools: tuple[int, ...]
    """The pool index of each of its replicas."""
    machine: Machine | None = None


def _blocks(plan: Plan) -> Iterator[_Block]:
    together: dict[str, list[int]] = defaultdict(list)
    for position, pool in sorted(enumerate(plan.pools), key=lambda pair: -_size(pair[1])):
        roles = {other.role for other in plan.pools if other.service == pool.service}
        if len(roles) > 1 and not kv_crosses(plan, pool):
            together[pool.service] += [position] * pool.replicas
        else:
            block = _Block(_gpu(plan, pool), _size(pool), pool.needs_fabric, (position,))
            named = islice(cycle(pool.machines or [None]), pool.replicas)
            yield from (block._replace(machine=machine) for machine in named)
    for positions in together.values():
        pools = [plan.pools[position] for position in positions]
        yield _Block(_gpu(plan, pools[0]), sum(map(_size, pools)), False, tuple(positions))


@dataclass
class _Machine:
    number: int
    gpu: Gpu
    line: Rental | None
    """The line of the bill that rents it, or None if no line has room for it."""
    size: int
    used: int = 0

    @property
    def node(self) -> Node:
        instance = self.line.kind if self.line and self.line.is_instance else None
        return Node(gpu=self.gpu.name, gpus=self.used, instance=instance, cloud=self.gpu.cloud)


class _Machines:
    """Takes machines from the bill as needed. GPUs rented in any count fill whole nodes."""

    def __init__(self, rentals: Sequence[Rental]) -> None:
        self.all: list[_Machine] = []
        self._with_room: list[_Machine] = []
        self._by_name: dict[object, _Machine] = {}
        # The GPUs that each line has left, in the order in which they are taken.
        self._left: Counter[Rental] = Counter()
        for line in sorted(rentals, key=lambda r: (r.is_instance, -r.gpus, not r.fabric)):
            self._left[line] += line.gpus * line.count

    def take(self, block: _Block, gpus: int) -> tuple[int, int]:
        """Reserve `gpus` GPUs for the block, and return the node and the first GPU's index."""
        machine = self._named(block) or self._in_use(block, gpus) or self._new(block, gpus)
        machine.used += gpus
        if machine.used == machine.size:
            self._with_room = [other for other in self._with_room if other is not machine]
        if machine.line and not machine.line.is_instance:
            self._left[machine.line] -= gpus
        return machine.number, machine.used - gpus

    def _named(self, block: _Block) -> _Machine | None:
        """None if the block names no machine, or if an edit to the plan has left no room there."""
        if block.machine is None:
            return None
        if (key := (block.gpu.key, block.machine)) not in self._by_name:
            lines = (r for r in self._left if r.kind == block.machine.kind and _suits(r, block))
            line, size = next(lines, None), block.gpu.gpus_per_node
            if line and line.is_instance:
                size = line.gpus
                self._left[line] -= size
                line = line if self._left[line] >= 0 else None
            self._by_name[key] = _Machine(len(self.all), block.gpu, line, size)
            self.all.append(self._by_name[key])
        machine = self._by_name[key]
        return machine if machine.used + block.gpus <= machine.size else None

    def _in_use(self, block: _Block, gpus: int) -> _Machine | None:
        for machine in self._with_room:
            line, has_room = machine.line, machine.used + gpus <= machine.size
            is_paid = not line or line.is_instance or self._left[line] >= gpus
            suits = _suits(line, block) if line else machine.gpu.key == block.gpu.key
            if has_room and is_paid and suits:
                return machine
        return None

    def _new(self, block: _Block, gpus: int) -> _Machine:
        machine = _Machine(len(self.all), block.gpu, None, block.gpu.gpus_per_node)
        for line in self._left:
            size = line.gpus if line.is_instance else machine.size
            if _suits(line, block) and gpus <= min(size, self._left[line]):
                machine.line, machine.size = line, min(size, machine.size)
                if line.is_instance:
                    self._left[line] -= size
                break
        self.all.append(machine)
        self._with_room.append(machine)
        return machine


def _suits(line: Rental, block: _Block) -> bool:
    return line.gpu_key == block.gpu.key and (line.fabric is not None or not block.needs_fabric)


def _gpu(plan: Plan, pool: Pool) -> Gpu:
    assert plan.inputs is not None
    return plan.inputs.gpu_of(pool)


def _size(pool: Pool) -> int:
    """GPUs per replica, from the layout, since an edit may leave `gpus_per_replica` stale."""
    return pool.tp * pool.dp * pool.pp
