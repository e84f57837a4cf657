"""The operators of a step, and the interface of a source of their times."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from planner.physics.arrays import Number
from planner.physics.layouts import Layouts
from planner.physics.links import Transfer
from planner.physics.load import Load
from planner.physics.uncertainty import Uncertainty
from planner.spec.layers import Absent, Attention, FeedForward, LayerGroup

Seconds = dict[str, Number]
"""Compute operators by name: qkv, attention, output; shared, up, down; elementwise, host, head."""
Transfers = dict[str, Transfer]
"""Link operators by name: attention_reduce, feed_forward_reduce, dispatch, combine."""


@dataclass(frozen=True)
class Ends:
    """What a step does once, outside its layers."""

    compute: Seconds
    pipeline: Transfer


@dataclass(frozen=True)
class Scheduling:
    """How an engine takes in prompts."""

    window: Number = 1
    """The steps over which it gathers prompts, to run them together."""
    front_end: Number = 0
    per_token: Number = 0
    """Seconds outside the GPUs, for each request and for each token of its prompt."""
    kv_transfer: Number = 0
    """Seconds to pass a request from a prefill pool to a decode pool, besides its cache."""
    steps: Number = 0
    """Running steps that pass between a prompt's arrival and its first token."""
    imbalance: Number = 0
    """How unevenly prompts fall on the ranks and microbatches of a prefill pool."""
    wave_steps: Number = 0
    """Full steps of prompts ahead of a client that moves in a wave."""

    def outside(self, prompt_tokens: Number) -> Number:
        return self.front_end + self.per_token * prompt_tokens


class Operators(Protocol):
    """Operator times of each of some layouts. All but `ends` are for one layer."""

    layouts: Layouts
    has_graphs: bool
    """Whether the server captures CUDA graphs at all."""
    gaps: list[str]
    """Why times that were asked for are NaN."""
    remarks: list[str]
    """What a reader should know of the times that were given."""

    def attention(self, attention: Attention | Absent, load: Load) -> Seconds: ...

    def feed_forward(self, feed_forward: FeedForward, load: Load) -> Seconds: ...

    def transfers(self, feed_forward: FeedForward, load: Load) -> Transfers: ...

    def host(self, group: LayerGroup) -> Number: ...

    def ends(self, load: Load, of_eagle: bool = False) -> Ends: ...

    def eager_time(self) -> Number:
        """The least time of a step that holds a prompt."""

    def draft_overhead(self) -> Number:
        """The time of a draft's passes, over that of their operators."""

    def scheduling(self) -> Scheduling: ...

    def cache_transfer(self, sent: Number) -> Transfer: ...


def of_present_halves(group: LayerGroup, transfers: Transfers) -> Transfers:
    """A half that a layer lacks has no result to reduce."""
    halves = {"attention_reduce": group.attention, "feed_forward_reduce": group.feed_forward}
    return {name: t for name, t in transfers.items() if not isinstance(halves.get(name), Absent)}


class Timing(Protocol):
    """A source of operator times."""

    @property
    def is_measured(self) -> bool:
        """Measured times have gaps, and may fall as the batch grows."""

    @property
    def uncertainty(self) -> Uncertainty: ...

    def __call__(self, layouts: Layouts) -> Operators: ...

    def describe(self, gpus: Iterable[str]) -> list[str]:
        """Where the times of these GPUs come from, for a report."""
