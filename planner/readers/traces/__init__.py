"""Request logs: Azure's, BurstGPT's, Mooncake's, usage exports, and any of times and lengths."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from planner.readers.traces.columns import NEEDED
from planner.readers.traces.gathering import Gathering
from planner.readers.traces.records import records_in
from planner.readers.traces.totals import Totals
from planner.readers.traces.trace import Trace
from planner.spec.base import Progress
from planner.spec.errors import InputError
from planner.spec.files import read_lines
from planner.spec.units import GIB

_TRACE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".gz")

MAX_BYTES = 32 * GIB
MAX_ROWS = 100_000_000

_BATCH = 10_000


def is_trace(path: Path) -> bool:
    """By its first rows; or by its name, so that a faulty trace gets a trace's error."""
    if path.suffix.casefold() in _TRACE_SUFFIXES:
        return True
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        return False
    try:
        records = records_in(path, read_lines(path, limit=MAX_BYTES))
    except InputError:
        return False
    with suppress(InputError):
        next(records.batches(5), None)
    # A report may open with idle periods. A model's config may have keys for lengths.
    lengths = NEEDED if records.row == "entry" else ("input", "output")
    return any(records.titles.keys() >= set(fields) for fields in (lengths, ("time", "end")))


def read_log(
    path: Path, progress: Progress | None = None, model: str | None = None
) -> Trace | Totals:
    share = 1.0

    def on_progress(done: int, size: int) -> None:
        nonlocal share
        share = done / size
        if progress:
            progress(done, size)

    records = records_in(path, read_lines(path, limit=MAX_BYTES, progress=on_progress))
    gathered, rows, may_count = Gathering(records, model), 0, True
    for batch in records.batches(_BATCH):
        is_too_long = (rows := rows + len(batch)) > MAX_ROWS
        if may_count and share < 1 and rows > share * MAX_ROWS:
            # Lines are counted many times faster than rows are read.
            beyond = islice(read_lines(path, limit=MAX_BYTES), MAX_ROWS + _BATCH, None)
            is_too_long, may_count = is_too_long or next(beyond, None) is not None, False
        if is_too_long:
            raise InputError(f"has more than {MAX_ROWS:,} rows. Split it.", place=str(path))
        gathered.add(batch)
    return gathered.log()
