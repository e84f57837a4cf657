"""Traces by their path."""

from contextlib import suppress

from planner.spec import catalogue
from planner.spec.base import Spec
from planner.spec.catalogue import Reference
from planner.spec.files import from_options
from planner.spec.progress import Progress
from planner.spec.trace import TraceFacts
from planner.spec.traffic import Scale, TracePath
from planner.traffic.facts import facts_of
from planner.traffic.trace import Trace

_LOADED: dict[tuple[str, int, int, int], Trace] = {}


class _Asked(Spec):
    trace: TracePath
    scale: Scale = 1.0


def load_trace(
    path: Reference, scale: float | str | None = 1, *, progress: Progress | None = None
) -> Trace:
    """The file's requests, arriving `scale` times as fast. Its arrays are shared and read-only:
    a file is read again only if it has changed."""
    from planner.readers.traces import read_trace

    asked = from_options(_Asked, {"trace": path, "scale": scale})
    file, key = catalogue.find_file(asked.trace), None
    # The reader says why a file cannot be read.
    with suppress(OSError):
        status = file.stat()
        key = str(file.resolve()), status.st_ino, status.st_mtime_ns, status.st_size
    trace = _LOADED[key] if key in _LOADED else read_trace(file, progress)
    if key:
        _LOADED[key] = trace
    return trace if asked.scale == 1 else trace.scaled(asked.scale)


def trace_facts(
    path: Reference, scale: float | str | None, progress: Progress | None
) -> TraceFacts:
    times = from_options(_Asked, {"trace": path, "scale": scale}).scale
    return facts_of(load_trace(path, times, progress=progress), times)
