"""The time of one kernel: a launch floor, plus a smooth maximum of HBM time and compute time."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, Number
from planner.physics.attention import AttentionShard
from planner.physics.cache import kv_value_bytes
from planner.physics.coefficients import Coefficients
from planner.physics.layouts import Layouts
from planner.physics.load import Load
from planner.physics.matrices import Matrix, bytes_per_parameter, dtype_of
from planner.spec.choices import ENGINES, Dtype
from planner.spec.gpu import Gpu
from planner.spec.model import Part
from planner.spec.units import GIGA, TERA


class Kernels:
    """Kernel times on each layout's GPU, from its data sheet and the shared coefficients."""

    def __init__(self, layouts: Layouts, coefficients: Coefficients) -> None:
        self._layouts, self._c = layouts, coefficients
        self._parts: dict[Part | None, tuple[FloatArray, FloatArray]] = {}

    def products(self, matrices: Sequence[Matrix], rows: Number) -> list[Number]:
        """`rows` tokens through each of the matrices."""
        return self._products(matrices, 1, rows, self._c["hbm_dense"])

    def expert_products(
        self, matrices: Sequence[Matrix], experts: Number, rows: Number
    ) -> list[Number]:
        """`rows` tokens in all through each matrix of `experts` experts."""
        return self._products(matrices, experts, rows, self._c["hbm_experts"])

    def attention(self, shard: AttentionShard, load: Load) -> FloatArray:
        """The cache is read once for all the positions of a sequence."""
        c = self._c
        attended = np.minimum(load.context, shard.attended_tokens)
        read = attended * shard.cache_values * kv_value_bytes(self._layouts)
        read = read + load.context * shard.index_bytes + 2 * shard.state_bytes
        flops = shard.decode_flops(load.context)
        decode = c["launch_floor"] + self._smooth_max(
            load.sequences * read / (self._hbm * c["hbm_cache"]),
            load.decode_tokens * flops / (self._bf16 * c["compute_decode_attention"]),
        )
        if not load.has_prompt:
            return np.asarray(decode)
        flops = shard.prefill_flops(load.prompt_length)
        prompt = load.prompt_tokens * flops / (self._bf16 * c["compute_prefill_attention"])
        return np.asarray(decode + prompt)

    def elementwise(self, tokens: Number) -> FloatArray:
        """Norms, residuals, rotations and activations of one layer."""
        traffic = tokens * self._c["elementwise_bytes"] * self._layouts.model.hidden
        return np.asarray(self._c["launch_floor"] + traffic / (self._hbm * self._c["hbm_dense"]))

    @cached_property
    def host_factor(self) -> FloatArray:
        """The engine's and the software stack's host time, over TensorRT-LLM's on CUDA."""
        factors = {"vllm": self._c["host_vllm"], "sglang": self._c["host_sglang"], "trtllm": 1.0}
        by_engine = np.array([factors.get(engine, min(factors.values())) for engine in ENGINES])
        return np.asarray(by_engine[self._layouts.engine] * self._stack("rocm_host"))

    def _products(
        self, matrices: Sequence[Matrix], copies: Number, rows: Number, hbm: float
    ) -> list[Number]:
        """Both times grow with a matrix's size, so one smooth maximum serves a whole part."""
        padded = rows + copies * self._c["padding_rows"]
        each = {}
        for part in {matrix.part for matrix in matrices}:
            read_seconds, row_seconds = self._per_parameter(part)
            each[part] = self._smooth_max(copies / hbm * read_seconds, padded * row_seconds)
        return [self._c["launch_floor"] + m.parameters * each[m.part] for m in matrices]

    def _smooth_max(self, memory: Number, compute: Number) -> FloatArray:
        p = self._c["smooth_max_power"]
        return np.asarray((memory**p + compute**p) ** (1 / p))

    def _per_parameter(self, part: Part | None) -> tuple[FloatArray, FloatArray]:
        """Seconds to read one parameter of `part` at peak, and to multiply one row by it."""
        if part not in self._parts:
            layouts, model = self._layouts, self._layouts.model
            size = layouts.per_weight_dtype(lambda w: bytes_per_parameter(model, part, w))
            flops = layouts.per_gpu_and_weights(
                lambda g, w: self._flops(g, dtype_of(model, part, w))
            )
            self._parts[part] = size / self._hbm, 2 / (flops * self._stack("rocm_compute"))
        return self._parts[part]

    def _flops(self, gpu: Gpu, weights: Dtype) -> float:
        dtype = gpu.math_dtype(weights)
        return float(getattr(gpu.tflops, dtype) * TERA * self._c[f"compute_{dtype}"])

    def _stack(self, coefficient: str) -> FloatArray:
        return np.where(self._on_rocm, self._c[coefficient], 1.0)

    @cached_property
    def _on_rocm(self) -> BoolArray:
        return self._layouts.per_gpu(lambda gpu: gpu.on_rocm)

    @cached_property
    def _hbm(self) -> FloatArray:
        peak: FloatArray = self._layouts.per_gpu(lambda gpu: gpu.hbm_gb_s * GIGA)
        return peak * self._stack("rocm_hbm")

    @cached_property
    def _bf16(self) -> FloatArray:
        peak: FloatArray = self._layouts.per_gpu(lambda gpu: gpu.tflops.bf16 * TERA)
        return peak * self._stack("rocm_compute")
