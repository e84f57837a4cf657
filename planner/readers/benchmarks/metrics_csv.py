"""AIPerf's and genai-perf's CSV, turned into the metrics of their JSON."""

import math
from itertools import takewhile

from planner.readers.benchmarks.records import Record, as_float
from planner.readers.decimals import decimal_mark, with_point
from planner.readers.delimited import DELIMITERS, MAX_COLUMNS, split_cells
from planner.spec.errors import InputError

HEAD_CHARACTERS = 10_000
"""How much of a file is looked at to tell what it is."""

_STATISTICS = {"avg": "avg", "value": "avg", "p50": "p50", "p99": "p99"}
_USED = (
    "time_to_first_token",
    "inter_token_latency",
    "inter_chunk_latency",
    "request_latency",
    "input_sequence_length",
    "output_sequence_length",
    "output_token_throughput",
    "request_throughput",
    "request_count",
    "error_request_count",
    "benchmark_duration",
)
_END_OF_ROW = "\x1e"

Rows = list[tuple[int, list[str]]]


def record_of_csv(text: str, place: str) -> Record | None:
    """None if the text is not one of these tools' tables."""
    for line in text[:HEAD_CHARACTERS].casefold().split("\n"):
        delimiter = max(DELIMITERS, key=line.count)
        names = {cell.strip(' "') for cell in line.split(delimiter)}
        if "config name" in names and any(name.startswith("p99 ") for name in names):
            raise InputError(
                "is a summary of genai-perf analyze, which has p99 latencies only. Give the "
                "*_genai_perf.json of each run.",
                place=place,
            )
        if "metric" in names and names & _STATISTICS.keys():
            metrics = _metrics(_rows(text, delimiter, place), delimiter, place)
            return Record({**metrics, "input_config": {}}, place) if metrics else None
    return None


def _rows(text: str, delimiter: str, place: str) -> Rows:
    """Each line's number and cells. The file is several tables of different widths."""
    # pandas pads a short row, so a last cell marks where each one ended.
    lines = [f"{line}{delimiter}{_END_OF_ROW}" for line in text.split("\n")]
    width = min(max(line.count(delimiter) for line in lines), MAX_COLUMNS) + 1
    try:
        rows = split_cells("\n".join(lines), delimiter, width)
    except ValueError:
        raise InputError("is cut off in a quoted cell, or is too wide.", place=place) from None
    return [
        (line + 1, [cell.strip() for cell in takewhile(_END_OF_ROW.__ne__, cells)])
        for line, *cells in rows.itertuples()
    ]


def _metrics(rows: Rows, delimiter: str, place: str) -> dict[str, dict[str, object]]:
    mark = decimal_mark((cell for _, row in rows for cell in row), delimiter)
    metrics: dict[str, dict[str, object]] = {}
    header: list[str] = []
    for line, row in rows:
        here, names = f"{place}, line {line}", [cell.casefold() for cell in row]
        if "metric" in names:
            header = names
            continue
        cells = dict(zip(header, row, strict=False))
        title, _, unit = cells.get("metric", "").partition("(")
        name = "_".join(title.casefold().split())
        if name not in _USED:
            continue
        if any(row[len(header) :]) or any(header[len(row) :]):
            raise InputError(f"has {len(row)} cells, and its header has {len(header)}.", place=here)
        metric: dict[str, object] = {"unit": unit.rstrip(") ")}
        for column, statistic in _STATISTICS.items():
            if (cell := cells.get(column, "")).casefold() not in ("", "n/a"):
                metric[statistic] = amount = as_float(with_point(cell, mark, here))
                if not math.isfinite(amount):
                    raise InputError(f'the column "{column}" must hold a number.', place=here)
        if metrics.setdefault(name, metric) != metric:
            raise InputError("repeats a metric. Keep each run in a file of its own.", place=here)
    return metrics
