"""One solving process. It reads jobs and writes their messages, as lines of JSON."""

import json
import os
import queue
import sys
import threading
import traceback
from collections.abc import Iterable
from typing import Any, TextIO

from planner.console.process import tune_process
from planner.spec.errors import InputError

_SERVICES_KEPT = 16
"""One question times up to seven services, for its other options."""


class _StoppedError(Exception):
    """The server no longer wants the answer."""


class _Job:
    def __init__(self, request: dict[str, Any], output: TextIO) -> None:
        self.request, self._output = request, output
        self.is_stopped = False

    def send(self, **message: Any) -> None:
        """A stopped job ends here, between the solver's steps, so that its caches stay sound."""
        if self.is_stopped and "end" not in message:
            raise _StoppedError
        print(json.dumps(_without(self.request["folders"], message)), file=self._output, flush=True)


def _without(folders: Iterable[str], value: Any) -> Any:
    """An answer names an upload as the user's own copy is named, without the server's folder."""
    if isinstance(value, dict):
        return {key: _without(folders, inner) for key, inner in value.items()}
    for folder in folders if isinstance(value, str) else ():
        for spelling in (folder + os.sep, json.dumps(folder + os.sep)[1:-1]):
            value = value.replace(spelling, "")
    return value


def _read(jobs: "queue.Queue[_Job]", output: TextIO) -> None:
    job = None
    for line in sys.stdin:
        if "stop" not in (request := json.loads(line)):
            jobs.put(job := _Job(request, output))
        elif job:
            job.is_stopped = True
    os._exit(0)


def main() -> None:
    tune_process()
    output, sys.stdout = sys.stdout, sys.stderr
    jobs: queue.Queue[_Job] = queue.Queue()
    threading.Thread(target=_read, args=(jobs, output), daemon=True).start()
    from planner.features.explore.jobs import JOBS, warm_up
    from planner.solve.reuse import RecentServices

    warm_up()
    with RecentServices(_SERVICES_KEPT).reused():
        while job := jobs.get():
            try:
                job.send(end=JOBS[job.request["job"]](job.request["options"], job.send))
            except _StoppedError:
                job.send(end=None)
            except InputError as error:
                refusal = {"cause": error.cause, "place": error.place, "option": error.option}
                job.send(end=None, refusal=refusal)
            except Exception:
                traceback.print_exc()
                job.send(end=None, fault=True)


if __name__ == "__main__":
    main()
