"""Weight matrices, and the bytes that their dtype takes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from planner.physics.arrays import FloatArray, Number
from planner.physics.layouts import Layouts
from planner.spec.choices import Dtype
from planner.spec.layers import Dense
from planner.spec.model import Model, Part, PartOrHead

ACTIVATION_BYTES = 2.0

VALUE_BYTES: dict[Dtype, float] = {"bf16": 2.0, "fp8": 1.0, "fp4": 0.5, "int4": 0.5, "int8": 1.0}
# Bytes of one scale, and the weights that usually share it (NVFP4, and GPTQ or AWQ).
_SCALES: dict[Dtype, tuple[int, int]] = {"fp4": (1, 16), "int4": (2, 128)}


@dataclass(frozen=True)
class Matrix:
    """One GPU's shard: `groups` matrices that each take `k` inputs to `n` outputs."""

    part: PartOrHead | None
    """None for a matrix that no checkpoint quantises."""
    n: Number
    k: Number
    groups: Number = 1

    @cached_property
    def parameters(self) -> Number:
        return self.n * self.k * self.groups


def up_and_down(part: Part, hidden: Number, width: Number, gated: bool) -> tuple[Matrix, Matrix]:
    """A feed-forward. A gate shares one product with the up matrix."""
    return Matrix(part, (1 + gated) * width, hidden), Matrix(part, hidden, width)


def in_16_bits(matrices: tuple[Matrix, ...], where: bool = True) -> tuple[Matrix, ...]:
    return tuple(replace(matrix, part=None) for matrix in matrices) if where else matrices


def vocabulary_matrix(model: Model, tp: Number) -> Matrix:
    """The embedding table."""
    return Matrix(None, model.vocabulary / tp, model.hidden)


def layer_tables(model: Model, tp: Number) -> Matrix:
    """The per-layer embeddings, which engines keep as one table."""
    dense = ((group.count, group.feed_forward) for group in model.layers)
    width = sum(count * half.embedding_width for count, half in dense if isinstance(half, Dense))
    return Matrix(None, (model.layer_vocabulary or model.vocabulary) / tp, width)


def head_matrix(model: Model, tp: Number) -> Matrix:
    is_quantized = any(other.part == "head" for other in model.weights.others)
    table = vocabulary_matrix(model, tp)
    return replace(table, part="head") if is_quantized and not model.tied_embeddings else table


def dtype_of(model: Model, part: PartOrHead | None, weights: Dtype) -> Dtype:
    return model.dtype_of(part, weights) if part else "bf16"


def math_dtype(model: Model, part: PartOrHead | None, weights: Dtype) -> Dtype:
    """The dtype in which a GPU that has it multiplies them."""
    is_wide = part is None or model.precision_of(part, weights).weight_only
    return "bf16" if is_wide else dtype_of(model, part, weights)


def stored_bytes(dtype: Dtype, group: int | None = None) -> float:
    """Bytes of one value, with its share of the scale."""
    scale_bytes, usual_group = _SCALES.get(dtype, (0, 1))
    return VALUE_BYTES[dtype] + scale_bytes / (group or usual_group)


def group_size(model: Model, part: PartOrHead, weights: Dtype) -> int:
    """The weights that share one scale."""
    precision = model.precision_of(part, weights)
    return precision.group or _SCALES.get(precision.dtype, (0, 1))[1]


def bytes_per_parameter(model: Model, part: PartOrHead | None, weights: Dtype) -> float:
    if part is None:
        return VALUE_BYTES["bf16"]
    precision = model.precision_of(part, weights)
    if precision.dtype == "fp8" and precision.group:
        # MXFP8 has a byte of scale for each group.
        return 1 + 1 / precision.group
    return stored_bytes(precision.dtype, precision.group)


def matrix_bytes(layouts: Layouts, matrix: Matrix) -> FloatArray:
    each = layouts.per_weight_dtype(lambda w: bytes_per_parameter(layouts.model, matrix.part, w))
    return np.asarray(matrix.parameters * each)
