"""Kernel timings as terms of the fit. They stop errors in two coefficients from cancelling."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from planner.features.accuracy.predict import Trials
from planner.features.accuracy.terms import Term
from planner.physics.arrays import FloatArray
from planner.physics.attention import attention_shard
from planner.physics.cache import entry_bytes
from planner.physics.kernels import Kernels
from planner.physics.layouts import Layouts
from planner.physics.links import Links
from planner.physics.load import Load
from planner.physics.matrices import Matrix
from planner.physics.tables import KernelTables
from planner.spec import catalogue
from planner.spec.base import Spec
from planner.spec.deployment import Deployment
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.runs import Measure
from planner.spec.units import GIGA, MICROSECOND, TERA

KERNEL_WEIGHT = 1.0
LINK_WEIGHT = 5.0
# Each is the median of a hundred kernels or so.
SHARE_WEIGHT = 4.0

# DeepEP's low-latency kernels on H800, from its README: µs of dispatch and of combine by EP, for
# 128 tokens of 7,168 values sent to 8 experts, in 8 bits out and 16 back.
DEEPEP = {
    8: (77, 114),
    16: (118, 195),
    32: (155, 273),
    64: (173, 314),
    128: (192, 369),
    256: (194, 360),
}
_DEEPEP_TOKENS, _DEEPEP_TOP_K = 128, 8

_Rows = list[tuple[float, ...]]

# The middle of the sizes that the shares of peak were taken over.
_SIDE, _CACHE_BYTES = 8192, 2 * GIGA
_DTYPES = {"bfloat16": "bf16", "fp8": "fp8", "fp8_block": "fp8", "nvfp4": "fp4"}

_Figure = Callable[[Layouts, Trials, FloatArray], FloatArray]


class KernelShare(Spec):
    """A row of `kernel_shares.csv`."""

    system: str
    what: str
    median: Measure


def share_terms(model: Model, shares: Sequence[KernelShare]) -> Iterator[Term]:
    """`model` is any with dense layers and grouped-query attention."""
    kinds: list[tuple[str, Callable[[str], dict[str, Any]], _Figure]] = [
        (r"GEMM (\w+)", lambda dtype: {"weight_dtype": _DTYPES[dtype]}, _share_of_flops),
        (r"GQA decode, (\w+)", lambda dtype: {"kv_dtype": _DTYPES[dtype]}, _share_of_hbm),
        (r"all-reduce of (\d+)", lambda gpus: {"tp": int(gpus)}, _all_reduce_microseconds),
    ]
    for pattern, settings, figure in kinds:
        found = [(row, match[1]) for row in shares if (match := re.match(pattern, row.what))]
        gpus = [catalogue.find_gpu(row.system.removesuffix("_sxm")) for row, _ in found]
        deployments = [
            Deployment(**{"gpu": gpu.name, "weight_dtype": "bf16"} | settings(word))
            for gpu, (_, word) in zip(gpus, found, strict=True)
        ]
        if found:
            layouts = Layouts.of(model, list({gpu.name: gpu for gpu in gpus}.values()), deployments)
            medians = np.array([[row.median] for row, _ in found])
            yield _term(layouts, medians, SHARE_WEIGHT, figure)


def _share_of_flops(layouts: Layouts, c: Trials, _: FloatArray) -> FloatArray:
    (time,) = Kernels(layouts, c).products([Matrix("dense", _SIDE, _SIDE)], _SIDE)
    peak = layouts.per_gpu_and_weights(lambda gpu, w: gpu.tflops.bf16 * gpu.speedup(w, absent=1))
    return np.asarray(2 * _SIDE**3 / time / (peak * TERA))


def _share_of_hbm(layouts: Layouts, c: Trials, _: FloatArray) -> FloatArray:
    shard = attention_shard(next(iter(layouts.model.attentions)), layouts.model.hidden, 1)
    load = Load(sequences=_CACHE_BYTES / (_SIDE * entry_bytes(layouts, shard)), context=_SIDE)
    peak = layouts.per_gpu(lambda gpu: gpu.hbm_gb_s * GIGA)
    return np.asarray(_CACHE_BYTES / Kernels(layouts, c).attention(shard, load) / peak)


def _all_reduce_microseconds(layouts: Layouts, c: Trials, _: FloatArray) -> FloatArray:
    return np.asarray(Links(layouts, c).all_reduce(1, layouts.tp).time / MICROSECOND)


def kernel_terms(model: Model, gpu: Gpu, tables: KernelTables) -> list[Term]:
    """`model` is the one whose operators were timed, in its published precision."""

    def products(layouts: Layouts, c: Trials, x: FloatArray) -> FloatArray:
        (time,) = Kernels(layouts, c).products([Matrix("attention", x[0], x[1], x[2])], x[3])
        return np.asarray(time)

    def experts(layouts: Layouts, c: Trials, x: FloatArray) -> FloatArray:
        (time,) = Kernels(layouts, c).expert_products(
            [Matrix("experts", x[0], x[1])], x[2], x[2] * x[3]
        )
        return np.asarray(time)

    def attention(layouts: Layouts, c: Trials, x: FloatArray) -> FloatArray:
        layer = list(model.attentions)[-1]
        shard = attention_shard(layer, model.hidden, layer.heads / x[0])
        return Kernels(layouts, c).attention(
            shard, Load(sequences=x[3], context=x[2], positions=x[1])
        )

    sized: _Rows = [
        (*shape, m, t) for shape, curve in tables.products.items() for m, t in curve.items()
    ]
    grouped: _Rows = [
        (shape.n, shape.k, held, m, t)
        for shape, curves in tables.experts.items()
        for held, curve in curves.items()
        for m, t in curve.items()
    ]
    attended: _Rows = [
        (shape.heads, shape.positions, context, b, t)
        for shape, curves in tables.attention.items()
        for context, curve in curves.items()
        for b, t in curve.items()
    ]
    single, batched = ([row for row in sized if (row[2] > 1) == many] for many in (False, True))
    timed = [(single, products), (batched, products), (grouped, experts), (attended, attention)]
    return [
        _operator_term(model, gpu, np.array(rows), [1] * len(rows), KERNEL_WEIGHT, time)
        for rows, time in timed
        if rows
    ]


def deepep_term(model: Model, gpu: Gpu) -> Term:
    rows = [
        (ep, size, us * MICROSECOND)
        for ep, both in DEEPEP.items()
        for size, us in enumerate(both, 1)
    ]

    def time(layouts: Layouts, c: Trials, x: FloatArray) -> FloatArray:
        return np.asarray(
            Links(layouts, c).all_to_all(Load(_DEEPEP_TOKENS), _DEEPEP_TOP_K, x[1]).time
        )

    return _operator_term(model, gpu, np.array(rows), [ep for ep, *_ in rows], LINK_WEIGHT, time)


def _operator_term(
    model: Model,
    gpu: Gpu,
    rows: FloatArray,
    ep: Sequence[int],
    weight: float,
    time: _Figure,
) -> Term:
    """`rows` hold each measurement's sizes, and last its seconds."""
    dtype = model.weights.dtype
    layouts = Layouts.of(
        model, [gpu], [Deployment(gpu=gpu.name, dp=n, ep=n, weight_dtype=dtype) for n in ep]
    )
    return _term(layouts, rows, weight, time)


def _term(layouts: Layouts, rows: FloatArray, weight: float, figure: _Figure) -> Term:
    """`rows` hold what `figure` needs of each measurement, and last what was measured."""

    def errors(trials: Trials) -> FloatArray:
        sets = len(next(iter(trials.values())))
        tiled = np.tile(np.arange(len(rows)), sets)
        c = {name: np.repeat(values, len(rows)) for name, values in trials.items()}
        predicted = figure(layouts.take(tiled), c, rows[tiled].T)
        return np.log(predicted.reshape(sets, -1) / rows[:, -1])

    return Term(errors, np.full(len(rows), weight))
