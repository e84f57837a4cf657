"""Requests that were turned away or logged without lengths. They were demand all the same.

A length of 0 is one that is not known.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, IntArray


def is_served(columns: Mapping[str, IntArray] | Mapping[str, FloatArray]) -> BoolArray:
    return (columns["input"] > 0) & (columns["output"] > 0)


def fill_requests(columns: Mapping[str, IntArray]) -> int:
    """Fill in missing lengths from served requests, in place. Return the number of rows filled."""
    if (served := is_served(columns)).all():
        return 0
    rows = np.flatnonzero(~served)
    # Donors take turns, to keep the means, and are shuffled, so that an outage copies no one hour.
    donors = np.resize(np.random.default_rng(0).permutation(np.flatnonzero(served)), len(rows))
    input, output = columns["input"], columns["output"]
    for column in (input, output):
        column[rows] = np.where(column[rows] > 0, column[rows], column[donors])
    if (cached := columns.get("cached")) is not None:
        likely = np.rint(cached[donors] / input[donors] * input[rows])
        cached[rows] = np.where(cached[rows] > 0, cached[rows], likely)
    return len(rows)


def fill_totals(rows: dict[str, FloatArray], failed: FloatArray | None) -> int:
    """Fill in missing sums from the served requests' means, and add the `failed` requests."""
    served, requests = is_served(rows), rows["requests"]
    more = np.zeros_like(requests) if failed is None else failed
    for field in rows.keys() - {"requests"}:
        tokens = rows[field]
        mean = tokens[served].sum() / requests[served].sum()
        rows[field] = np.where(served | (tokens > 0), tokens, mean * requests) + mean * more
    rows["requests"] = requests + more
    return int(requests[~served].sum() + more.sum())


def relative_sizes(rows: Mapping[str, FloatArray]) -> FloatArray:
    """Each row's share of the tokens, which stands in for its missing count of requests."""
    served = is_served(rows)
    input, output = (rows[field] / rows[field][served].sum() for field in ("input", "output"))
    return np.asarray(np.where(output > 0, output, input))


def notes(filled: int) -> Iterator[str]:
    if filled:
        yield (
            f"Requests that failed, were turned away or lack a length: {filled:,}. They count as "
            "demand, with the lengths of those that were served."
        )
