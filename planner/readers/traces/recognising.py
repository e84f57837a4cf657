"""Whether a file is a trace, and not a model's or a GPU's."""

import os
from itertools import islice
from pathlib import Path

from planner.readers.traces.reading import MAX_BYTES
from planner.readers.traces.records import records_in
from planner.spec.errors import InputError
from planner.spec.files import read_lines

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".gz")


def is_trace(path: Path) -> bool:
    """By its first row; or by its name, so that a faulty trace gets a trace's error."""
    if path.suffix.casefold() in _SUFFIXES:
        return True
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        return False
    try:
        records = records_in(path, read_lines(path, limit=MAX_BYTES))
        return any({"input", "output"} <= cells.keys() for _, cells in islice(records.rows, 5))
    except InputError:
        return False
