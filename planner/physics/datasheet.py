"""The default source of operator times: a GPU's data sheet and the shared coefficients."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from planner.physics.arrays import Number
from planner.physics.attention import attention_shard
from planner.physics.coefficients import Coefficients, default_coefficients
from planner.physics.kernels import Kernels
from planner.physics.layouts import Layouts
from planner.physics.links import Links, Transfer
from planner.physics.load import Load
from planner.physics.matrices import ACTIVATION_BYTES, stored_bytes, vocabulary_matrix
from planner.physics.operators import Ends, Seconds, Transfers
from planner.physics.routing import busiest_rank
from planner.physics.weights import feed_forward_on
from planner.spec.layers import Attention, Experts, FeedForward, LayerGroup


@dataclass(frozen=True)
class Datasheet:
    """Implements `Timing` for any model on any GPU."""

    coefficients: Coefficients = field(default_factory=default_coefficients)
    is_measured = False

    def __call__(self, layouts: Layouts) -> "DatasheetOperators":
        return DatasheetOperators(layouts, self.coefficients)

    def describe(self, gpus: Iterable[str]) -> list[str]:
        return ["Times come from data sheets and shared coefficients, not from a benchmark."]


class DatasheetOperators:
    """Implements `Operators`."""

    def __init__(self, layouts: Layouts, coefficients: Coefficients) -> None:
        self.layouts, self._c = layouts, coefficients
        self.gaps: list[str] = []
        self.remarks: list[str] = []
        self._kernels = Kernels(layouts, self._c)
        self._links = Links(layouts, self._c)
        model = layouts.model
        self._shards = {a: attention_shard(a, model.hidden, layouts.tp) for a in model.attentions}
        self.prompt_slowdown = self._c["prompt_step"]

    def attention(self, attention: Attention, load: Load) -> Seconds:
        shard = self._shards[attention]
        products = self._kernels.products(shard.inputs + shard.outputs, load.tokens)
        return {
            "qkv": sum(products[: len(shard.inputs)]),
            "attention": self._kernels.attention(shard, load),
            "output": sum(products[len(shard.inputs) :]),
            "elementwise": self._kernels.elementwise(load.tokens),
        }

    def feed_forward(self, feed_forward: FeedForward, load: Load) -> Seconds:
        shard = feed_forward_on(self.layouts, feed_forward)
        unrouted = self._kernels.products(shard.unrouted + shard.router, load.tokens)
        seconds: Seconds = {"shared": sum(unrouted)}
        if isinstance(feed_forward, Experts):
            reads, rows = busiest_rank(self.layouts, feed_forward, shard.slots, load, self._c)
            seconds["up"], seconds["down"] = self._kernels.expert_products(
                shard.expert, reads, rows
            )
        return seconds

    def transfers(self, feed_forward: FeedForward, load: Load) -> Transfers:
        layouts = self.layouts
        reduce = self._links.all_reduce(load.tokens, layouts.tp)
        if not isinstance(feed_forward, Experts):
            return {"attention_reduce": reduce, "feed_forward_reduce": reduce}
        direct = layouts.uses_all_to_all
        gather = self._links.all_gather(load.mean_tokens * layouts.dp)
        gather *= (layouts.dp > 1) & ~direct
        out = self._links.all_to_all(load, feed_forward.top_k, self._dispatch_bytes)
        back = self._links.all_to_all(load, feed_forward.top_k, ACTIVATION_BYTES)
        return {
            "attention_reduce": reduce,
            "feed_forward_reduce": reduce * (layouts.dp == 1),
            "dispatch": out * direct + gather,
            "combine": back * direct + gather,
        }

    def host(self, group: LayerGroup) -> Number:
        costs = ["host_layer", *self._shards[group.attention].host_costs]
        if isinstance(group.feed_forward, Experts):
            costs.append("host_experts")
        return sum(self._c[cost] for cost in costs) * self._kernels.host_factor

    def ends(self, load: Load) -> Ends:
        layouts = self.layouts
        prompts = load.prompt_tokens / load.prompt_length
        head = vocabulary_matrix(layouts.model, layouts.tp)
        host = self._c["host_step"] + self._c["host_sequence"] * (load.sequences + prompts)
        return Ends(
            compute={
                "head": sum(self._kernels.products([head], load.decode_tokens + prompts)),
                "host": host * self._kernels.host_factor,
            },
            pipeline=self._links.pipeline_hop(load.tokens) * (layouts.pp - 1),
        )

    def cache_transfer(self, sent: Number) -> Transfer:
        return self._links.cache_transfer(sent)

    @cached_property
    def _dispatch_bytes(self) -> Number:
        """Tokens travel in the dtype in which the experts multiply them."""
        model = self.layouts.model
        return self.layouts.per_gpu_and_weights(
            lambda gpu, weights: stored_bytes(gpu.math_dtype(model.dtype_of("experts", weights)))
        )
