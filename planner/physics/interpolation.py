"""Times between measured sizes."""

from collections.abc import Mapping

import numpy as np

from planner.physics.arrays import FloatArray, Number
from planner.spec.tables import Curve


def on_curve(curve: Curve, size: Number) -> FloatArray:
    """Linear between sizes, flat below the smallest, and in proportion above the largest."""
    sizes = sorted(curve)
    seconds = np.interp(size, sizes, [curve[measured] for measured in sizes])
    return np.asarray(seconds * np.maximum(size / sizes[-1], 1))


def between_curves(
    curves: Mapping[int, Curve], key: Number, size: Number
) -> tuple[FloatArray, FloatArray]:
    """The time at `size`, linear between the two curves around `key`, and the largest size
    that both of them have."""
    keys = sorted(curves)
    seconds, largest = np.zeros(()), np.full((), np.inf)
    for measured, alone in zip(keys, np.eye(len(keys)), strict=True):
        weight = np.interp(key, keys, alone)
        if np.any(weight):
            seconds = seconds + weight * on_curve(curves[measured], size)
            largest = np.where(weight > 0, np.minimum(largest, max(curves[measured])), largest)
    return seconds, largest
