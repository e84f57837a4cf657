"""The event loop of a replay: arrivals, engine steps, and KV transfer from prefill to decode."""

import math
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from planner.features.replay.ledger import Ledger
from planner.features.replay.people import ClosedTrace
from planner.features.replay.routing import Phase, Pools
from planner.physics.arrays import FloatArray
from planner.physics.serving import receiving_delay
from planner.readers.traces.trace import Trace
from planner.spec.base import Progress

_FINISH, _KV_ARRIVES, _ARRIVE, _SAMPLE = range(4)
_REQUESTS_PER_REPORT = 2000
_OVERRUN = 0.1


class Sample(NamedTuple):
    seconds: float
    waiting: int
    running: int
    cache_use: float
    """The share of the KV cache in use on the fullest rank."""


@dataclass(frozen=True)
class Patience:
    """A replay stops early once more than `misses` requests exceed the TTFT, or the TPOT."""

    ttft: float = math.inf
    tpot: float = math.inf
    misses: float = math.inf


@dataclass(frozen=True)
class Played:
    """Each request's times in seconds: inf if it never ended, and NaN where it has no TPOT."""

    arrival: FloatArray
    ttft: FloatArray
    tpot: FloatArray
    latency: FloatArray
    prompt_tokens: float
    generated_tokens: float
    preemptions: int
    prefix_hit: float = 0.0
    samples: list[Sample] = field(default_factory=list)
    gave_up: str | None = None
    """The constraint that was missed too often."""

    @property
    def is_overrun(self) -> bool:
        """Whether the queue grew to the end: the last requests waited a tenth of the whole time."""
        last = self.ttft[-max(len(self.ttft) // 100, 1) :]
        least = last.min(initial=math.inf, where=np.isfinite(last))
        first = np.median(self.ttft[: len(last)])
        return bool(math.inf > least > first + _OVERRUN * self.arrival.max())


def play(
    pools: Pools,
    trace: Trace,
    *,
    clients: int | None = None,
    sample_every: float | None = None,
    patience: Patience | None = None,
    hands_over: bool = False,
    progress: Progress | None = None,
) -> Played:
    """Simulate a trace. With `clients` it is a closed loop of that many concurrent requests.
    In a `ClosedTrace`, each person's requests wait for the replies.

    With `hands_over`, a prefill pool pays for KV transfer even if there is no decode pool.
    """
    cluster = _Cluster(pools, trace, clients, patience or Patience(), hands_over)
    cluster.run(sample_every, progress)
    return cluster.played()


class _Cluster:
    def __init__(
        self, pools: Pools, trace: Trace, clients: int | None, patience: Patience, hands_over: bool
    ) -> None:
        self._ledger = ledger = Ledger(trace)
        roles = dict.fromkeys(
            sorted((s.role for s, _ in pools), key=lambda role: role != "prefill")
        )
        self._phases = [Phase([(s, n) for s, n in pools if s.role == r], ledger) for r in roles]
        self._last_role, self._sends = [*roles][-1], hands_over or len(roles) > 1
        self._on_time, self._is_closed = min(clients or len(trace), len(trace)), bool(clients)
        self._released = self._on_time
        self._events: list[tuple[float, int, int, int]] = [(ledger.arrival[0], _ARRIVE, 0, 0)]
        self._people = trace if isinstance(trace, ClosedTrace) else None
        if self._people:
            firsts = np.setdiff1d(np.arange(len(trace)), self._people.following).tolist()
            self._events = [(ledger.arrival[first], _ARRIVE, 0, first) for first in firsts]
            self._on_time, self._is_closed = 0, True
        self._link_free = [0.0] * len(self._phases[0].engines)
        self._sending: dict[int, float] = {}
        self._patience, self._late, self._slow = patience, 0, 0
        self._gone, self._samples = 0, list[Sample]()
        self._gave_up: str | None = None

    def run(self, sample_every: float | None, progress: Progress | None) -> None:
        events, ledger, count = self._events, self._ledger, len(self._ledger.input)
        if sample_every:
            heappush(events, (sample_every / 2, _SAMPLE, 0, 0))
        while self._gone < count and not self._gave_up:
            now, event, phase, number = heappop(events)
            if event == _FINISH:
                self._finish(phase, number, now)
            elif event == _KV_ARRIVES:
                self._enter(1, number, now)
            elif event == _ARRIVE:
                if number + 1 < self._on_time:
                    heappush(events, (ledger.arrival[number + 1], _ARRIVE, 0, number + 1))
                self._arrive(number, now)
                if progress and number % _REQUESTS_PER_REPORT == 0:
                    progress(number, count)
            else:
                self._sample(now)
                # An overloaded pool can drain for far longer than the trace lasts.
                gap = max(
                    sample_every or 0, (now - ledger.arrival[-1]) / 100 * (not self._is_closed)
                )
                heappush(events, (now + gap, _SAMPLE, 0, 0))

    def played(self) -> Played:
        ledger = self._ledger
        arrival, first, end, outside, output = map(
            np.asarray, (ledger.arrival, ledger.first, ledger.end, ledger.outside, ledger.output)
        )
        # Reuse the ledger's arrays for the results, to save memory.
        tpot, ended = np.asarray(ledger.left), np.isfinite(end)
        timed = ended & (output > 1) & (self._last_role != "prefill")
        tpot[:] = np.nan
        tpot[~ended] = np.nan if self._last_role == "prefill" else np.inf
        np.subtract(end, first, out=tpot, where=timed)
        np.divide(tpot, output - 1, out=tpot, where=timed)
        for times in (first, end):
            times -= arrival
            times += outside
        return Played(
            arrival=arrival,
            ttft=first,
            tpot=tpot,
            latency=end,
            prompt_tokens=ledger.prompt_tokens,
            generated_tokens=ledger.generated_tokens,
            preemptions=ledger.preemptions,
            prefix_hit=float(np.sum(ledger.cached) / np.sum(ledger.input)),
            samples=self._samples,
            gave_up=self._gave_up,
        )

    def _arrive(self, request: int, now: float) -> None:
        ledger, phases = self._ledger, self._phases
        ledger.arrival[request], input = now, ledger.input[request]
        reply = 0 if self._last_role == "prefill" else ledger.output[request]
        if input > phases[0].most_tokens or input + reply > phases[-1].most_tokens:
            self._leave(request, now)
        elif self._last_role == "decode" and len(phases) == 1:
            ledger.left[request] -= 1
            ledger.generated_tokens += 1
            self._enter(0, request, now)
        else:
            self._enter(0, request, now)

    def _enter(self, phase: int, request: int, now: float) -> None:
        ledger = self._ledger
        if not ledger.left[request] or phase == len(self._phases):
            self._sending.pop(request, None)
            ledger.first[request] = ledger.end[request] = now
            self._leave(request, now)
            return
        number, rank = self._phases[phase].route(request)
        engine = self._phases[phase].engines[number]
        server, input = engine.server, ledger.input[request]
        if server.role != "decode":
            ledger.outside[request] += server.scheduling.outside(input)  # type: ignore[assignment]
        elif phase:
            sending, receiving = self._sending.pop(request), server.kv_transfer_time(input)
            ledger.outside[request] += float(receiving_delay(sending, receiving))
        is_idle = engine.until == math.inf
        ends_sooner = engine.take(request, rank, now)
        if is_idle:
            engine.start(now)
        if is_idle or ends_sooner:
            heappush(self._events, (engine.until, _FINISH, phase, number))

    def _finish(self, phase: int, number: int, now: float) -> None:
        engine, ledger = self._phases[phase].engines[number], self._ledger
        if engine.until != now:
            return
        for request in engine.finish():
            self._phases[phase].count(number, request, -1)
            if engine.server.role != "prefill":
                ledger.end[request] = now
            elif not self._sends:
                ledger.first[request] = ledger.end[request] = now
            else:
                self._send(request, number, now)
                continue
            self._leave(request, now)
        engine.start(now)
        if engine.until != math.inf:
            heappush(self._events, (engine.until, _FINISH, phase, number))

    def _send(self, request: int, number: int, now: float) -> None:
        """Start a KV transfer. An engine sends them in turn, over all its ranks' links."""
        server = self._phases[0].engines[number].server
        alone = self._sending[request] = server.kv_transfer_time(self._ledger.input[request])
        start = max(now, self._link_free[number])
        self._link_free[number] = start + alone / server.ranks
        self._ledger.outside[request] += float(server.scheduling.kv_transfer)
        heappush(self._events, (start + alone, _KV_ARRIVES, 1, request))

    def _leave(self, request: int, now: float) -> None:
        ledger, patience = self._ledger, self._patience
        self._gone += 1
        if self._people and (following := int(self._people.following[request])) >= 0:
            pause = ledger.outside[request] + float(self._people.think[request])
            heappush(self._events, (now + pause, _ARRIVE, 0, following))
        elif self._released < len(ledger.input):
            heappush(self._events, (now + ledger.outside[request], _ARRIVE, 0, self._released))
            self._released += 1
        first = ledger.first[request]
        self._late += first - ledger.arrival[request] + ledger.outside[request] > patience.ttft
        later_tokens = max(ledger.output[request] - 1, 1)
        self._slow += ledger.end[request] - first > patience.tpot * later_tokens
        if self._late > patience.misses or self._slow > patience.misses:
            self._gave_up = "first_token" if self._late > self._slow else "speed"

    def _sample(self, now: float) -> None:
        engines = [engine for phase in self._phases for engine in phase.engines]
        waiting, running = sum(e.waiting for e in engines), sum(e.running for e in engines)
        self._samples.append(Sample(now, waiting, running, max(e.cache_use for e in engines)))
