"""Request logs: Azure's, BurstGPT's, Mooncake's, and any CSV or JSONL of times and lengths."""

from planner.readers.traces.reading import read_trace
from planner.readers.traces.recognising import is_trace

__all__ = ["is_trace", "read_trace"]
