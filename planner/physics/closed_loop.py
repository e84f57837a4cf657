"""A fixed number of clients, each sending its next request as the last one ends."""

from dataclasses import dataclass, replace

import numpy as np

from planner.physics.arrays import FloatArray, Number
from planner.physics.operators import Operators
from planner.physics.serving import Requests, moving_time, serve

_ROUNDS = 6


@dataclass(frozen=True)
class Server:
    """A pool whose ranks each have memory for `seats` sequences."""

    operators: Operators
    replicas: Number
    seats: Number

    @property
    def ranks(self) -> Number:
        return self.replicas * self.operators.layouts.dp


@dataclass(frozen=True)
class Loop:
    """What the clients see. `queued` is the share of them that wait for memory."""

    tpot: Number
    ttft: Number
    requests_per_second: Number
    queued: Number


def one_pool(server: Server, requests: Requests, clients: Number) -> Loop:
    """Clients beyond the seats wait for one, and by Little's law that wait is in their TTFT."""
    seated = np.minimum(clients, server.ranks * server.seats)
    serving = serve(server.operators, requests, np.maximum(seated / server.ranks, 1))
    rate = seated / serving.cycle
    return Loop(serving.tpot, serving.ttft + (clients - seated) / rate, rate, 1 - seated / clients)


def split_pools(prefill: Server, decode: Server, requests: Requests, clients: Number) -> Loop:
    """Requests queue for the prefill pool, move their cache, and take a seat in the decode pool.

    The decode batch and the rate set each other, so the two are found in turn.
    """
    prompts, replies = replace(requests, role="prefill"), replace(requests, role="decode")
    layouts = prefill.operators.layouts
    together = np.maximum(layouts.step_tokens("prefill") / requests.input, 1)
    alone, full = (
        serve(prefill.operators, prompts, 1.0),
        serve(prefill.operators, prompts, together),
    )
    moved = moving_time(prefill.operators, requests.input)
    capacity = np.minimum(prefill.ranks * together / full.cycle, prefill.ranks / moved)

    outside = alone.ttft + moved + decode.operators.scheduling().handover
    most = np.minimum(clients / decode.ranks, decode.seats)
    batch, before = most, None
    for _ in range(_ROUNDS):
        serving = serve(decode.operators, replies, np.maximum(batch, 1))
        unseated = _rate(
            clients, outside + serving.cycle, capacity, alone.prefill * (1 - 1 / clients) / 2
        )
        rate = np.minimum(unseated, decode.ranks * decode.seats / serving.cycle)
        filled = rate * serving.cycle / decode.ranks
        batch, before = np.clip(_secant(batch, filled, before), most / 1e6, most), (batch, filled)
    return Loop(serving.tpot, clients / rate - serving.cycle, rate, 1 - rate / unseated)


def _secant(tried: Number, got: Number, before: tuple[Number, Number] | None) -> Number:
    """The next guess at where `got` equals `tried`. Just repeating `got` converges too slowly."""
    if before is None:
        return got
    moved = tried - before[0]
    slope = np.clip((got - before[1]) * moved / (moved**2 + 1e-18), 0, 0.95)
    return np.asarray(tried + (got - tried) / (1 - slope))


def _rate(clients: Number, elsewhere: Number, capacity: Number, residual: Number) -> FloatArray:
    """The root x of clients = x (elsewhere + residual u / (1 − u)), where u = x / capacity."""
    b = elsewhere + clients / capacity
    a = (elsewhere - residual) / capacity
    return np.asarray(2 * clients / (b + np.sqrt(b**2 - 4 * a * clients)))
