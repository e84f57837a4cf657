"""Finds the spans that log a request which another span of their trace logs too."""

from array import array
from collections import defaultdict

import numpy as np
from pandas import DataFrame

from planner.physics.arrays import BoolArray, IntArray

_DEEPEST = 1000


def span_keys(batch: DataFrame, field: str = "id") -> IntArray:
    """A number for each row's id, or its parent's, within its trace. 0 where it has none."""
    ids = batch.reindex(columns=["trace", field], fill_value="").to_numpy().tolist()
    return np.array([hash((trace, id)) if id else 0 for trace, id in ids], np.int64)


class Nesting:
    """Holds the parent of every span: one that is no request may lie between two that are."""

    def __init__(self) -> None:
        self._spans, self._parents = array("q"), array("q")

    def add(self, batch: DataFrame) -> None:
        if "parent" in batch:
            spans, parents = span_keys(batch), span_keys(batch, "parent")
            has_both = (spans != 0) & (parents != 0)
            self._spans.frombytes(spans[has_both].tobytes())
            self._parents.frombytes(parents[has_both].tobytes())

    def repeats(
        self, spans: IntArray, output: IntArray, is_call: BoolArray, cached: IntArray | None
    ) -> IntArray:
        """The rows to drop. `is_call` is true of those whose kind says that they call a model.

        A server's span may lack the `cached` tokens that its client's has, and is given them.
        """
        tokens = dict(zip(spans.tolist(), output.tolist(), strict=True))
        row_of = {span: row for row, span in enumerate(spans.tolist())}
        calls, again = set(spans[is_call].tolist()), set()
        stand_ins: dict[int, int] = {}
        below = self._nearest_below(set(tokens) - {0})
        for parent, depth in sorted(below, key=lambda key: -key[1]):
            children = below[parent, depth]
            outputs, stated = [tokens[child] for child in children], tokens[parent]
            last = stand_ins.get(children[-1], children[-1])
            if stated and not any(outputs):
                again.add(last)  # Only the outer span has the lengths.
            elif stated in (0, sum(outputs), *outputs) or (
                stated > sum(outputs) and parent not in calls
            ):
                again.add(parent)
                if cached is not None and stated == output[row_of[last]]:
                    cached[row_of[last]] = cached[row_of[last]] or cached[row_of[parent]]
                tokens[parent], stand_ins[parent] = stated or sum(outputs), last
        return np.flatnonzero(np.isin(spans, list(again)))

    def _nearest_below(self, requests: set[int]) -> dict[tuple[int, int], list[int]]:
        """For each request and its depth, the requests below it with no other between."""
        parent_of = dict(zip(self._spans, self._parents, strict=True))
        below = defaultdict(list)
        for span in filter(requests.__contains__, parent_of):
            above, parent = list[int](), parent_of[span]
            for _ in range(_DEEPEST):
                if parent in (0, span):
                    break
                if parent in requests:
                    above.append(parent)
                parent = parent_of.get(parent, 0)
            if above and not parent:
                below[above[0], len(above)].append(span)
        return below
