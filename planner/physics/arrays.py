"""Names for the arrays that the equations take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
Number = float | NDArray[Any]
"""One value for all layouts, or one for each."""


def one(value: Number) -> float:
    """The figure of a single layout."""
    return float(np.asarray(value).item())
