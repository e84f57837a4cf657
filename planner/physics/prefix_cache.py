"""The hit rate that a replica reaches, from the memory that its batch leaves and its host's."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from planner.physics.arrays import FloatArray, Number
from planner.physics.budget import SHARED_FRACTION, Budget
from planner.physics.cache import sequence_bytes
from planner.physics.layouts import Layouts, has_no_table, suiting
from planner.physics.links import Transfer
from planner.physics.load import Load
from planner.physics.operators import Operators
from planner.physics.reuse import follows_prefixes, reuse_of
from planner.physics.serving import Requests, Serving, serve
from planner.physics.step import step_time
from planner.spec.gpu import Gpu
from planner.spec.scenario import Margins
from planner.spec.units import GIB, GIGA
from planner.spec.workload import MOST_CACHED, Workload

_KNOTS = 4
_HALVINGS = 40
# Where a GPU's file gives no host memory: 2 TiB for eight GPUs, the usual large node.
_HOST_BYTES_A_GPU = 256 * GIB


class Hits(NamedTuple):
    """Shares of all prompt tokens."""

    found: Number
    on_host: Number
    """The part of those that is copied from host memory."""


def cached_token_bytes(layouts: Layouts, workload: Workload) -> FloatArray:
    """On the fullest GPU. States and windows are kept once for each sequence."""
    return sequence_bytes(layouts, workload.context) / workload.context


def most_offload(gpu: Gpu) -> float:
    """Bytes of a node's host memory, beside the operating system and the engine."""
    if gpu.shares_host_memory:
        return 0.0
    usual = _HOST_BYTES_A_GPU * gpu.gpus_per_node
    return (gpu.host_memory_gb * GIGA if gpu.host_memory_gb else usual) * SHARED_FRACTION


def host_bytes(layouts: Layouts, workload: Workload) -> FloatArray:
    """A GPU's share of its node's. Each keeps a copy of its own cache, replicated or not."""
    if not (offload := workload.offload):
        return np.zeros(len(layouts))
    share = layouts.per_gpu(lambda gpu: min(offload, most_offload(gpu)) / gpu.gpus_per_node)
    is_supported = has_no_table(layouts) | (suiting(layouts, "offload", workload.role) > 0)
    return np.asarray(share * is_supported)


def copy_time(layouts: Layouts, workload: Workload) -> FloatArray:
    """Seconds for a token to come from host memory. Each GPU has a link of its own."""
    rate = layouts.per_gpu(lambda gpu: gpu.host_gb_s * GIGA)
    return np.asarray(cached_token_bytes(layouts, workload) / rate)


def serve_cached(
    operators: Operators, requests: Requests, workload: Workload, memory: Budget, batch: Number
) -> tuple[Serving, Hits]:
    """At full load. Where no router follows prefixes, only what all prompts share is found.

    Hits shorten the cycle, and a rank that serves more requests evicts sooner, so one hit rate
    agrees with its own cycle.
    """
    if (reuse := reuse_of(workload)) is None:
        given = requests.prefix_hit * (workload.role != "decode")
        return serve(operators, requests, batch), Hits(given, 0.0)
    layouts, seconds, hits = operators.layouts, np.array(reuse.seconds), np.array(reuse.hits)
    prompt = cached_token_bytes(layouts, workload) * workload.input
    # A trace's curve counts the requests that run, too.
    running = batch * (workload.conversation is not None)
    shared = cached_token_bytes(layouts, workload) * workload.shared_prefix
    idle = np.maximum(memory.room_at(batch) - running * memory.sequence_bytes - shared, 0)
    # Engines write through, so the host also holds what the GPUs do.
    unshared = (workload.context - workload.shared_prefix) / workload.input
    on_host = (host_bytes(layouts, workload) - shared) / prompt - running * unshared
    is_routed = follows_prefixes(layouts, workload)
    on_gpu, in_all = idle / prompt * is_routed, np.maximum(on_host, idle / prompt) * is_routed
    worth = _worth_of_a_copy(operators, workload) if workload.offload else 0
    times = _ByHit(operators, requests, batch, least=hits[0], most=hits[-1])

    def found(saved: FloatArray) -> tuple[FloatArray, FloatArray]:
        between = np.maximum(times.cycle(saved) / batch, layouts.dp / (reuse.rate or np.inf))
        near = np.interp(on_gpu * between, seconds, hits)
        return near, np.interp(in_all * between, seconds, hits) - near

    # The share of a prompt's computing that is saved. A copy saves only its worth.
    saved = np.full(np.shape(on_gpu), hits[0])
    for step in (hits[-1] - hits[0]) * 0.5 ** np.arange(1, _HALVINGS):
        near, far = found(saved + step)
        saved += step * (near + worth * far >= saved + step)
    near, far = found(saved)
    return times.serving(saved), Hits(near + far, far)


