"""The default source of operator times: a GPU's data sheet and the shared coefficients."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from planner.physics.arrays import Number
from planner.physics.attention import attention_shard
from planner.physics.coefficients import Coefficients, default_coefficients, scaled, within_peak
from planner.physics.corrections import Corrections, default_corrections
from planner.physics.kernels import Kernels
from planner.physics.layouts import Layouts, has_no_table
from planner.physics.links import Links, Transfer
from planner.physics.load import Load
from planner.physics.matrices import ACTIVATION_BYTES, head_matrix, math_dtype, stored_bytes
from planner.physics.operators import Ends, Scheduling, Seconds, Transfers
from planner.physics.routing import busiest_rank
from planner.physics.uncertainty import Uncertainty, default_uncertainty
from planner.physics.weights import eagle_ends, feed_forward_on
from planner.spec.calibration import Calibration
from planner.spec.errors import listed
from planner.spec.layers import Absent, Attention, Experts, FeedForward, LayerGroup, Recurrent


@dataclass(frozen=True)
class Datasheet:
    """Implements `Timing` for any model on any GPU."""

    coefficients: Coefficients = field(default_factory=default_coefficients)
    calibration: Calibration | None = None
    has_graphs: bool = True
    corrections: Corrections = field(default_factory=default_corrections)
    may_pass_peak: bool = False
    """Whether an efficiency may exceed 1, as it may while a fit searches."""
    is_measured = False

    def __call__(self, layouts: Layouts) -> "DatasheetOperators":
        factors = self.corrections.on(layouts, self.calibration)
        coefficients = scaled(self.coefficients, factors)
        if not self.may_pass_peak:
            coefficients = within_peak(coefficients)
        return DatasheetOperators(layouts, coefficients, self.has_graphs)

    @property
    def uncertainty(self) -> Uncertainty:
        return replace(default_uncertainty(), calibration=self.calibration)

    def describe(self, gpus: Iterable[str]) -> list[str]:
        notes = ["Times come from data sheets, corrected by benchmarks. Ranges hold 80% of runs."]
        if calibration := self.calibration:
            notes.append(
                f"The calibration is of {calibration.model} on {calibration.gpu} with "
                f"{listed(calibration.engines, 'or')}. Anything else takes its slowdowns, and none "
                "of its speed-ups."
            )
            if not calibration.corrected:
                notes.append(
                    "The calibration was fitted to other coefficients, so it is no evidence for "
                    'these. Run "planner calibrate" again.'
                )
        return notes


class DatasheetOperators:
    """Implements `Operators`."""

    def __init__(
        self, layouts: Layouts, coefficients: Coefficients, has_graphs: bool = True
    ) -> None:
        self.layouts, self._c, self.has_graphs = layouts, coefficients, has_graphs
        self.gaps: list[str] = []
        self.remarks: list[str] = []
        self._kernels = Kernels(layouts, self._c)
        self._rates = self._kernels.rates
        self._links = Links(layouts, self._c, self._rates.stack("latency"))
        model = layouts.model
        kinds = {group.attention for group in (*model.layers, model.draft_layer)}
        self._shards = {a: attention_shard(a, model.hidden, layouts.tp) for a in kinds}

    def attention(self, attention: Attention | Absent, load: Load) -> Seconds:
        if isinstance(attention, Absent):
            return {}
        shard = self._shards[attention]
        products = self._kernels.products(shard.inputs + shard.outputs, load.tokens)
        attending = self._kernels.attention(shard, load)
        if shard.has_indexer:
            moved = load.tokens * self.layouts.model.hidden * self._c["traffic_indexer"]
            attending = attending + self._kernels.elementwise(moved)
        return {
            "qkv": sum(products[: len(shard.inputs)]),
            "attention": attending,
            "output": sum(products[len(shard.inputs) :]),
        }

    def feed_forward(self, feed_forward: FeedForward, load: Load) -> Seconds:
        c, model = self._c, self.layouts.model
        shard = feed_forward_on(self.layouts, feed_forward)
        unrouted = self._kernels.products(shard.unrouted + shard.router, load.tokens)
        seconds: Seconds = {"shared": sum(unrouted)}
        # Residuals are whole on each TP rank, while activations are sharded.
        whole = 1 - c["sharded_traffic"] * (1 - 1 / self.layouts.tp)
        traffic = self._rates.engine("traffic") * whole
        moved = load.tokens * model.hidden * model.residual_streams * traffic
        moved = moved + load.tokens * c["width_bytes"] * sum(down.k for down in shard.unrouted[1:])
        if isinstance(feed_forward, Experts):
            hidden = feed_forward.latent_width or model.hidden
            reads, rows = busiest_rank(self.layouts, feed_forward, shard.slots, load, c)
            seconds["up"], seconds["down"] = self._kernels.expert_products(
                shard.expert,
                reads,
                rows + reads * self._rates.of_part("experts").ragged_rows,
                rows * hidden * c["gather_bytes"],
            )
            # Each row's result is read once more, to be summed into its token.
            moved = moved + rows * (
                hidden * ACTIVATION_BYTES + c["width_bytes"] * shard.expert[1].k
            )
        seconds["elementwise"] = self._kernels.elementwise(moved)
        return seconds

    def transfers(self, feed_forward: FeedForward, load: Load) -> Transfers:
        layouts = self.layouts
        reduce = self._links.all_reduce(load.tokens, layouts.tp)
        if not isinstance(feed_forward, Experts):
            return {"attention_reduce": reduce, "feed_forward_reduce": reduce}
        direct = layouts.uses_all_to_all
        gather, scatter = (
            self._links.all_gather(load.mean_tokens * layouts.dp, size)
            * ((layouts.dp > 1) & ~direct)
            for size in (self._dispatch_bytes, ACTIVATION_BYTES)
        )
        out = self._links.all_to_all(load, feed_forward.top_k, self._dispatch_bytes)
        back = self._links.all_to_all(load, feed_forward.top_k, ACTIVATION_BYTES)
        stack = self._rates.stack("all_to_all")
        return {
            "attention_reduce": reduce,
            "feed_forward_reduce": reduce * (layouts.dp == 1),
            "dispatch": (out * direct + gather) * stack,
            "combine": (back * direct + scatter) * stack,
        }

    def host(self, group: LayerGroup) -> Number:
        costs = self._shards[group.attention].host_costs
        plain = self._rates.engine("host") + sum(self._c[cost] for cost in costs)
        if isinstance(group.feed_forward, Experts):
            plain = plain + self._routing
        return np.asarray(plain + self._quantising + self._rates.on_rocm * self._c["rocm_layer"])

    def ends(self, load: Load, of_eagle: bool = False) -> Ends:
        layouts = self.layouts
        prompts = load.prompt_tokens / (load.prompt_length - load.prompt_start)
        model = layouts.model
        head = eagle_ends(model, layouts.tp) if of_eagle else [head_matrix(model, layouts.tp)]
        host = self._c["host_step"] + self._rates.engine("sequence") * (load.sequences + prompts)
        compute: Seconds = {"head": sum(self._kernels.products(head, load.decode_tokens + prompts))}
        if load.tower_flops and not of_eagle:
            # Only the first stage has the tower, and the others wait for it.
            towers = load.prompt_tokens * layouts.pp * self._kernels.encoder(*load.tower_flops)
            compute["images"] = towers
        pipeline = self._links.pipeline_hop(load.tokens) * (layouts.pp - 1)
        return Ends(compute | {"host": host}, pipeline)

    def eager_time(self) -> Number:
        """A step with a prompt runs outside a CUDA graph, and the host launches each kernel."""
        model = self.layouts.model
        routed = sum(g.count for g in model.layers if isinstance(g.feed_forward, Experts))
        intricate = sum(
            count
            for attention, count in model.attentions.items()
            if self._shards[attention].has_indexer or isinstance(attention, Recurrent)
        )
        added = self._c["eager_experts"] * routed + self._c["eager_attention"] * intricate
        return (model.layer_count + added) * self._rates.engine("eager")

    def draft_overhead(self) -> Number:
        """An engine that was not fitted is taken to add nothing."""
        return np.where(has_no_table(self.layouts), 1, self._c["draft_passes"])

    def scheduling(self) -> Scheduling:
        c = self._c
        in_step = np.where(self.layouts.balances_prompts, c["window_dp_balanced"], c["window_dp"])
        return Scheduling(
            window=np.where(self.layouts.in_step > 1, in_step, c["window"]),
            front_end=c["front_end"],
            per_token=c["front_end_token"],
            kv_transfer=c["kv_transfer"],
            steps=c["first_token_steps"],
            imbalance=c["prompt_imbalance"],
            wave_steps=c["wave_steps"],
        )

    def cache_transfer(self, sent: Number) -> Transfer:
        return self._links.cache_transfer(sent)

    @cached_property
    def _routing(self) -> Number:
        model = self.layouts.model
        wide = self.layouts.per_weight_dtype(
            lambda weights: model.dtype_of("experts", weights) in ("bf16", "fp8", "int8")
        )
        return np.asarray(self._c["host_experts"] + wide * self._c["host_wide_experts"])

    @cached_property
    def _quantising(self) -> Number:
        blocks = self.layouts.has("weight_dtype", "fp8") & (
            self.layouts.model.weights.fp8_block > 1
        )
        return blocks * self._c["host_block_fp8"]

    @cached_property
    def _dispatch_bytes(self) -> Number:
        """Tokens travel in the dtype in which the experts multiply them."""
        model = self.layouts.model
        return self.layouts.per_gpu_and_weights(
            lambda gpu, weights: stored_bytes(
                gpu.math_dtype(math_dtype(model, "experts", weights))
            ),
            "dispatch bytes",
        )
