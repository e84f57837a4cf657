"""The variables and rows for what is paid for: owned GPUs, GPUs in any count, whole instances.

A block is GPUs that must be in one machine, or else on machines with a fabric: one aggregated
replica, or all the pools of a disaggregated service.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from planner.solve.cpsat import Program, Sum, plus
from planner.solve.lots import SPANNING, Lot, lots_of
from planner.solve.spares import Slots, SparedPool
from planner.spec.base import FrozenDict
from planner.spec.pool import Rental
from planner.spec.question import Offer


class DisaggregatedGpus(NamedTuple):
    """A disaggregated service's GPUs of one type, its GPUs of all types, and a bound on those."""

    service: str
    gpus: Sum
    all_gpus: Sum
    most: int
    in_slots: Sum = FrozenDict()
    """Of `gpus`, those of pools with spares, which `spares.py` places."""

    @property
    def outside_slots(self) -> Sum:
        return plus(self.gpus, self.in_slots, times=(1, -1))


class Purchases:
    """Variables for what is paid for, with rows that make it hold what is in use."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.lots: dict[int, Lot] = {}
        """By the variable that counts what is paid for."""
        self.on_fabric: dict[int, str] = {}
        """Variables for the GPUs that a disaggregated service has on instances with a fabric."""

    def buy(
        self,
        offer: Offer,
        replicas: Mapping[int, Sum],
        services: Sequence[DisaggregatedGpus],
        spared: Sequence[SparedPool],
        most: int,
    ) -> Slots:
        """`replicas` are the GPUs of aggregated pools, by the size of a replica. With those of the
        disaggregated `services` and the `spared` pools, at most `most` are in use."""
        program, gpu = self._program, offer.gpu
        name = f"{gpu.name} {gpu.cloud or ''}"
        lots = {self._count(lot, name, most, bool(spared)): lot for lot in lots_of(offer)}
        self.lots |= lots
        slots = Slots(program, gpu, lots, spared, most)

        def room(least_block: int) -> Sum:
            """The GPUs that hold no slots, in machines for such a block."""
            large = {
                v: lot.rental.gpus for v, lot in lots.items() if lot.largest_block >= least_block
            }
            return plus(
                large, *(slots.taken[v] for v in large), times=(1, *(-n for n in large.values()))
            )

        for service in () if gpu.nic_gb_s else services:
            program.add(f"one machine {service.service} {name}", service.gpus, "<=", gpu.island)
        if not offer.instances:
            used = plus(*replicas.values(), *(service.outside_slots for service in services))
            program.add(f"paid for {name}", plus(room(1), used, times=(1, -1)), "==", 0)
            return slots
        blocks = [
            (size if size <= gpu.gpus_per_node else SPANNING, n) for size, n in replicas.items()
        ]
        blocks += [block for service in services for block in self._blocks(offer, service)]
        # Sizes divide each other, so blocks pack if there is room for those from each size up.
        for least in sorted({size for size, _ in blocks}):
            used = plus(*(gpus for size, gpus in blocks if size >= least))
            label = "fabric" if least == SPANNING else "paid for"
            program.add(f"{label} {name}", plus(room(least), used, times=(1, -1)), ">=", 0)
        return slots

    def total(self, per_rental: Callable[[Rental], float]) -> Sum:
        return {v: weight for v, lot in self.lots.items() if (weight := per_rental(lot.rental))}

    @property
    def cost(self) -> Sum:
        return self.total(lambda rental: rental.usd_per_hour)

    def _count(self, lot: Lot, name: str, gpus: int, has_spares: bool) -> int:
        program, label = self._program, f"{lot.rental.kind} {name}"
        # A block may be up to twice the GPUs that it holds, and a slot may take a whole machine.
        units = math.ceil(2 * gpus / (1 if has_spares else lot.rental.gpus))
        enough = max(units, lot.minimum) + lot.multiple - 1
        count = program.variable(label, most := min(lot.rental.count, enough))
        if lot.multiple > 1:
            racks = program.variable(f"racks {label}", most // lot.multiple)
            program.add(f"whole racks {label}", {count: 1, racks: -lot.multiple}, "==", 0)
        if lot.minimum > lot.multiple:
            any_ = program.variable(f"any {label}")
            program.add(f"minimum {label}", {count: 1, any_: -lot.minimum}, ">=", 0)
            program.add(f"none {label}", {count: 1, any_: -most}, "<=", 0)
        return count

    def _blocks(self, offer: Offer, service: DisaggregatedGpus) -> list[tuple[int, Sum]]:
        """Either one block of a machine holds both phases, or the KV cache crosses a fabric."""
        program, label = self._program, f"{service.service} {offer.gpu.name}"
        on_fabric = program.variable(f"on fabric {label}", service.most)
        self.on_fabric[on_fabric] = service.service
        blocks: list[tuple[int, Sum]] = [(SPANNING, {on_fabric: 1})]
        for size in offer.gpu.tiling_sizes[1:]:
            local = program.variable(f"in a block of {size} {label}")
            within = plus(service.all_gpus, {local: max(service.most - size, 0)})
            program.add(f"one machine {label}", within, "<=", max(service.most, size))
            blocks.append((size, {local: size}))
        held = plus(*(gpus for _, gpus in blocks))
        program.add(
            f"KV transfer {label}", plus(held, service.outside_slots, times=(1, -1)), ">=", 0
        )
        return blocks
