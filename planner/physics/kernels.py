"""The time of one kernel: a launch floor, plus a smooth maximum of HBM time and compute time."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from planner.physics.arrays import FloatArray, Number
from planner.physics.attention import AttentionShard
from planner.physics.cache import entry_bytes, kv_value_bytes
from planner.physics.coefficients import Coefficients
from planner.physics.layouts import Layouts
from planner.physics.load import Load
from planner.physics.matrices import VALUE_BYTES, Matrix, bytes_per_parameter, dtype_of, math_dtype
from planner.spec.choices import ENGINES, Dtype
from planner.spec.gpu import Gpu
from planner.spec.model import Model, PartOrHead
from planner.spec.units import GIGA, TERA

# What a GPU with no stated power limit is taken to have: that of most data-centre modules.
USUAL_WATTS = 700
_TINY = 1e-30


class PartRates(NamedTuple):
    """Seconds to read one parameter and to multiply one row by it, the rows of a tile, and those
    that are idle in an expert's last one."""

    read: FloatArray
    multiply: FloatArray
    tile_rows: FloatArray
    ragged_rows: FloatArray


class Rates:
    """Bytes and FLOPs a second, before the efficiency of any one kernel."""

    def __init__(self, layouts: Layouts, coefficients: Coefficients) -> None:
        self._layouts, self._c = layouts, coefficients
        self.on_rocm = layouts.per_gpu(lambda gpu: gpu.on_rocm)
        self._parts: dict[PartOrHead | None, PartRates] = {}
        self._runs = {e: layouts.runs(e) for e in ENGINES if f"host_{e}" in coefficients}

    def stack(self, kind: str) -> FloatArray:
        """The factor of the vendor's software on this kind of work; 1 on CUDA."""
        return np.where(self.on_rocm, self._c[f"rocm_{kind}"], 1.0)

    def engine(self, kind: str) -> FloatArray:
        """The engine's own coefficient of this kind. One that was not fitted has the least."""
        fitted = [self._c[f"{kind}_{engine}"] for engine in self._runs]
        chosen: Number = reduce(np.minimum, fitted)
        for runs, value in zip(self._runs.values(), fitted, strict=True):
            chosen = np.where(runs, value, chosen)
        return np.asarray(chosen)

    @cached_property
    def hbm(self) -> FloatArray:
        """Each byte also takes energy, which slows only a memory that is fast for its power."""
        peak = self._layouts.per_gpu(lambda gpu: gpu.hbm_gb_s * GIGA)
        return np.asarray(1 / rounded_max(1 / peak, self._c["byte_energy"] / self._watts))

    @cached_property
    def bf16(self) -> FloatArray:
        """Each FLOP also takes energy, so a GPU with many FLOPS to the watt must slow its clock."""
        peak = self._layouts.per_gpu(lambda gpu: gpu.tflops.bf16 * TERA)
        return np.asarray(1 / (1 / peak + self._c["flop_energy"] / self._watts))

    @property
    def _watts(self) -> FloatArray:
        return self._layouts.per_gpu(lambda gpu: gpu.tdp_w or USUAL_WATTS)

    @cached_property
    def attention(self) -> FloatArray:
        """With an 8-bit cache, part of attention is multiplied in FP8."""
        gain = self._layouts.per_gpu(lambda gpu: gpu.speedup("fp8", absent=1) - 1)
        gain = gain * ~self._layouts.has("kv_dtype", "bf16") * self._c["compute_fp8_attention"]
        return np.asarray(self.bf16 * (1 + gain))

    def of_part(self, part: PartOrHead | None) -> PartRates:
        if part not in self._parts:
            layouts, model, c = self._layouts, self._layouts.model, self._c

            def figures(gpu: Gpu, weights: Dtype) -> tuple[float, float, float]:
                stored, multiplied = (
                    dtype_of(model, part, weights),
                    math_dtype(model, part, weights),
                )
                speedup = gpu.speedup(stored, absent=0) if multiplied == stored else 0
                return _bytes_moved(model, part, weights), VALUE_BYTES[stored], speedup

            size, stored, speedup = layouts.per_gpu_and_weights(figures, ("rates", part)).T
            native = speedup > 0
            efficiency = np.where(stored == 1, c["compute_fp8"], c["compute_fp4"])
            efficiency = np.where(native, efficiency * speedup, c["compute_unpacking"])
            efficiency = np.where(stored == 2, c["compute_bf16"], efficiency)
            tile = np.where(native, c["tile_rows"], c["tile_rows_unpacking"])
            unpacked = ~native & (stored < 2)
            self._parts[part] = PartRates(
                read=size / self.hbm,
                multiply=2 / (self.bf16 * efficiency * self.stack("compute")),
                tile_rows=np.where(stored == 2, c["tile_rows_bf16"], tile),
                ragged_rows=np.where(unpacked, c["ragged_rows_unpacking"], c["ragged_rows"]),
            )
        return self._parts[part]


