"""One step of a replica: every layer under its overlap scheme, the head, and the drafts."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from planner.physics.arrays import FloatArray, Number
from planner.physics.kernels import rounded_max
from planner.physics.links import Transfer
from planner.physics.load import Load
from planner.physics.operators import Operators, of_present_halves
from planner.physics.overlap import hidden_time, microbatches, schedules
from planner.spec.layers import LayerGroup

# The share of a report that each operator falls in.
_SHARES = {
    "attention": "attention",
    "qkv": "projections",
    "output": "projections",
    "shared": "dense",
    "up": "experts",
    "down": "experts",
    "host": "host",
    "elementwise": "other",
    "head": "other",
    "images": "images",
}


@dataclass
class Step:
    """Seconds by share, where `links` is the link time that nothing hides, and all traffic."""

    shares: dict[str, Number] = field(default_factory=lambda: defaultdict(float))
    traffic: Transfer = field(default_factory=Transfer)

    @property
    def time(self) -> FloatArray:
        return np.asarray(sum(self.shares.values()))


def step_time(operators: Operators, load: Load) -> Step:
    """From a step's start to its tokens. With pipeline stages, `load` is one microbatch's."""
    step = step_on_gpu(operators, load)
    if np.any(eager := load.has_prompt or not operators.has_graphs or load.eager):
        on_gpu = step.time
        step.shares["host"] += eager * (launched(on_gpu, operators.eager_time()) - on_gpu)
    return step


def launched(on_gpu: Number, eager: Number) -> Number:
    """The host launches a prompt's kernels while the GPU runs them, so the slower one decides."""
    return rounded_max(on_gpu, eager)


def step_on_gpu(operators: Operators, load: Load) -> Step:
    layouts, model = operators.layouts, operators.layouts.model
    # The pipeline moves at the pace of the stage with the most layers.
    uneven = np.ceil(model.layer_count / layouts.pp) * layouts.pp / model.layer_count
    step = Step()
    _add_pass(step, operators, load, [(g, g.count * uneven) for g in model.layers], passes=1)
    if layouts.draft_tokens.any() and (model.eagle or np.any(load.sequences)):
        step.shares["drafts"] = _time_of_drafts(step, operators, load)
    return step


def _time_of_drafts(step: Step, operators: Operators, load: Load) -> FloatArray:
    """Each draft token takes one more pass, through the draft's layers and the head."""
    layouts, drafts, eagle = operators.layouts, Step(), operators.layouts.model.eagle
    layers: list[tuple[LayerGroup, Number]] = [
        (layouts.model.draft_layer, eagle.layers.count if eagle else 1)
    ]
    if np.any(load.sequences):
        passes = layouts.draft_tokens * (load.sequences > 0)
        drafting = replace(load, positions=1, prompt_tokens=0, tower_flops=None)
        _add_pass(drafts, operators, drafting, layers, passes, bool(eagle))
    if eagle and load.has_prompt:
        # It fills a cache of its own. For the model's own layers, the fit has this in the rest.
        prompts = replace(load, sequences=0)
        _add_pass(drafts, operators, prompts, layers, layouts.draft_tokens > 0, of_eagle=True)
    step.traffic += drafts.traffic
    return np.asarray(drafts.time * operators.draft_overhead())


def _add_pass(
    step: Step,
    operators: Operators,
    load: Load,
    layers: list[tuple[LayerGroup, Number]],
    passes: Number,
    of_eagle: bool = False,
) -> None:
    layouts = operators.layouts
    parts = microbatches(layouts)
    part = load.split(parts)
    # Groups often differ in only their attention or only their feed-forward.
    attention = cache(partial(operators.attention, load=part))
    feed_forward = cache(partial(operators.feed_forward, load=part))
    transfers_of = cache(partial(operators.transfers, load=part))

    for group, count in layers:
        compute = attention(group.attention) | feed_forward(group.feed_forward)
        transfers = of_present_halves(group, transfers_of(group.feed_forward))
        seconds = compute | {name: transfer.time for name, transfer in transfers.items()}
        traffic = sum(transfers.values(), Transfer())
        exposed = traffic.time
        for schedule, follows in schedules(layouts, group, load):
            if follows.any():
                exposed = exposed - follows * hidden_time(schedule, seconds)
        runs = count * passes * parts
        for name, time in compute.items():
            step.shares[_SHARES[name]] += runs * time
        step.shares["links"] += runs * exposed
        step.shares["host"] += count * passes * operators.host(group)
        step.traffic += traffic * runs

    ends = operators.ends(load, of_eagle)
    for name, time in ends.compute.items():
        step.shares[_SHARES[name]] += passes * time
    step.shares["links"] += passes * ends.pipeline.time
    step.traffic += ends.pipeline * passes
