"""Signs that a log's rows mean something other than what they were read as."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.readers.traces.columns import squashed
from planner.spec.errors import WARNING

_OF_ONE_REQUEST = re.compile(r".*(len|length)|isl|osl")

ADD_COUNT = 'If the rows are totals, give their count of requests in a column "requests".'


def of_coarse_times(period: str) -> str:
    return (
        f"{WARNING}Every time in the log is a whole {period}, yet each row was read as one "
        f"request. {ADD_COUNT} If not, the times were rounded, as a spreadsheet does, and peaks "
        "and tails are false: use the original file."
    )


def of_cached(columns: Mapping[str, IntArray], titles: Mapping[str, str]) -> Iterator[str]:
    if "cached" in columns and (rows := int((columns["cached"] > columns["input"]).sum())):
        yield (
            f'{WARNING}Rows with more cached tokens than "{titles["input"]}", cut to it: {rows:,}. '
            'If that column leaves out the cache, call it "uncached_input_tokens".'
        )


def of_totals(
    starts: FloatArray, rows: Mapping[str, FloatArray], titles: Mapping[str, str]
) -> Iterator[str]:
    input, output = titles["input"], titles["output"]
    are_lengths = any(_OF_ONE_REQUEST.fullmatch(squashed(title)) for title in (input, output))
    if are_lengths or rows["output"].sum() < rows["requests"].sum():
        yield (
            f'{WARNING}"{input}" and "{output}" were read as sums over the requests of a row. '
            "If they are means, multiply them by the count."
        )
    distinct = np.unique(np.column_stack([starts, *rows.values()]), axis=0)
    if again := len(starts) - len(distinct):
        yield (
            f"{WARNING}Rows with the same period and totals as another, all counted: {again:,}. "
            "If exports that overlap were joined, delete the repeats."
        )
