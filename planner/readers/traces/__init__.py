"""Request logs: Azure's, BurstGPT's, Mooncake's, usage exports, and any of times and lengths."""

import os
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from planner.spec.base import Progress
from planner.spec.errors import InputError
from planner.spec.files import read_blocks, read_lines
from planner.spec.units import GIB

if TYPE_CHECKING:
    from planner.readers.traces.records import Records
    from planner.readers.traces.totals import Totals
    from planner.readers.traces.trace import Trace

MAX_BYTES = 32 * GIB
MAX_ROWS = 100_000_000

_TRACE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".gz")
_LINES_BESIDE_ROWS = 10_000


def is_trace(path: Path) -> bool:
    """Judged by its first rows; or by its suffix, so that a faulty trace gets a trace's error."""
    if path.suffix.casefold() in _TRACE_SUFFIXES:
        return True
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        return False
    try:
        records = _records(path)
    except InputError:
        return False
    with suppress(InputError):
        records.find_titles()
    if records.product:
        return True
    # A usage report may open with idle periods, and a model's config may have keys for lengths.
    lengths = {"time", "input", "output"} if records.row == "entry" else {"input", "output"}
    return records.titles.keys() >= lengths or records.titles.keys() >= {"time", "end"}


def read_log(
    path: Path, progress: Progress | None = None, model: str | None = None
) -> "Trace | Totals":
    """The requests of a log, or of one `model` in it: one by one, or as totals per period."""
    from planner.readers.traces.builder import LogBuilder  # It imports pandas.

    share_read = 1.0

    def on_progress(done: int, size: int) -> None:
        nonlocal share_read
        share_read = done / size
        if progress:
            progress(done, size)

    records = _records(path, on_progress)
    builder, rows, may_count = LogBuilder(records, model), 0, True
    for batch in records.batches():
        is_too_long = (rows := rows + len(batch)) > MAX_ROWS
        if may_count and share_read < 1 and rows > share_read * MAX_ROWS:
            # At this pace the file is too long. Counting its lines tells sooner than reading them.
            beyond = islice(read_lines(path, limit=MAX_BYTES), MAX_ROWS + _LINES_BESIDE_ROWS, None)
            is_too_long, may_count = is_too_long or next(beyond, None) is not None, False
        if is_too_long:
            raise InputError(f"has more than {MAX_ROWS:,} rows. Split it.", place=str(path))
        builder.add(batch)
    return builder.build()


def _records(path: Path, progress: Progress | None = None) -> "Records":
    from planner.readers.traces.keyed import PackedTable
    from planner.readers.traces.objects import Objects, first_line
    from planner.readers.traces.records import Delimited

    blocks = read_blocks(path, limit=MAX_BYTES, progress=progress)
    first = first_line(head := next(blocks, ""))
    if first.startswith("{") or first.replace(" ", "")[:2] in ("[", "[{"):
        is_document = first.startswith("[") or first.endswith(("{", "[", ","))
        return Objects(path, chain([head], blocks), is_document=is_document)
    return PackedTable.find(path, head, blocks) or Delimited(path, chain([head], blocks))
