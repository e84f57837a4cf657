"""The router: which engine and DP rank takes a request."""

from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import cycle

from planner.features.replay.engine import Engine
from planner.features.replay.ledger import Ledger
from planner.features.replay.server import Server
from planner.readers.traces.trace import Prefixes

Pools = Sequence[tuple[Server, int]]
"""Servers, each with its replicas."""

# A request follows its prefix if that saves this share of its prompt.
_WORTH_FOLLOWING = 0.05
# A prefix hit is worth queueing behind a whole batch, or this many times the tokens that it saves:
# a recomputed prefix slows other requests, and diverts more of them in turn.
_DETOUR = 8
# Outdated loads are swept from the heap once it has so many entries for each engine.
_SWEEP = 8


class Phase:
    """The engines of one role, behind the router that `launch` starts.

    The default is round robin, weighted by capacity. A prefix-aware router picks the rank that has
    the prefix, unless it is too busy, and otherwise the least loaded.
    """

    def __init__(self, pools: Pools, ledger: Ledger) -> None:
        self.engines = [
            Engine(s, ledger) for s, replicas in pools for _ in range(replicas * s.copies)
        ]
        self._work = [0.0] * len(self.engines)
        self._loads = self._work.copy()
        self._sweep()
        servers = [server for server, _ in pools]
        self.most_tokens = min(min(s.room - s.state - s.accepted, s.max_length) for s in servers)
        self._is_routed_by_prefix = all(server.is_routed_by_prefix for server in servers)
        self._takes_turns = not any(server.is_routed_by_load for server in servers)
        self._ledger, self._homes = ledger, dict[int, tuple[int, int]]()
        self._prefixes = ledger.prefixes if self.engines[0].caches else None
        if self._prefixes:
            self._warm(self._prefixes)

    def route(self, request: int) -> tuple[int, int]:
        """Choose the engine and the rank for a request."""
        idlest = self._idlest
        while idlest[0][0] != self._loads[idlest[0][1]]:
            heappop(idlest)
        number = idlest[0][1]
        place = number, self.engines[number].least_busy()
        if self._prefixes and self._is_routed_by_prefix:
            place = self._by_prefix(request, place, self._prefixes)
        self.count(place[0], request, 1)
        return place

    def _by_prefix(
        self, request: int, idlest: tuple[int, int], prefixes: Prefixes
    ) -> tuple[int, int]:
        blocks, input = prefixes.of(request), self._ledger.input[request]
        # Like a real router, go by where each block was sent, even if it is still queued there.
        known = next((n for n in range(len(blocks), 0, -1) if blocks[n - 1] in self._homes), 0)
        home = self._homes[blocks[known - 1]] if known else idlest
        anyway, _ = self.engines[idlest[0]].caches[idlest[1]].match(blocks)
        saved, server = (known - anyway) * prefixes.block, self.engines[home[0]].server
        behind = self.engines[home[0]].load(home[1]) - self.engines[idlest[0]].load(idlest[1])
        most = _DETOUR * saved if server.role == "prefill" else max(server.concurrency, _DETOUR)
        place = home if saved > _WORTH_FOLLOWING * input and behind <= most else idlest
        self._homes.update(dict.fromkeys(blocks, place))
        found, _ = self.engines[place[0]].caches[place[1]].match(blocks)
        self._ledger.fresh[request] = max(input - found * prefixes.block, 1)
        return place

    def _warm(self, prefixes: Prefixes) -> None:
        """Warm the caches by dealing the earlier conversations to the ranks in turn."""
        places = cycle(
            [(n, rank) for n, e in enumerate(self.engines) for rank in range(len(e.caches))]
        )
        for request in range(-prefixes.earlier, 0):
            blocks = [block for block in prefixes.of(request) if block >= prefixes.shared]
            number, rank = place = (blocks and self._homes.get(blocks[0])) or next(places)
            self._homes.update(dict.fromkeys(blocks, place))
            self.engines[number].warm(request, rank)

    def count(self, number: int, request: int, sign: int) -> None:
        engine = self.engines[number]
        if self._takes_turns and sign < 0:
            return
        self._work[number] += 1 if self._takes_turns else sign * engine.work(request)
        load = self._loads[number] = self._work[number] / engine.server.weight
        heappush(self._idlest, (load, number))
        if len(self._idlest) > _SWEEP * len(self._loads):
            self._sweep()

    def _sweep(self) -> None:
        self._idlest = sorted((load, number) for number, load in enumerate(self._loads))
