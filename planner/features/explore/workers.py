"""The processes that solve. Each stays warm between questions, and can be stopped during one."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from planner.features.explore import limits
from planner.features.explore.limits import LimitError

Message = dict[str, Any]
"""A line of JSON. A job ends with one that has the key "end"."""

_LONGEST_LINE = 2**30
_SECONDS_TO_STOP = 3
"""A worker that stops by itself keeps its timed layouts. After this long it is replaced."""
_JOBS_A_WORKER = 250
"""Its caches grow with each new question, so it is then replaced."""


class _Worker:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process, self.jobs = process, 0

    @classmethod
    async def start(cls) -> "_Worker":
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "planner.features.explore.worker"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            limit=_LONGEST_LINE,
            # Ctrl-C is for the server. A worker ends when its input closes.
            start_new_session=True,
        )
        return cls(process)

    def send(self, message: Message) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> Message:
        assert self._process.stdout
        if not (line := await self._process.stdout.readline()).endswith(b"\n"):
            raise LimitError(500, "the solver's process ended, perhaps for lack of memory.")
        message: Message = json.loads(line)
        return message

    async def until_end(self) -> None:
        while "end" not in await self.receive():
            pass

    async def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.communicate()

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None


class Workers:
    def __init__(self) -> None:
        # The worker that answered last has the layouts of the question that is being changed.
        self._idle: asyncio.LifoQueue[_Worker] = asyncio.LifoQueue()
        self._all: set[_Worker] = set()
        self._chores: set[asyncio.Task[None]] = set()
        self._waiting = 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        for _ in range(limits.WORKERS):
            await self._add()
        try:
            yield
        finally:
            for chore in self._chores:
                chore.cancel()
            await asyncio.gather(*(worker.kill() for worker in self._all))

    async def run(self, job: Message) -> AsyncGenerator[Message, None]:
        """The job's messages, the last included. Closing the generator stops the job."""
        worker, has_ended = await self._take(), False
        deadline = asyncio.get_running_loop().time() + limits.SECONDS_A_QUESTION
        try:
            worker.jobs += 1
            worker.send(job)
            while not has_ended:
                async with asyncio.timeout_at(deadline):
                    message = await worker.receive()
                has_ended = "end" in message
                yield message
        except TimeoutError:
            cause = f"the question took over {limits.SECONDS_A_QUESTION} s. Use the command line."
            raise LimitError(504, cause) from None
        finally:
            if has_ended and worker.jobs < _JOBS_A_WORKER:
                self._idle.put_nowait(worker)
            else:
                self._in_background(self._recover(worker))

    async def _take(self) -> _Worker:
        if self._waiting >= limits.WAITING:
            raise LimitError(503, f"{limits.WAITING} questions are waiting. Try again shortly.")
        self._waiting += 1
        try:
            while not (worker := await self._idle.get()).is_alive:
                self._in_background(self._replace(worker))
            return worker
        finally:
            self._waiting -= 1

    async def _recover(self, worker: _Worker) -> None:
        if worker.is_alive and worker.jobs < _JOBS_A_WORKER:
            worker.send({"stop": True})
            with suppress(TimeoutError, LimitError):
                await asyncio.wait_for(worker.until_end(), _SECONDS_TO_STOP)
                self._idle.put_nowait(worker)
                return
        await self._replace(worker)

    async def _replace(self, worker: _Worker) -> None:
        await worker.kill()
        self._all.discard(worker)
        await self._add()

    async def _add(self) -> None:
        self._all.add(worker := await _Worker.start())
        self._idle.put_nowait(worker)

    def _in_background(self, chore: Coroutine[None, None, None]) -> None:
        # The event loop holds its tasks only weakly.
        self._chores.add(task := asyncio.create_task(chore))
        task.add_done_callback(self._chores.discard)
