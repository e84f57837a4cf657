"""Checks that refuse a log whose columns would otherwise be misread."""

import re
from collections.abc import Mapping

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.readers.traces.columns import squashed
from planner.spec.errors import InputError

_OF_ONE_REQUEST = re.compile(r".*(len|length)|isl|osl")
# Up to this share of odd rows is tolerated: it changes no plan.
STRAY_SHARE = 0.02

ADD_COUNT = 'If the rows are totals, give their count of requests in a column "requests".'


def check_cached(columns: Mapping[str, IntArray], titles: Mapping[str, str], place: str) -> None:
    if "cached" not in columns:
        return
    input, cached = columns["input"], columns["cached"]
    rows = np.count_nonzero((cached > input) & (input > 0))
    if rows > STRAY_SHARE * np.count_nonzero(cached):
        cause = (
            f'has more cached tokens than "{titles["input"]}" in {rows:,} of its rows. If that '
            'column leaves out the cache, call it "uncached_input_tokens".'
        )
        raise InputError(cause, place=place)


def check_sums(rows: Mapping[str, FloatArray], titles: Mapping[str, str], place: str) -> None:
    input, output = titles["input"], titles["output"]
    are_lengths = any(_OF_ONE_REQUEST.fullmatch(squashed(title)) for title in (input, output))
    if are_lengths or rows["output"].sum() < rows["requests"].sum():
        cause = (
            f'"{input}" and "{output}" look like means, and a row of totals needs sums. Multiply '
            'means by the count, and call the sums "input_tokens" and "output_tokens".'
        )
        raise InputError(cause, place=place)


def check_repeats(starts: FloatArray, rows: Mapping[str, FloatArray], place: str) -> None:
    _, distinct = np.unique(np.column_stack([starts, *rows.values()]), axis=0, return_index=True)
    if rows["output"][distinct].sum() < (1 - STRAY_SHARE) * rows["output"].sum():
        cause = (
            f"repeats a period and its totals in {len(starts) - len(distinct):,} of its rows. "
            "If exports that overlap were joined, delete the repeats. If not, add those rows up."
        )
        raise InputError(cause, place=place)
