"""A replica at full load: each of its `batch` slots a rank serves one request after another."""

from dataclasses import dataclass, replace

import numpy as np

from planner.physics.arrays import FloatArray, Number
from planner.physics.cache import sequence_bytes
from planner.physics.layouts import Layouts, decodes_eagerly
from planner.physics.links import Transfer
from planner.physics.load import Load
from planner.physics.operators import Operators
from planner.physics.reuse import follows_prefixes
from planner.physics.step import Step, step_time
from planner.spec.choices import Role
from planner.spec.workload import Images, Workload

_EPSILON = 1e-15
_FEW_STEPS = 8


@dataclass(frozen=True)
class Requests:
    """Lengths in tokens, and how the requests behave."""

    role: Role
    input: Number
    output: Number
    context: Number
    accepted: Number = 1
    """The tokens that a step yields for each sequence."""
    balanced: bool = False
    prefix_hit: Number = 0.0
    transfers_kv: bool = False
    """Whether a pool of one phase has a partner, so that moving the cache delays the reply."""
    images: Images | None = None
    input_sd: Number = 0
    fresh_spread: Number = 0
    """The standard deviation of a prompt's uncached tokens, over their mean."""

    @classmethod
    def of(cls, workload: Workload) -> "Requests":
        lengths = workload.input, workload.output, workload.context
        requests = cls(
            workload.role, *lengths, prefix_hit=workload.prefix_hit, images=workload.images
        )
        return requests.with_spread(workload.input_sd)

    @classmethod
    def on(cls, layouts: Layouts, workload: Workload) -> "Requests":
        """With the hits that each layout's router can deliver."""
        requests = cls.of(workload)
        if not workload.needs_routing:
            return requests
        hit = workload.prefix_hit * follows_prefixes(layouts, workload)
        return replace(requests, prefix_hit=hit)

    def with_spread(self, input_sd: Number) -> "Requests":
        return replace(self, input_sd=input_sd, fresh_spread=input_sd / self.input)

    @property
    def fresh(self) -> Number:
        """The tokens of a prompt that must be computed."""
        if not np.any(self.prefix_hit):
            return self.input
        return np.maximum(self.input * (1 - self.prefix_hit), 1)

    def with_prompts(self, load: Load, tokens: Number) -> Load:
        start = self.input - self.fresh
        if images := self.images:
            each = images.product_flops / self.fresh, images.attention_flops / self.fresh
            load = replace(load, tower_flops=each)
        load = replace(load, prompt_reach=1 + (self.input_sd / self.input) ** 2)
        return replace(load, prompt_tokens=tokens, prompt_length=self.input, prompt_start=start)

    @property
    def billed_tokens(self) -> Number:
        """The tokens of a request that its pool's throughput counts."""
        return self.input if self.role == "prefill" else self.output


@dataclass(frozen=True)
class Serving:
    """Seconds of one request. A time that the role does not have is 0."""

    tpot: Number
    ttft: Number
    prefill: Number
    """The part of `ttft` in which the prompt is being computed."""
    cycle: Number
    """How long the request holds its slot."""
    traffic: Transfer
    """What one GPU's links carry during a cycle."""
    shares: dict[str, Number]
    """The parts of `tpot`; of `ttft` for a prefill pool."""


def serve(operators: Operators, requests: Requests, batch: Number) -> Serving:
    serving = {"both": _both, "decode": _decode, "prefill": _prefill}[requests.role]
    return serving(operators, requests, batch)


def tokens_per_gpu(layouts: Layouts, requests: Requests, batch: Number, cycle: Number) -> Number:
    """Each slot serves one request a cycle."""
    return layouts.dp * batch * requests.billed_tokens / (cycle * layouts.size)


def plain_load(layouts: Layouts, requests: Requests, batch: Number) -> Load:
    """One pipeline microbatch of a step that only decodes, or in a prefill pool only prefills."""
    sequences = np.maximum(batch / layouts.pp, 1)
    if requests.role == "prefill":
        return requests.with_prompts(Load(balanced=requests.balanced), sequences * requests.fresh)
    return Load(
        sequences=sequences,
        # Ranks that are in step wait for the one whose sequences are longest.
        context=requests.context + _excess(requests.input_sd, sequences, layouts.in_step),
        positions=layouts.draft_tokens + 1,
        balanced=requests.balanced,
        eager=decodes_eagerly(layouts, requests.role),
    )


def _decode(operators: Operators, requests: Requests, batch: Number) -> Serving:
    step = step_time(operators, plain_load(operators.layouts, requests, batch))
    steps = requests.output / requests.accepted
    return Serving(
        tpot=step.time / requests.accepted,
        ttft=kv_transfer_time(operators, requests.input) if requests.transfers_kv else 0,
        prefill=0,
        cycle=steps * step.time,
        traffic=_per_gpu(operators, step.traffic * steps, batch)
        + _kv_transfer(operators, requests, batch),
        shares={name: time / requests.accepted for name, time in step.shares.items()},
    )


