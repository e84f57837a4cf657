"""Which of a log's rows count: by their model, their status and their id."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from planner.physics.arrays import IntArray
from planner.readers.traces.batch import Batch
from planner.spec.errors import WARNING, InputError, listed, shortened

_FAILED = re.compile(
    r"[45]\d\d\b.*|.*(fail|error|reject|denied|time[d _]*out|rate.?limit|throttl).*", re.I
)
_SERVED = re.compile(r"2\d\d\b.*|ok|success(ful)?|succeeded|completed?|done|finished", re.I)
# Other ids may be of a user or a conversation, or start again in files that were joined.
# Ollama draws its own from a thousand numbers.
_OF_ONE_REPLY = re.compile(r"(msg_|req_|resp_|chatcmpl-)(?!\d{1,3}$)")
_FROM_CACHE = "_cache_hit"
"""LiteLLM's mark on the id of a request that it answered itself, with no model."""
_MOST_NAMED = 8


class Choice:
    def __init__(self, path: str, model: str | None) -> None:
        self._path, self._model = path, model
        self._models, self._statuses = Counter[str](), Counter[str]()

    def chosen(self, batch: Batch, skipped: Counter[str]) -> NDArray[np.bool_]:
        """The rows that count. The others are added to `skipped`."""
        models, statuses = batch.column("model"), batch.column("status")
        left_out = set()
        for (model, status), rows in Counter(zip(models, statuses, strict=True)).items():
            if reason := self._why_not(model, status, rows):
                skipped[reason] += rows
                left_out.add((model, status))
        kept = np.ones(len(batch), bool)
        if left_out:
            kept[:] = [row not in left_out for row in zip(models, statuses, strict=True)]
        if "id" in batch.cells:
            is_cached = kept & [_FROM_CACHE in cell for cell in batch.cells["id"]]
            skipped["answered from the gateway's cache"] += int(is_cached.sum())
            kept &= ~is_cached
        return kept

    def _why_not(self, model: str, status: str, rows: int) -> str | None:
        if model:
            self._models[model] += rows
        if self._model and model.casefold() != self._model.casefold():
            return "of other models" if model else "with no model"
        if status and not _SERVED.fullmatch(status):
            if _FAILED.fullmatch(status[:100]):
                return "rejected or failed"
            self._statuses[status] += rows
        return None

    def check(self) -> None:
        if self._model and self._model.casefold() not in map(str.casefold, self._models):
            has = f"It has {_named(self._models)}." if self._models else "It names no models."
            cause = f'{self._path} has no model "{shortened(self._model)}". {has}'
            raise InputError(cause, option="trace_model")

    def notes(self) -> Iterator[str]:
        if len(self._models) > 1 and not self._model:
            models = _named(self._models)
            yield f"{WARNING}The log's models are pooled: {models}. --trace-model picks one."
        if self._statuses:
            yield f"Rows of an unknown status count as served: {_named(self._statuses)}."


def _named(rows: Counter[str]) -> str:
    names = [
        f"{shortened(name)} ({count:,} row{'s' * (count > 1)})"
        for name, count in rows.most_common(_MOST_NAMED)
    ]
    more = len(rows) - len(names)
    return listed([*names, f"{more:,} more"] if more else names)


def reply_keys(batch: Batch) -> list[int]:
    """The same for the lines of one reply, and 0 where nothing says which those are."""
    rows = zip(batch.column("id"), batch.column("input"), strict=True)
    return [hash(row) if _OF_ONE_REPLY.match(row[0]) else 0 for row in rows]


def repeats(keys: IntArray, output: IntArray) -> IntArray:
    """The rows that repeat a reply. Its first row takes the longest `output`: a stream's grows."""
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    again = np.flatnonzero((keys[1:] == keys[:-1]) & (keys[1:] != 0)) + 1
    first, rows = order[np.searchsorted(keys, keys[again])], order[again]
    np.maximum.at(output, first, output[rows])
    return rows