class _ByHit:
    """Times at a few hit rates, and linear between them, as for a mix of hits and misses.

    None is taken as shorter at a lower hit rate. A larger batch has fewer hits, so the law that no
    time falls as it grows still holds.
    """

    def __init__(
        self, operators: Operators, requests: Requests, batch: Number, least: float, most: float
    ) -> None:
        missed = np.geomspace(1 - min(most, MOST_CACHED), 1 - min(least, MOST_CACHED), _KNOTS)
        self._knots: list[float] = (1 - missed).tolist() if missed[0] < missed[-1] else [least]
        self._at = [
            serve(operators, _at_hit(requests, hit, missed[0], missed[-1]), batch)
            for hit in self._knots
        ]
        cycles = map(_paced if requests.role == "prefill" else attrgetter("cycle"), self._at)
        self._cycles = list(accumulate(cycles, np.maximum))

    def cycle(self, hit: FloatArray) -> Number:
        return self._between(self._cycles, hit)

    def serving(self, hit: FloatArray) -> Serving:
        def rising(name: str) -> Number:
            return self._between(accumulate(map(attrgetter(name), self._at), np.maximum), hit)

        tpot, ttft = rising("tpot"), rising("ttft")
        shares = {
            n: self._between((s.shares[n] for s in self._at), hit) for n in self._at[0].shares
        }
        scale = np.where(tpot > 0, tpot, ttft) / sum(shares.values())
        traffic = Transfer(scale_up=rising("traffic.scale_up"), network=rising("traffic.network"))
        shares = {name: time * scale for name, time in shares.items()}
        return Serving(tpot, ttft, rising("prefill"), self.cycle(hit), traffic, shares)

    def _between(self, values: Iterable[Number], hit: FloatArray) -> Number:
        values = list(values)
        value = values[0] + np.zeros_like(hit)
        for (high, low), (quick, slow) in zip(pairwise(self._knots), pairwise(values), strict=True):
            value = value + (slow - quick) * np.clip((high - hit) / (high - low), 0, 1)
        return value


def _at_hit(requests: Requests, hit: float, least: float, most: float) -> Requests:
    """A prompt that finds its prefix computes the `least` share of its tokens, and one that misses
    the `most`. A mix of the two spreads the work far more than lengths do."""
    fresh = max(1 - hit, least)
    square = fresh * (least + most) - least * most
    lengths = 1 + (requests.input_sd / (requests.input * most)) ** 2
    spread = np.sqrt(np.maximum(square * lengths / fresh**2 - 1, 0))
    return replace(requests, prefix_hit=hit, fresh_spread=spread)


def _paced(serving: Serving) -> Number:
    """Hits shorten a prompt but not its KV transfer. A pool whose links cannot keep up waits."""
    busy = np.maximum(serving.traffic.scale_up, serving.traffic.network)
    return np.asarray(np.maximum(serving.cycle, busy / Margins().link_load))


def _worth_of_a_copy(operators: Operators, workload: Workload) -> FloatArray:
    """The share of a token's prefill that it saves. The rank waits for a copy, as for a chunk."""
    layouts = operators.layouts
    tokens = layouts.step_tokens(workload.role)
    step = step_time(operators, Load(prompt_tokens=tokens, prompt_length=workload.input))
    computing = step.time / tokens / layouts.pp
    return np.asarray(np.maximum(1 - copy_time(layouts, workload) / computing, 0))
