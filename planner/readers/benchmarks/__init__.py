"""The result files of benchmark tools, recognised by what they hold."""

from planner.readers.benchmarks.reading import Reading, read_benchmarks

__all__ = ["Reading", "read_benchmarks"]
