"""Request logs: Azure's, BurstGPT's, Mooncake's, and any CSV or JSONL of times and lengths."""

from planner.readers.traces.reading import read_trace

__all__ = ["read_trace"]
