"""Requests as columns, in the order of their arrival, and their lengths as a plan takes them."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.spec.choices import Role
from planner.spec.workload import MOST_CACHED, Workload


@dataclass(frozen=True)
class Prefixes:
    """The KV block ids of all requests, concatenated: request i's end at `ends[i]`.

    A block has `block` tokens, and a request's may cover its output too. The first `earlier`
    requests come before the trace, and only warm the prefix caches.
    """

    block: int
    ids: IntArray
    ends: IntArray
    earlier: int = 0
    shared: int = 0
    """In the earlier requests, ids below this are a shared prefix, and others a conversation's."""

    def of(self, request: int) -> list[int]:
        """One request's block ids. The earlier requests have negative numbers."""
        row = request + self.earlier
        blocks: list[int] = self.ids[self.ends[row - 1] if row else 0 : self.ends[row]].tolist()
        return blocks


@dataclass(frozen=True)
class Trace:
    """`arrival` is in seconds from the first request. Lengths are tokens, at least 1."""

    name: str
    arrival: FloatArray
    input: IntArray
    output: IntArray
    cached: IntArray | None = None
    """The tokens of each prompt that an earlier one has left in the cache, if that is known."""
    skipped: dict[str, int] = field(default_factory=dict)
    """Rows of the file that are no request, by the reason."""
    starts_at: float | None = None
    """Seconds from midnight to the first request, if that is known."""
    first_date: datetime | None = None
    """Of the first request, if the log has dates. It has a zone if they do."""
    doubt: str | None = None
    """What was guessed in reading it."""
    prefixes: Prefixes | None = None
    warnings: tuple[str, ...] = ()
    """What was pooled, made up or left unused in reading it."""
    step: float = 0
    """The seconds that each row totalled, within which the arrivals are made up."""

    def __len__(self) -> int:
        return len(self.arrival)

    @property
    def duration(self) -> float:
        return float(self.arrival[-1])

    @property
    def rate(self) -> float:
        return (len(self) - 1) / self.duration

    def before(self, times: FloatArray) -> FloatArray:
        """The requests that have arrived before each time."""
        return np.searchsorted(self.arrival, times).astype(float)

    def scaled(self, load: float) -> Self:
        """The same requests, arriving `load` times as fast."""
        return replace(self, arrival=self.arrival / load, step=self.step / load)


def within(trace: Trace, longest: int, role: Role = "both") -> Trace:
    """The requests cut to `longest` tokens, prompts first. A prefill pool holds no reply."""
    output = trace.output if role == "prefill" else np.clip(trace.output, 1, max(longest - 1, 1))
    input = np.clip(
        trace.input, 1, longest if role == "prefill" else np.maximum(longest - output, 1)
    )
    cached = None if trace.cached is None else np.minimum(trace.cached, input)
    return replace(trace, input=input, output=output, cached=cached)


def held(trace: Trace, role: Role) -> IntArray:
    """The longest context that each request reaches in a pool of this role."""
    return trace.input if role == "prefill" else trace.input + trace.output


def reuse(trace: Trace, counts: FloatArray | None = None) -> float | None:
    """The share of all input tokens that is cached, if that is known."""
    if trace.cached is None:
        return None
    return float(np.average(trace.cached, weights=counts) / np.average(trace.input, weights=counts))


def mean_workload(trace: Trace, role: Role, counts: FloatArray | None = None) -> Workload:
    """The mean lengths of the requests, weighted by `counts` if each stands for several."""
    # A request is in the batch for a step per output token, so that is its weight in the context.
    steps = trace.output if counts is None else trace.output * counts
    decoding = np.average(trace.input + trace.output / 2, weights=steps)
    input = round(np.average(trace.input, weights=counts))
    variance = np.average((trace.input - input) ** 2.0, weights=counts)
    return Workload(
        input_sd=round(float(np.sqrt(variance)), 1),
        role=role,
        input=input,
        output=round(np.average(trace.output, weights=counts)),
        context=input if role == "prefill" else float(decoding),
        longest=int(held(trace, role).max()),
        longest_input=int(trace.input.max()),
        prefix_hit=min(reuse(trace, counts) or 0, MOST_CACHED),
    )
