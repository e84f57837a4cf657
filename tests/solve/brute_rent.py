"""The least bill for some pools, by trying every set of machines and place for each replica."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np


class Pools(NamedTuple):
    """One service's replicas on one GPU type, each as its size."""

    replicas: tuple[int, ...]
    transfers_kv: bool = False
    has_other_types: bool = False


def rent(offer, services):
    gpus = sum(sum(service.replicas) for service in services)
    node, has_nic = offer.gpu.gpus_per_node, bool(offer.gpu.nic_gb_s)
    if gpus > offer.stock:
        return np.inf
    crosses = (s.transfers_kv and (s.has_other_types or sum(s.replicas) > node) for s in services)
    if not has_nic and any(crosses):
        return np.inf
    if not offer.instances:
        owned = min(offer.owned, gpus)
        return owned * offer.owned_price + (gpus - owned) * offer.price
    terms = offer.instances, offer.stock, offer.owned, offer.owned_price, node, has_nic
    return _cheapest_machines(*terms, tuple(services))


@cache
def _cheapest_machines(instances, stock, owned, owned_price, node, has_nic, services):
    orders = [
        [
            n
            for n in range(stock // own.gpus + 1)
            if n % own.multiple == 0 and (n >= own.minimum or not n)
        ]
        for own in instances
    ]
    choices = []
    for mine, *counts in product(range(owned + 1), *orders):
        machines = [
            (own.gpus, bool(own.fabric))
            for own, n in zip(instances, counts, strict=True)
            for _ in range(n)
        ]
        machines += [(mine, has_nic)] * bool(mine)
        if sum(gpus for gpus, _ in machines) - mine <= stock - owned:
            bill = sum(own.usd_per_hour * n for own, n in zip(instances, counts, strict=True))
            choices.append((bill + mine * owned_price, tuple(sorted(machines))))
    ways = [sum(way, ()) for way in product(*(_ways_to_place(own, node) for own in services))]
    for bill, machines in sorted(choices):
        if any(_fit(tuple(sorted(items, reverse=True)), machines) for items in ways):
            return bill
    return np.inf


def _ways_to_place(service, node):
    """Each way is a list of items: GPUs in one machine, and whether it must have a fabric."""

    def items(on_fabric):
        return tuple(
            (min(size, node), on_fabric or size > node)
            for size in service.replicas
            for _ in range(max(size // node, 1))
        )

    if not service.transfers_kv:
        return [items(False)]
    block = 1 << int(sum(service.replicas) - 1).bit_length()
    alone = [((block, False),)] if block <= node and not service.has_other_types else []
    return [items(True), *alone]


@cache
def _fit(items, machines):
    if not items:
        return True
    (gpus, needs_fabric), rest = items[0], items[1:]
    return any(
        _fit(rest, tuple(sorted([*machines[:at], (room - gpus, fabric), *machines[at + 1 :]])))
        for at, (room, fabric) in enumerate(machines)
        if room >= gpus and (fabric or not needs_fabric)
    )
