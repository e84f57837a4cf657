"""Times between measured sizes."""

from collections.abc import Mapping

import numpy as np

from planner.physics.arrays import FloatArray, Number
from planner.spec.tables import Curve


def on_curve(curve: Curve, size: Number) -> FloatArray:
    """Linear between sizes, and flat beyond them."""
    sizes = sorted(curve)
    return np.asarray(np.interp(size, sizes, [curve[measured] for measured in sizes]))


def between_curves(
    curves: Mapping[int, Curve], key: Number, size: Number
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The time at `size`, linear between the two curves around `key`, and the smallest and the
    largest size that both of them cover."""
    keys = sorted(curves)
    seconds, least, most = np.zeros(()), np.zeros(()), np.full((), np.inf)
    for measured, alone in zip(keys, np.eye(len(keys)), strict=True):
        weight, curve = np.interp(key, keys, alone), curves[measured]
        if np.any(weight):
            seconds = seconds + weight * on_curve(curve, size)
            least = np.where(weight > 0, np.maximum(least, min(curve)), least)
            most = np.where(weight > 0, np.minimum(most, max(curve)), most)
    return seconds, least, most