def _bytes_moved(model: Model, part: PartOrHead | None, weights: Dtype) -> float:
    """bitsandbytes unpacks a matrix to 16 bits in memory before each product, and reads it back."""
    size = bytes_per_parameter(model, part, weights)
    unpacks = model.weights.method == "bitsandbytes" and weights == model.weights.dtype and size < 2
    return size + 2 * VALUE_BYTES["bf16"] * unpacks


def smooth_max(a: Number, b: Number, power: Number) -> FloatArray:
    """(a^p + b^p)^(1/p), in a form that takes half the time of three calls of pow."""
    a = a + _TINY
    return np.asarray(a * np.exp(np.log(1 + np.exp(power * np.log((b + _TINY) / a))) / power))


def rounded_max(a: Number, b: Number) -> Number:
    """`smooth_max` to the fourth power: square roots are quick, and floats stay floats."""
    a, b = a * a, b * b
    root: Number = ((a * a + b * b) ** 0.5) ** 0.5
    return root


def _prefill_flops(shard: AttentionShard, start: Number, end: Number) -> Number:
    """Mean FLOPs of a prompt's tokens from `start` on, which attend to those before them too."""
    if not np.any(start):
        return shard.prefill_flops(end)
    before = start * shard.prefill_flops(np.maximum(start, 1))
    return (end * shard.prefill_flops(end) - before) / (end - start)


class Kernels:
    """Kernel times on each layout's GPU."""

    def __init__(self, layouts: Layouts, coefficients: Coefficients) -> None:
        self._layouts, self._c = layouts, coefficients
        self.rates = Rates(layouts, coefficients)

    def products(self, matrices: Sequence[Matrix], rows: Number) -> list[Number]:
        """`rows` tokens through each of the matrices."""
        return self._products(matrices, 1, rows, self._c["hbm_dense"], 0)

    def expert_products(
        self, matrices: Sequence[Matrix], experts: Number, rows: Number, gathered: Number = 0
    ) -> list[Number]:
        """`rows` tokens in all through each matrix of `experts` experts, while each product
        moves `gathered` bytes of them."""
        return self._products(matrices, experts, rows, self._c["hbm_experts"], gathered)

    def attention(self, shard: AttentionShard, load: Load) -> FloatArray:
        c, rates = self._c, self.rates
        value_bytes = kv_value_bytes(self._layouts)
        # The cache is read once for all the positions of a sequence.
        read = shard.attended(load.context) * entry_bytes(self._layouts, shard)
        read = read + load.context * shard.indexed_bytes(value_bytes)
        read = read + (1 + load.positions) * shard.state_bytes
        # The queries that share a KV head are the rows of a tile, which is computed whole.
        padding = np.maximum(shard.tile_heads / (shard.heads * load.positions), 1)
        flops = load.decode_tokens * shard.decode_flops(load.context) * padding
        decode = c["attention_floor"] + smooth_max(
            load.sequences * read / (rates.hbm * c["hbm_cache"] * rates.stack("cache")),
            flops / (rates.attention * c["compute_decode_attention"]),
            c["smooth_max_power"],
        )
        if not load.has_prompt:
            return np.asarray(decode)
        start, end = load.prompt_start * load.prompt_reach, load.prompt_length * load.prompt_reach
        flops = load.prompt_tokens * _prefill_flops(shard, start, end)
        rate = rates.attention * c["compute_prefill_attention"] * rates.stack("compute")
        return np.asarray(decode + flops / rate)

    def encoder(self, products: Number, attention: Number) -> FloatArray:
        """A tower's FLOPs, in 16 bits and sharded by TP."""
        c, rate = self._c, self.rates.bf16 * self.rates.stack("compute") * self._layouts.tp
        flops = products / c["compute_bf16"] + attention / c["compute_prefill_attention"]
        return np.asarray(flops / rate)

    def elementwise(self, size: Number) -> FloatArray:
        """Small kernels that do no more than move `size` bytes."""
        return np.asarray(size / (self.rates.hbm * self._c["hbm_dense"]))

    def _products(
        self, matrices: Sequence[Matrix], copies: Number, rows: Number, hbm: Number, moved: Number
    ) -> list[Number]:
        """Each copy computes at least a tile of rows, and a tile takes time to fill and drain."""
        c = self._c
        padded: dict[tuple[PartOrHead | None, bool], Number] = {}
        moving = moved / self.rates.hbm
        seconds: list[Number] = []
        for matrix in matrices:
            rates, batched = self.rates.of_part(matrix.part), bool(np.any(matrix.groups != 1))
            if (matrix.part, batched) not in padded:
                # Small batched products run on kernels with narrow tiles.
                tile = c["tile_rows_narrow"] if batched else rates.tile_rows
                padded[matrix.part, batched] = rounded_max(rows, copies * tile) * rates.multiply
            compute = padded[matrix.part, batched] * (1 + c["tile_depth"] / matrix.k)
            memory = (copies * matrix.parameters * rates.read + moving) / hbm
            busy = smooth_max(memory, matrix.parameters * compute, c["smooth_max_power"])
            seconds.append(c["launch_floor"] + busy)
        return seconds
