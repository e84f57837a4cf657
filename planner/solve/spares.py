"""The rows that let a pool lose any of its machines, with all the replicas on them.

Such a pool takes one slot, of the same size, on each of its machines. To lose `lost` machines it
has that many slots more than the demand needs. A machine is divided into slots of one size, so
pools with that size can share it. A replica that spans machines needs none of this: it shares no
machine, and one lost machine stops one replica.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from planner.solve.cpsat import Program, Sum, plus
from planner.solve.lots import Lot
from planner.spec.gpu import Gpu
from planner.spec.pool import Machine


class SparedPool(NamedTuple):
    name: str
    working: Sum
    """The GPUs that the demand needs."""
    lost: int
    has_slot: Mapping[int, int]
    """For each size of slot in GPUs, the variable that chooses it."""
    needs_fabric: bool

    @property
    def spare_gpus(self) -> Sum:
        return {chosen: self.lost * slot for slot, chosen in self.has_slot.items()}

    def slot_in(self, values: Sequence[int]) -> int:
        return next((slot for slot, chosen in self.has_slot.items() if values[chosen]), 0)


def slot_sizes(gpu: Gpu, replica_sizes: Iterable[int]) -> list[int]:
    sizes = set(replica_sizes)
    return sorted(sizes | {n for n in gpu.tiling_sizes if any(n % size == 0 for size in sizes)})


def choose_slot(
    program: Program, name: str, is_used: Mapping[int, Sum], slots: Iterable[int]
) -> dict[int, int]:
    """A pool that is used has one size of slot, which holds whole replicas. `is_used` is by the
    size of a replica."""
    has_slot = {slot: program.variable(f"slots of {slot} {name}") for slot in slots}
    chosen = dict.fromkeys(has_slot.values(), 1)
    program.add(
        f"one slot size {name}", plus(chosen, plus(*is_used.values()), times=(1, -1)), "==", 0
    )
    for size, used in is_used.items():
        holding = {variable: 1 for slot, variable in has_slot.items() if slot % size == 0}
        program.add(f"slot holds {size} {name}", plus(holding, used, times=(1, -1)), ">=", 0)
    return has_slot


class _Kind(NamedTuple):
    """Machines that are alike. GPUs that are rented in any count have a machine for each slot."""

    lot: int
    gpus: int
    limit: int | None = None
    first: int = 0
    """The number of the first, within its lot."""


class Slots:
    """The machines of one GPU type that hold pools with spares."""

    def __init__(
        self,
        program: Program,
        gpu: Gpu,
        lots: Mapping[int, Lot],
        pools: Sequence[SparedPool],
        most: int,
    ) -> None:
        """`lots` are by the variable that counts them. At most `most` GPUs are in use."""
        self._program, self._lots, self._pools, self._most = program, lots, pools, most
        self.taken: dict[int, Sum] = defaultdict(dict)
        """By lot, how much of it holds slots, in its own unit."""
        self._machines: dict[tuple[_Kind, int], int] = {}
        self._slots: list[dict[tuple[_Kind, int], int]] = [{} for _ in pools]
        kinds = list(self._kinds(gpu)) if pools else []
        for kind in kinds:
            for slot in sorted({slot for pool in pools for slot in pool.has_slot}):
                if slot <= kind.gpus:
                    self._divide_machines(kind, slot)
        for pool, slots in zip(pools, self._slots, strict=True):
            self._survive(pool, slots)
        for lot in dict.fromkeys(kind.lot for kind in kinds):
            self._stay_within(lot, [kind for kind in kinds if kind.lot == lot])

    def _kinds(self, gpu: Gpu) -> Iterator[_Kind]:
        node = gpu.gpus_per_node
        for variable, lot in self._lots.items():
            if lot.rental.kind != "owned":
                yield _Kind(variable, lot.rental.gpus if lot.rental.is_instance else node)
                continue
            # Owned GPUs are taken to fill their machines, which is the worst case for a failure.
            whole, rest = divmod(lot.rental.count, node)
            yield from [_Kind(variable, node, whole)] if whole else ()
            yield from [_Kind(variable, rest, 1, whole)] if rest else ()

    def _divide_machines(self, kind: _Kind, slot: int) -> None:
        """A pool has at most one slot on a machine, and a machine at most its GPUs / slot."""
        program, rental = self._program, self._lots[kind.lot].rental
        label, most = f"{rental.kind} {rental.gpu} in slots of {slot}", self._most // slot + 1
        users = [
            at
            for at, pool in enumerate(self._pools)
            if slot in pool.has_slot and (rental.fabric or not pool.needs_fabric)
        ]
        counts = [program.variable(f"{self._pools[at].name} {label}", most) for at in users]
        for at, count in zip(users, counts, strict=True):
            self._slots[at][kind, slot] = count
        if not rental.is_instance:
            self.taken[kind.lot] = plus(self.taken[kind.lot], dict.fromkeys(counts, slot))
        if not users or (not rental.is_instance and kind.limit is None):
            return
        machines = counts[0] if len(counts) == 1 else program.variable(label, most)
        self._machines[kind, slot] = machines
        if rental.is_instance:
            self.taken[kind.lot] = plus(self.taken[kind.lot], {machines: 1})
        if len(counts) > 1:
            room = {**dict.fromkeys(counts, 1), machines: -(kind.gpus // slot)}
            program.add(f"room {label}", room, "<=", 0)
            for count in counts:
                program.add(f"one slot a machine {label}", {count: 1, machines: -1}, "<=", 0)

    def _survive(self, pool: SparedPool, slots: Mapping[tuple[_Kind, int], int]) -> None:
        """slot × (slots − lost) ≥ the GPUs that the demand needs."""
        program = self._program
        for slot, chosen in pool.has_slot.items():
            of_size = {count: 1 for (_, size), count in slots.items() if size == slot}
            name = f"{slot} {pool.name}"
            program.add(f"fewest slots of {name}", of_size | {chosen: -pool.lost - 1}, ">=", 0)
            program.add(
                f"only slots of {name}", of_size | {chosen: -self._most // slot - 1}, "<=", 0
            )
        held = {count: slot for (_, slot), count in slots.items()}
        lacking = plus(pool.working, pool.spare_gpus, held, times=(1, 1, -1))
        program.add(f"spares {pool.name}", lacking, "<=", 0)

    def _stay_within(self, lot: int, kinds: Sequence[_Kind]) -> None:
        program, rental = self._program, self._lots[lot].rental
        free = plus({lot: 1}, self.taken[lot], times=(1, -1))
        program.add(f"slots paid for {rental.kind} {rental.gpu}", free, ">=", 0)
        if rental.kind != "owned":
            return
        for kind in kinds:
            used = {count: 1 for (of, _), count in self._machines.items() if of == kind}
            program.add(f"owned machines {rental.gpu}", used, "<=", kind.limit or 0)
        divided = {count: of.gpus for (of, _), count in self._machines.items() if of.lot == lot}
        program.add(f"owned {rental.gpu}", plus(free, divided), "<=", rental.count)

    def machines_in(self, values: Sequence[int]) -> list[tuple[Machine, ...]]:
        """Each pool's machines in a solution. Slots are dealt round the machines of their size,
        so that no pool has two on one."""
        found: list[list[Machine]] = [[] for _ in self._pools]
        numbered: dict[_Kind, int] = defaultdict(int)
        for kind, slot in dict.fromkeys(key for slots in self._slots for key in slots):
            counts = [values[s[kind, slot]] if (kind, slot) in s else 0 for s in self._slots]
            shared = self._machines.get((kind, slot))
            machines, dealt = sum(counts) if shared is None else values[shared], 0
            name, first = self._lots[kind.lot].rental.kind, kind.first + numbered[kind]
            for own, count in zip(found, counts, strict=True):
                own += [
                    Machine(kind=name, number=first + (dealt + i) % machines) for i in range(count)
                ]
                dealt += count
            numbered[kind] += machines
        return list(map(tuple, found))
