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
# No server would take these, whatever its size. 408, 429 and 499 come of waiting or of load.
_INVALID = re.compile(r"(?!408|429|499)4\d\d\b")
# Other ids may be of a user or a conversation, or start again in files that were joined.
# Ollama draws its own from a thousand numbers.
_OF_ONE_REPLY = re.compile(r"(msg_|req_|resp_|chatcmpl-)(?!\d{1,3}$)")
_FROM_CACHE = "_cache_hit"
"""LiteLLM's mark on the id of a request that it answered itself, with no model."""
_MOST_NAMED = 8


class Choice:
    def __init__(self, path: str, model: str | None) -> None:
        self._path, self._model = path, model
        self._models = Counter[str]()

    @property
    def models(self) -> int:
        """How many the chosen rows name."""
        return 1 if self._model else len(self._models)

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
            is_cached = kept & np.array([_FROM_CACHE in cell for cell in batch.cells["id"]], bool)
            skipped["answered from the gateway's cache"] += int(is_cached.sum())
            kept &= ~is_cached
        return kept

    def _why_not(self, model: str, status: str, rows: int) -> str | None:
        if model:
            self._models[model] += rows
        if self._model and model.casefold() != self._model.casefold():
            return "of other models" if model else "with no model"
        return "rejected as invalid" if _INVALID.match(status) else None

    def check(self) -> None:
        if self._model and self._model.casefold() not in map(str.casefold, self._models):
            has = f"It has {_named(self._models)}." if self._models else "It names no models."
            cause = f'{self._path} has no model "{shortened(self._model)}". {has}'
            raise InputError(cause, option="trace_model")

    def notes(self) -> Iterator[str]:
        if len(self._models) > 1 and not self._model:
            models = _named(self._models)
            yield f"{WARNING}The log's models are pooled: {models}. --trace-model picks one."


def _named(rows: Counter[str]) -> str:
    names = [
        f"{shortened(name)} ({count:,} row{'s' * (count > 1)})"
        for name, count in rows.most_common(_MOST_NAMED)
    ]
    more = len(rows) - len(names)
    return listed([*names, f"{more:,} more"] if more else names)


def have_failed(batch: Batch) -> NDArray[np.bool_]:
    statuses = batch.column("status")
    failures = {status for status in set(statuses) if _FAILED.fullmatch(status[:100])}
    if not failures:
        return np.zeros(len(batch), bool)
    return np.array([status in failures for status in statuses])


def are_other_events(batch: Batch, has_no_length: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """JSON logs hold more than requests. Where those have a model, a status or an id, a line with
    none of them and no length is something else, such as a user's turn in a transcript."""
    marks = [batch.cells[field] for field in ("model", "status", "id") if field in batch.cells]
    if not (marks and has_no_length.any()):
        return np.zeros(len(batch), bool)
    return np.asarray(has_no_length & ~np.array(list(map(any, zip(*marks, strict=True)))))


def reply_keys(batch: Batch) -> list[int]:
    """The same for the lines of one reply, and 0 where nothing says which those are."""
    return [hash(id) if _OF_ONE_REPLY.match(id) else 0 for id in batch.column("id")]


def repeats(keys: IntArray, input: IntArray, output: IntArray) -> IntArray:
    """The rows that repeat a reply: by its key and input, or by its key if they have no input.
    Its first row takes the longest `output`: a stream's grows."""
    rows = np.flatnonzero(keys)
    rows = rows[np.lexsort((-input[rows], keys[rows]))]
    is_again = np.zeros(len(rows), bool)
    is_again[1:] = (np.diff(keys[rows]) == 0) & (
        (np.diff(input[rows]) == 0) | (input[rows[1:]] == 0)
    )
    first = rows[~is_again][np.cumsum(~is_again) - 1]
    np.maximum.at(output, first, output[rows])
    return rows[is_again]
