"""One level of load in terms that all tools share, and the rules on what of it can be trusted."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from planner.spec.errors import InputError
from planner.spec.files import from_file
from planner.spec.runs import Benchmark
from planner.spec.units import MILLISECOND

MOST_FAILED = 0.05
# No GPU decodes this fast: such a time is that of a reply that came in one piece.
LEAST_TPOT_MS = 0.05
# Ramp-up and drain keep the mean in flight a little under a cap that was held.
CAP_HELD = 0.8
CAP_HELD_AT_A_RATE = 0.9
# For the same reason, a server that keeps up finishes somewhat less than it is offered.
RATE_KEPT_UP = 2 / 3
# Queueing: more than this many requests await prefill, and TTFT is over this share of latency.
QUEUE_REQUESTS = 4
QUEUE_SHARE = 0.25

UNKNOWN_LOAD = "The file does not say how load was sent, so concurrency is the mean in flight."
RAMPED = "ramps its rate up, and so mixes loads in one result. Run each rate by itself."
TPOT_DERIVED = "TPOT is worked out from the request latency and TTFT."

_MOCK = re.compile(r"(?<![a-z])mock(?![a-z])", re.IGNORECASE)


class Times(NamedTuple):
    """Milliseconds. Tools write 0 for what they did not measure."""

    median: float | None = None
    mean: float | None = None

    @property
    def typical(self) -> float | None:
        return self.median or self.mean or None

    @property
    def average(self) -> float:
        return self.mean or self.median or 0.0


@dataclass(frozen=True, kw_only=True)
class Level:
    tool: str
    place: str
    input_tokens: float
    output_tokens: float
    ttft: Times
    tpot: Times
    requests_per_s: float
    output_tok_s: float | None
    completed: float | None
    failed: float = 0
    latency_ms: float | None = None
    in_flight: float | None = None
    """The mean, where the tool measured it."""
    cap: float | None = None
    """The client's limit on concurrent requests."""
    rate: float | None = None
    """Requests a second that were offered."""
    is_burst: bool = False
    """Every request was sent at the start."""
    is_streamed: bool = True
    accepted: float | None = None
    """The mean acceptance length of speculative decoding."""
    engine: str | None = None
    model: object = None
    checkpoint: object = None
    """What the server loaded, where the file has it beside the name that it was served under."""
    remarks: tuple[str, ...] = ()

    @property
    def mean_latency_ms(self) -> float:
        return self.latency_ms or self.ttft.average + self.tpot.average * (self.output_tokens - 1)

    @property
    def mean_in_flight(self) -> float:
        """Mean requests in flight; by Little's law, throughput × latency."""
        return self.in_flight or self.requests_per_s * self.mean_latency_ms * MILLISECOND

    @property
    def is_closed_loop(self) -> bool:
        if not self.cap or self.is_all_at_once:
            return False
        return self.rate is None or self.mean_in_flight >= CAP_HELD_AT_A_RATE * self.cap

    @property
    def is_all_at_once(self) -> bool:
        if self.rate or not self.cap or not self.completed:
            return self.is_burst
        return 1 < self.completed + self.failed <= self.cap


def tpot_from_latency(latency_ms: float, ttft_ms: float, output_tokens: float) -> Times:
    """(latency − TTFT) / (output − 1), of means."""
    return Times(mean=(latency_ms - ttft_ms) / (output_tokens - 1) if output_tokens > 1 else None)


def refuse_failed(completed: float | None, failed: float, place: str) -> None:
    """Refuse a run with too many failures. Call it first: such a run lacks other fields."""
    if completed == 0 or (failed and completed is None):
        raise InputError("no request succeeded. Check the server and run it again.", place=place)
    if completed and failed > MOST_FAILED * (completed + failed):
        raise InputError(
            f"{failed:,.0f} of {completed + failed:,.0f} requests failed or were cancelled, so the "
            f"rest do not show the load that was asked for. At most {MOST_FAILED:.0%} may fail.",
            place=place,
        )


def to_benchmark(level: Level) -> Benchmark:
    _refuse_unreal(level)
    remarks = list(level.remarks)
    if level.failed:
        remarks.append(f"Failed requests are not counted: {level.failed:,.0f}.")

    concurrency = level.mean_in_flight
    if level.cap and level.is_closed_loop and level.mean_in_flight >= CAP_HELD * level.cap:
        concurrency = level.cap
    elif level.cap:
        remarks.append(
            f"A mean of {level.mean_in_flight:,.1f} were in flight, of {level.cap:,.0f} allowed."
        )

    ttft = level.ttft
    if ttft.typical is None:
        remarks.append("The file has no TTFT.")
    elif queue := queueing(level):
        ttft = Times()
        remarks.append(f"TTFT is left out, as it mostly measures a queue: {queue}.")
    tpot = level.tpot if level.output_tokens >= 2 else Times()
    for name, times in {"TTFT": ttft, "TPOT": tpot}.items():
        if times.mean and not times.median:
            remarks.append(f"{name} is a mean: the file has no median.")

    names = (name for name in (level.checkpoint, level.model) if isinstance(name, str) and name)
    fields = {
        "tool": level.tool,
        "place": level.place,
        "engine": level.engine,
        "model": next(names, None),
        "input_tokens": level.input_tokens,
        "output_tokens": level.output_tokens,
        "concurrency": concurrency,
        "is_closed_loop": level.is_closed_loop,
        "accepted": level.accepted or None,
        "ttft_ms": ttft.typical,
        "tpot_ms": tpot.typical,
        "output_tok_s": level.output_tok_s or None,
        "remarks": remarks,
    }
    return from_file(Benchmark, fields, level.place)


def queueing(level: Level) -> str | None:
    """What shows that requests waited for the server, if anything does."""
    ttft_ms = level.ttft.typical or 0.0
    waiting = level.requests_per_s * ttft_ms * MILLISECOND
    if waiting > QUEUE_REQUESTS and ttft_ms > QUEUE_SHARE * level.mean_latency_ms:
        return f"about {waiting:,.0f} requests at a time were waiting for a first token"
    if level.is_all_at_once and level.mean_in_flight > 1:
        return "all requests were sent at once"
    rate = None if level.is_closed_loop else level.rate
    if rate and level.requests_per_s < RATE_KEPT_UP * rate and level.mean_in_flight > 1:
        return f"the server finished {level.requests_per_s:.3g} of {rate:.3g} requests a second"
    return None


def _refuse_unreal(level: Level) -> None:
    decodes = level.output_tokens >= 2
    tpot_ms, ttft_ms = level.tpot.typical or 0.0, level.ttft.typical
    if isinstance(level.model, str) and _MOCK.search(level.model):
        cause = "the model's name shows a mock server, whose times say nothing of a GPU."
    elif not level.is_streamed or (decodes and tpot_ms < LEAST_TPOT_MS):
        cause = (
            "has no decode time, as when replies are not streamed. Run the benchmark again with "
            "streaming on, and keep TPOT among its metrics."
        )
    elif not decodes and ttft_ms is None:
        cause = "has neither a TTFT nor a decode time."
    else:
        return
    raise InputError(cause, place=level.place)
