"""Simulate one engine: continuous batching, chunked prefill and pre-emption.

Decode-only steps are alike until a request ends or arrives, so they are simulated together as one
"run". `tick` counts the decode steps so far.
"""

import math
from collections import deque
from heapq import heappop, heappush
from itertools import takewhile

from planner.features.replay.ledger import Ledger
from planner.features.replay.prefix_cache import PrefixCache
from planner.features.replay.server import Server
from planner.physics.arrays import one
from planner.physics.serving import passes

_ROUNDING = 1e-9
# A run is timed at the context that it has after this many steps, or half-way if it is shorter.
_AHEAD = 16
# As in vLLM, a request that waits for its prompt weighs four times one that runs.
_PER_PROMPT = 3


class Engine:
    """Call `start` when it is idle, and `finish` at time `until`, which `take` may move up."""

    def __init__(self, server: Server, ledger: Ledger) -> None:
        self.server, self._ledger = server, ledger
        self.until = math.inf
        self.waiting = self.running = 0
        ranks = range(server.ranks)
        self._window = one(server.scheduling.window)
        self._first_token_steps = one(server.scheduling.steps)
        self._load = [0.0 for _ in ranks]
        self._queues: list[deque[int]] = [deque() for _ in ranks]
        self._done: dict[int, float] = {}
        """The tokens prefilled so far of each prompt that is admitted and still queued."""
        self._joined: list[dict[int, int]] = [{} for _ in ranks]
        self._counts, self._admitted = [0 for _ in ranks], [0 for _ in ranks]
        # A rank holds base + count × tick × accepted tokens, so a step need not update each rank.
        self._base = [0.0 for _ in ranks]
        self._endings: list[tuple[int, int, int, int]] = []
        self._chunks: list[tuple[int, int, float, int]] = []
        self._tick = self._steps = self._run = 0
        self._began = self._each = self._context = 0.0
        self._tried_at = -math.inf
        self._decodes = self._has_backlog = self._is_blocked = False
        self._prefixes = prefixes = None if server.role == "decode" else ledger.prefixes
        self.caches = (
            [PrefixCache(server.host_room // prefixes.block) for _ in ranks] if prefixes else []
        )
        self._copying = 0.0

    @property
    def cache_use(self) -> float:
        """The share of the KV cache in use on the fullest rank."""
        return self._most_held() / self.server.room

    def work(self, request: int) -> float:
        """The load that a request adds, as the router counts it."""
        return self._ledger.fresh[request] if self.server.role == "prefill" else 1

    def load(self, rank: int) -> float:
        return self._load[rank]

    def least_busy(self) -> int:
        loads = self._load
        if len(loads) == 1:
            return 0
        if self.server.role == "both":
            loads = [n + _PER_PROMPT * len(q) for n, q in zip(loads, self._queues, strict=True)]
        return loads.index(min(loads))

    def take(self, request: int, rank: int, now: float) -> bool:
        """Queue a request. True if the current run now ends sooner."""
        self._load[rank] += self.work(request)
        self._queues[rank].append(request)
        self._ledger.queued[request] = now
        self.waiting += 1
        self._is_blocked = False
        if self._run <= 1:
            return False
        done = max(math.ceil((now - self._began) / self._each), 1)
        run = done + self._steps_to_turn(self._steps + done)
        if run >= self._run:
            return False
        self._run, self.until = run, self._began + run * self._each
        return True

    def start(self, now: float) -> None:
        if not (self.waiting or self.running):
            self._run, self.until = 0, math.inf
            return
        server = self.server
        has_turn = self._has_backlog or not self.running or not self._steps_to_turn(self._steps)
        tokens, position, share = 0.0, 0.0, 1.0
        if self.waiting and has_turn and not self._is_blocked:
            if server.role == "decode":
                self._admit_transferred(now)
            else:
                tokens, position, share = self._pick_chunks()
        self._decodes = self.running > 0 and not (tokens and server.prefills_apart)
        room_for = self._make_room() if self._decodes else 0
        self._decodes &= self.running > 0
        count, self._run = max(self._counts) * self._decodes, 1
        if tokens:
            self._each = server.steps.with_prompts(count, self._context, tokens, position, share)
            self._each += self._copying
        elif count:
            self._run = min(self._endings[0][0] - self._tick, room_for)
            if self.waiting and not self._is_blocked:
                self._run = min(self._run, 1 + self._steps_to_turn(self._steps + 1))
            ahead = min(self._run / 2, _AHEAD) * server.accepted
            self._each = server.steps.plain(count, self._context + ahead)
        else:
            self._run, self.until = 0, math.inf
            return
        self._began, self.until = now, now + self._run * self._each

    def finish(self) -> list[int]:
        """End the run, and give the requests that leave."""
        ledger, left = self._ledger, []
        self._steps += self._run
        if self._decodes:
            self._tick += self._run
            ledger.generated_tokens += self._run * self.running * self.server.accepted
        while self._endings and self._endings[0][0] <= self._tick:
            _, request, rank, joined = heappop(self._endings)
            if self._joined[rank].get(request) == joined:
                self._evict(request, rank)
                self._load[rank] -= 1
                left.append(request)
        if self._chunks:
            left += self._finish_chunks()
        self._run = 0
        return left

    def _steps_to_turn(self, steps: int) -> int:
        """Steps until prompts are next scheduled, which is at the start of each window of steps."""
        if self._window == 1:
            return 0
        return math.ceil(((steps - 1) // self._window + 1) * self._window - _ROUNDING) - steps

    def _most_held(self) -> float:
        grown = self._tick * self.server.accepted
        if self.server.ranks == 1:
            return self._base[0] + self._counts[0] * grown
        return max([base + n * grown for base, n in zip(self._base, self._counts, strict=True)])

    def _admit(self, request: int, rank: int) -> bool:
        """Reserve a batch slot and KV cache for a request, if the others' next step still fits."""
        server, count = self.server, self._counts[rank]
        needed = self._ledger.size(request) + server.state
        held = self._base[rank] + count * self._tick * server.accepted
        spare = (count + 1) * server.accepted + 1 if self._admitted[rank] else 0
        if self._admitted[rank] >= server.concurrency or held + needed + spare > server.room:
            return False
        self._admitted[rank] += 1
        self._base[rank] += needed
        return True

    def _admit_transferred(self, now: float) -> None:
        first, queued = self._ledger.first, self._ledger.queued
        for rank, queue in enumerate(self._queues):
            while queue and self._admit(queue[0], rank):
                request = queue.popleft()
                if first[request] == math.inf:
                    # The first token arrives with the KV transfer, and is delayed only by a wait
                    # for a slot.
                    first[request] = now if queued[request] <= self._tried_at else queued[request]
                self._join(request, rank)
        self._tried_at, self._is_blocked = now, True

    def _pick_chunks(self) -> tuple[float, float, float]:
        """Schedule this step's prefill chunks.

        Return the busiest microbatch's tokens, their mean position in their prompts, and the mean
        rank's tokens as a share of them.
        """
        server, ledger = self.server, self._ledger
        most, most_reach, total = 0.0, 0.0, 0.0
        self._has_backlog, self._copying = False, 0.0
        for rank, queue in enumerate(self._queues):
            if not queue:
                continue
            tokens, reach, copied = [0.0] * server.lanes, [0.0] * server.lanes, 0
            for request in queue:
                if min(tokens) >= server.chunk:
                    self._has_backlog = True
                    break
                if (done := self._done.get(request)) is None:
                    if not self._admit(request, rank):
                        break
                    done, on_host = self._find_prefix(request, rank)
                    self._done[request] = done
                    copied += on_host
                    self._copying = max(self._copying, copied * server.copy_time)
                rest = ledger.size(request) - done
                # A long prompt's chunks follow each other through the pipeline, one per microbatch.
                pieces = max(math.ceil(rest / server.chunk), 1) if server.lanes > 1 else 1
                abreast, size, taken = min(pieces, server.lanes), math.ceil(rest / pieces), 0.0
                middle = done + size * (abreast - 1) / 2
                for _ in range(abreast):
                    lane = tokens.index(min(tokens))
                    piece = min(size, rest - taken, server.chunk - tokens[lane])
                    tokens[lane] += piece
                    reach[lane] += piece * (middle + piece / 2)
                    taken += piece
                self._has_backlog |= taken < rest - _ROUNDING
                self._chunks.append((rank, request, taken, abreast))
            total += (busiest := max(tokens))
            if busiest > most:
                most, most_reach = busiest, reach[tokens.index(busiest)]
        self._is_blocked = not most
        return (most, most_reach / most, total / server.ranks / most) if most else (0.0, 0.0, 1.0)

    def warm(self, request: int, rank: int) -> None:
        """Put a request's prefix in the cache, as if the request had just ended here."""
        self.caches[rank].hold(self._blocks(request)[0])
        self._leave_prefix(request, rank, is_done=True)

    def _blocks(self, request: int) -> tuple[list[int], list[int]]:
        """The block ids of a request's prompt, and of its reply."""
        assert self._prefixes is not None
        blocks = self._prefixes.of(request)
        prompt = -(-self._ledger.input[request] // self._prefixes.block) if request >= 0 else None
        return blocks[:prompt], blocks[prompt:] if prompt else []

    def _find_prefix(self, request: int, rank: int) -> tuple[int, int]:
        """An admitted prompt's cached tokens, and how many of them come from host memory."""
        ledger = self._ledger
        if self._prefixes is None:
            if not self.server.finds_logged_hits:
                ledger.cached[request] = 0
            return ledger.cached[request], 0
        block, (prompt, _) = self._prefixes.block, self._blocks(request)
        found, on_host = self.caches[rank].match(prompt)
        self.caches[rank].hold(prompt)
        self._shrink(rank, block)
        tokens = min(found * block, ledger.input[request] - 1)
        if ledger.first[request] == math.inf:
            ledger.cached[request] = tokens
        return tokens, on_host * block

    def _leave_prefix(self, request: int, rank: int, *, is_done: bool) -> None:
        if self._prefixes is None:
            return
        prompt, reply = self._blocks(request)
        reply = reply if is_done and self.server.role == "both" else []
        self.caches[rank].hold(reply)
        self.caches[rank].release(prompt + reply)
        self._shrink(rank, self._prefixes.block)

    def _shrink(self, rank: int, block: int) -> None:
        server = self.server
        held = self._base[rank] + self._counts[rank] * self._tick * server.accepted
        self.caches[rank].shrink((server.room - held) / server.idle_token / block)

    def _finish_chunks(self) -> list[int]:
        server, ledger, left = self.server, self._ledger, []
        for rank, request, taken, abreast in self._chunks:
            ledger.prompt_tokens += taken
            done = self._done.pop(request) + taken
            if done < ledger.size(request) - _ROUNDING:
                self._done[request] = done
                continue
            self._queues[rank].remove(request)
            ledger.left[request] -= 1
            ledger.generated_tokens += 1
            self._base[rank] += 1
            if server.role == "both" and ledger.first[request] == math.inf:
                ledger.first[request] = self.until
                step = server.steps.plain(self._counts[rank] or 1, ledger.input[request])
                ledger.outside[request] += self._first_token_steps * step
                if abreast > 1:
                    ledger.outside[request] += (one(passes(abreast, server.lanes)) - 1) * self._each
            if server.role == "both" and ledger.left[request] > 0:
                self._join(request, rank)
                continue
            self.waiting -= 1
            self._release(request, rank)
            self._leave_prefix(request, rank, is_done=True)
            self._load[rank] -= self.work(request)
            left.append(request)
        self._chunks.clear()
        return left

    def _join(self, request: int, rank: int) -> None:
        accepted, tick = self.server.accepted, self._tick
        steps = math.ceil(self._ledger.left[request] / accepted - _ROUNDING)
        heappush(self._endings, (tick + max(steps, 1), request, rank, tick))
        self._joined[rank][request] = tick
        self._base[rank] -= tick * accepted
        self._counts[rank] += 1
        self.running += 1
        self.waiting -= 1

    def _evict(self, request: int, rank: int) -> None:
        accepted, joined = self.server.accepted, self._joined[rank].pop(request)
        self._base[rank] += joined * accepted
        self._counts[rank] -= 1
        self.running -= 1
        self._release(request, rank)
        self._ledger.left[request] -= (self._tick - joined) * accepted
        self._leave_prefix(request, rank, is_done=self._ledger.left[request] < _ROUNDING)

    def _release(self, request: int, rank: int) -> None:
        self._base[rank] -= self._ledger.size(request) + self.server.state
        self._admitted[rank] -= 1
        self._is_blocked = False

    def _make_room(self) -> int:
        """Pre-empt the newest sequences until a step fits, and return how many steps surely do."""
        server = self.server
        held, most = self._most_held(), max(self._counts)
        if held + most * server.accepted > server.room:
            for rank, joined in enumerate(self._joined):
                while self._admitted[rank] > 1 and joined and self._overflows(rank):
                    self._preempt(next(reversed(joined)), rank)
            held, most = self._most_held(), max(max(self._counts), 1)
        self._context = max(held / most - server.state, 1)
        return int(min(max((server.room - held) / (most * server.accepted), 1), 1e9))

    def _overflows(self, rank: int) -> bool:
        after = self._counts[rank] * (self._tick + 1) * self.server.accepted
        return self._base[rank] + after > self.server.room

    def _preempt(self, request: int, rank: int) -> None:
        """Evict a request for recomputation. It queues first, behind prompts already in prefill."""
        self._evict(request, rank)
        queue = self._queues[rank]
        begun = sum(1 for _ in takewhile(self._done.__contains__, queue))
        queue.insert(begun, request)
        self._ledger.preemptions += 1
        self.waiting += 1
