"""A row's whole input and output, from the parts into which its log divides them."""

from collections.abc import Callable, Mapping
from itertools import product

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray
from planner.readers.traces.checks import STRAY_SHARE
from planner.readers.traces.columns import PARTS
from planner.spec.errors import InputError


class Lengths:
    def __init__(self, titles: Mapping[str, str], place: str) -> None:
        self._titles, self._place = titles, place
        self._output = 0.0
        self._unexplained = {"total": 0.0, "reasoning_within": 0.0}
        """The tokens by which each of these fields contradicts the lengths."""

    def complete(
        self, counts: dict[str, FloatArray], count: Callable[[str], FloatArray], used: BoolArray
    ) -> None:
        """Add the parts that `counts` leave out. `count` reads a field of the same rows."""
        if not self._titles.keys() & PARTS:
            return
        part = {field: np.nan_to_num(count(field)) for field in PARTS}
        write = np.maximum(part["cache_write"], part["write_5m"] + part["write_1h"])
        beside_input = part["cache_read"] + write + part["other_input"]
        beside_output = part["reasoning"] + part["other_output"]
        input, output = _sum(counts["input"], beside_input), _sum(counts["output"], beside_output)
        cached = np.nan_to_num(counts.get("cached", 0))
        # Clients often break their format's rule, and then the row's total shows which they kept.
        gap = np.where(part["total"] > 0, np.nan_to_num(part["total"] - input - output), 0)
        none = np.zeros_like(gap)
        for more_input, more_output in product(
            (none, -beside_input, -write, cached + part["write_within"]),
            (none, -beside_output, part["reasoning_within"]),
        ):
            if not gap.any():
                break
            fits = (gap != 0) & (gap == more_input + more_output)
            input, output = input + fits * more_input, output + fits * more_output
            gap[fits] = 0
        counts["input"], counts["output"] = input, output
        if "cache_read" in self._titles:
            counts["cached"] = np.fmax(cached, part["cache_read"])
        self._output += np.nansum(output[used])
        self._unexplained["total"] += abs(gap[used]).sum()
        excess = (part["reasoning_within"] - output).clip(min=0)
        self._unexplained["reasoning_within"] += np.nansum(excess[used])

    def check(self) -> None:
        for field, tokens in self._unexplained.items():
            if tokens > STRAY_SHARE * self._output:
                title, output = self._titles[field], self._titles["output"]
                fault = "is not input plus output" if field == "total" else f'exceeds "{output}"'
                cause = (
                    f'"{title}" {fault}, by {tokens:,.0f} tokens in all, so the lengths are in '
                    "doubt. Count cached tokens in the input and reasoning in the output, or "
                    f'delete "{title}" if they are right.'
                )
                raise InputError(cause, place=self._place)


def _sum(main: FloatArray, beside: FloatArray) -> FloatArray:
    """NaN only where there is neither: a log may leave out a count of 0."""
    return np.where(beside > 0, np.nan_to_num(main) + beside, main)