def _prefill(operators: Operators, requests: Requests, batch: Number) -> Serving:
    """DP ranks that share experts wait for the one with the most prompts."""
    layouts, scheduling = operators.layouts, operators.scheduling()
    load = plain_load(layouts, requests, batch)
    fullest = _fullest(operators, requests, batch, layouts.in_step)
    step = step_time(
        operators,
        replace(load, prompt_tokens=load.prompt_tokens * fullest, prompt_share=1 / fullest),
    )
    traffic = _per_gpu(operators, step.traffic, batch) + _kv_transfer(operators, requests, batch)
    pace, front_end = pipeline_pace(operators, requests, batch), scheduling.outside(requests.input)
    shares = {name: time * pace for name, time in step.shares.items()}
    shares["host"] = shares["host"] + front_end
    if requests.transfers_kv:
        shares["handover"] = scheduling.kv_transfer + kv_transfer_time(operators, requests.input)
    time = step.time * pace
    return Serving(0, front_end + time + shares.get("handover", 0), time, time, traffic, shares)


def pipeline_pace(operators: Operators, requests: Requests, batch: Number) -> Number:
    """A prefill pool's time for a prompt, over one microbatch's through all stages.

    Chunks of one prompt follow each other through stages that other prompts leave free. A full
    pipeline moves at the pace of its fullest microbatch, and the rest is bubbles.
    """
    pp = operators.layouts.pp
    if np.all(pp == 1):
        return 1
    chunks = _chunks(operators.layouts, requests, "prefill")
    # Bubbles are those of full steps whatever the batch, so that no time falls as it grows.
    filling = pp * operators.layouts.step_tokens("prefill") / requests.fresh
    full = np.minimum(batch / pp, 1) * _fullest(operators, requests, filling, np.minimum(batch, pp))
    return np.maximum(passes(chunks, pp) / chunks, full)


def passes(chunks: Number, pp: Number) -> Number:
    """The first chunk passes all stages, and each of the others comes out one stage later."""
    return 1 + (chunks - 1) / pp


def _fullest(operators: Operators, requests: Requests, batch: Number, lanes: Number) -> Number:
    """The fullest lane's prompt tokens over the mean. Lanes differ in how many prompts they have,
    and in how long those are."""
    if requests.balanced:
        return 1
    layouts = operators.layouts
    pieces = np.maximum(batch / layouts.pp, 1) * _chunks(layouts, requests, "prefill")
    spread = np.hypot(operators.scheduling().imbalance, requests.fresh_spread)
    return 1 + _excess(spread, pieces, lanes)


def _excess(sd: Number, count: Number, lanes: Number) -> FloatArray:
    """How far the largest of the lanes' means lies above the mean, where each is of `count` draws:
    about √(ln lanes) of its standard deviations."""
    return np.asarray(sd * np.sqrt(np.log(lanes) / count))


def _chunks(layouts: Layouts, requests: Requests, role: Role) -> FloatArray:
    return np.asarray(np.ceil(requests.fresh / layouts.step_tokens(role)))


def kv_transfer_time(operators: Operators, tokens: Number) -> Number:
    """How long one end takes to send or receive the cache of a prompt."""
    return operators.cache_transfer(sequence_bytes(operators.layouts, tokens)).time


def receiving_delay(sending: Number, receiving: Number) -> Number:
    """A cache is received while it is sent, so the slower end decides."""
    return np.maximum(receiving - sending, 0)


def saturating_batch(layouts: Layouts, requests: Requests) -> FloatArray:
    """The batch of a shared pool whose prompts fill every step's token budget."""
    steps, rounds = _steps_and_rounds(layouts, requests)
    budget = layouts.step_tokens("both") * layouts.pp
    return np.asarray(budget * (steps + rounds) / requests.fresh + 1 / layouts.in_step)


def _steps_and_rounds(layouts: Layouts, requests: Requests) -> tuple[FloatArray, FloatArray]:
    """The steps in which a request decodes, and those that its prompt takes, at a chunk for each
    pipeline microbatch."""
    steps = np.maximum(requests.output - 1, 1) / requests.accepted
    return np.asarray(steps), np.ceil(_chunks(layouts, requests, "both") / layouts.pp)


def _both(operators: Operators, requests: Requests, batch: Number) -> Serving:
    """Requests beyond those that saturate the token budget only wait for their first token."""
    running = np.minimum(batch, saturating_batch(operators.layouts, requests))
    serving, turns = _sharing(operators, requests, running), batch / running
    return replace(
        serving,
        ttft=serving.ttft + (turns - 1) * serving.cycle,
        cycle=turns * serving.cycle,
        traffic=serving.traffic * turns,
    )


def _sharing(operators: Operators, requests: Requests, batch: Number) -> Serving:
    """Some steps also hold a chunk of a prompt, and every running sequence waits for those.

    Experts keep DP ranks in step and pipeline microbatches follow each other, so a prompt in
    any of these lanes stalls them all.
    """
    layouts, scheduling = operators.layouts, operators.scheduling()
    ranks = layouts.in_step
    steps, rounds = _steps_and_rounds(layouts, requests)
    chunks = _chunks(layouts, requests, "both")
    # In the steps of one request, each of the others sends one prompt. These are chunks a step.
    arrivals = np.maximum((batch - 1 / ranks) / layouts.pp * chunks / (steps + rounds), _EPSILON)
    chunk, window = requests.fresh / chunks, scheduling.window
    gathered = arrivals * window / -np.expm1(-arrivals * window)
    together = np.minimum(gathered, layouts.step_tokens("both") / chunk)
    occupied = arrivals / together
    # The chunks of one prompt fill neighbouring microbatches, which then stall as one.
    stalled = _share_of_steps(ranks * layouts.pp * rounds / chunks, occupied, window, rounds)

    decode_load = plain_load(layouts, requests, batch)
    apart = layouts.prefills_apart
    share = occupied / _share_of_steps(ranks, occupied, window, rounds)
    # Ranks that take prompts in the same step wait for the longest, in this step or in later ones.
    longest = 1 + _excess(requests.fresh_spread, together, np.maximum(ranks * share, 1))
    mixed_load = replace(
        requests.with_prompts(decode_load, chunk * together * longest),
        sequences=decode_load.sequences * ~apart,
        prompt_share=share / longest,
    )
    plain, mixed = step_time(operators, decode_load), step_time(operators, mixed_load)

    stall = stalled * (mixed.time - plain.time * ~apart)
    mean_step = plain.time + stall
    prefill = passes(chunks, layouts.pp) * mixed.time
    # Half a window passes before a prompt's turn, unless nothing else is running.
    gathering = (1 - 1 / (batch * ranks)) * window / 2
    ttft = (
        scheduling.outside(requests.input) + (gathering + scheduling.steps) * plain.time + prefill
    )
    # A reply of a few steps is stalled in a whole number of them, and most replies set the speed.
    typical = np.where(steps < _FEW_STEPS, np.round(stalled * steps) / steps, 0)
    felt = np.maximum(np.minimum(typical, 1), stalled) * (mixed.time - plain.time * ~apart)
    mean_traffic = plain.traffic * (1 - stalled * ~apart) + mixed.traffic * stalled
    return Serving(
        tpot=(plain.time + felt) / requests.accepted,
        ttft=ttft,
        prefill=prefill,
        cycle=ttft + steps * mean_step,
        traffic=_per_gpu(operators, mean_traffic * steps + mixed.traffic * chunks, batch),
        shares=_per_token(plain, felt, requests.accepted),
    )


def _share_of_steps(lanes: Number, occupied: Number, window: Number, chunks: Number) -> FloatArray:
    """The share of steps in which any lane has a chunk. Within a window, lanes go together.

    Prompts of several chunks align less well, as replays show: one that joins at another's last
    chunk draws the stall out, and the busiest lane has a prompt more than the others.
    """
    turns = np.maximum(window / (2 * chunks - 1), 1)
    aligned = _any_of(lanes, np.minimum(occupied * turns, 1 - _EPSILON)) / turns
    if np.all(chunks == 1):
        return np.maximum(aligned, occupied)
    unaligned = _any_of(lanes, np.minimum(occupied, 1 - _EPSILON))
    busiest = np.minimum(occupied + (chunks - 1) / window, unaligned)
    return np.maximum(aligned, np.maximum(busiest, occupied))


def _any_of(lanes: Number, chance: Number) -> FloatArray:
    """1 − (1 − chance)^lanes, in a form that stays accurate for a tiny chance."""
    return np.asarray(-np.expm1(lanes * np.log1p(-chance)))


def _per_token(step: Step, stall: Number, accepted: Number) -> dict[str, Number]:
    return {name: time / accepted for name, time in {**step.shares, "prompts": stall}.items()}


def _per_gpu(operators: Operators, traffic: Transfer, batch: Number) -> Transfer:
    """A stage carries its share of the traffic of each microbatch in flight."""
    return traffic * np.minimum(batch / operators.layouts.pp, 1)


def _kv_transfer(operators: Operators, requests: Requests, batch: Number) -> Transfer:
    """In a pool of one phase, the cache of each prompt comes or goes once."""
    return operators.cache_transfer(batch * sequence_bytes(operators.layouts, requests.input))
