"""Which of a log's rows count as requests, by their kind, model, HTTP status and id."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
from pandas import DataFrame

from planner.physics.arrays import BoolArray, FloatArray, IntArray
from planner.readers.delimited import matching
from planner.readers.traces.dialects import Dialect
from planner.readers.traces.records import MISSING
from planner.spec.errors import InputError, listed, shortened
from planner.spec.notes import warning

_FAILED = r"[45]\d\d\b.*|.*(fail|error|reject|denied|time[d _]*out|rate.?limit|throttl).*"
_CHAT = re.compile("chat|completion|generate.?content|messages|responses", re.I)
_FALSE = ("false", "falsch", "faux", "falso", "onwaar", "no", "0", "0.0")
# No server would take these, whatever its size. 408, 429 and 499 are caused by load.
_INVALID = re.compile(r"(?!408|429|499)4\d\d\b")
# Other ids may name a user or a conversation, or start again in files that were joined.
# Ollama has only a thousand ids, from chatcmpl-0 to chatcmpl-999.
_RESPONSE_ID = re.compile(r"(msg_|req_|resp_|chatcmpl-)(?!\d{1,3}$)")
_FROM_CACHE = "_cache_hit"
"""LiteLLM's mark on the id of a request that it answered itself, with no model."""
_CACHE_HIT = "answered from the gateway's cache"
_MOST_NAMED = 8


class Selection:
    """The rows of `model`, or of all models, that a server would have had to serve."""

    def __init__(self, path: str, model: str | None) -> None:
        self._path, self._model = path, model
        self._models = Counter[str]()

    @property
    def models(self) -> int:
        """How many models the selected rows name."""
        return 1 if self._model else len(self._models)

    def select(self, batch: DataFrame, skipped: Counter[str]) -> BoolArray:
        """The rows that count. The others are added to `skipped`, by reason."""
        if "model" in batch:
            self._models.update(batch["model"].value_counts(sort=False).to_dict())
            del self._models[""]
        kept = np.ones(len(batch), bool)
        for reason, applies in self._exclusions(batch):
            if rows := int((kept & applies).sum()):
                skipped[reason] += rows
            kept &= ~applies
        return kept

    def _exclusions(self, batch: DataFrame) -> Iterator[tuple[str, BoolArray]]:
        if wanted := (self._model or "").casefold():
            yield "with no model", ~_where(batch, "model", bool)
            yield "of other models", _where(batch, "model", lambda m: m.casefold() != wanted)
        yield "rejected as invalid", _where(batch, "status", _INVALID.match)
        if "id" in batch:
            is_cached = np.array([_FROM_CACHE in id for id in batch["id"].tolist()], bool)
            yield _CACHE_HIT, is_cached
        yield _CACHE_HIT, _where(batch, "answered_by", lambda id: _says(id.strip("0-")))

    def check(self) -> None:
        """Refuse a model that no row has."""
        if self._model and self._model.casefold() not in map(str.casefold, self._models):
            has = f"It has {_named(self._models)}." if self._models else "It names no models."
            cause = f'{self._path} has no model "{shortened(self._model)}". {has}'
            raise InputError(cause, option="trace_model")

    def notes(self) -> Iterator[str]:
        if len(self._models) > 1 and not self._model:
            models = _named(self._models)
            yield warning(f"The log's models are pooled: {models}. --trace-model picks one.")


def _where(batch: DataFrame, field: str, test: Callable[[str], object]) -> BoolArray:
    return matching(batch[field], test) if field in batch else np.zeros(len(batch), bool)


def _named(rows: Counter[str]) -> str:
    names = [
        f"{shortened(name)} ({count:,} {'rows' if count > 1 else 'row'})"
        for name, count in rows.most_common(_MOST_NAMED)
    ]
    more = len(rows) - len(names)
    return listed([*names, f"{more:,} more"] if more else names)


def _says(cell: str) -> bool:
    return cell.casefold() not in MISSING and cell.casefold() not in _FALSE


def have_failed(batch: DataFrame, product: Dialect | None) -> BoolArray:
    pattern = re.compile(f"{_FAILED}|{product.failure}" if product else _FAILED, re.I)
    return _where(batch, "status", lambda status: pattern.fullmatch(status[:100]))


def are_other_kinds(batch: DataFrame, product: Dialect) -> BoolArray:
    """The rows of a product's export that are tools, agents, embeddings or other spans."""
    is_other = _where(batch, "kind", re.compile(product.not_requests, re.I).fullmatch)
    if "parent" in product.columns:
        signs = batch.filter(["kind", "model", "input", "output"])
        is_other |= (signs.isna() | (signs == "")).all(axis=1).to_numpy()
    return is_other


def are_embeddings(batch: DataFrame, product: Dialect, counts: dict[str, FloatArray]) -> BoolArray:
    """Calls that ended well, with an input and no output, in a product that logs every failure."""
    ended_well = ~have_failed(batch, product) & ~_where(batch, "interrupted", _says)
    is_chat = _where(batch, "kind", _CHAT.search)
    return (counts["input"] > 0) & ~(counts["output"] > 0) & ended_well & ~is_chat


def are_other_events(batch: DataFrame, has_no_length: BoolArray) -> BoolArray:
    """Lines of a JSON log that are not requests, such as a user's turn in a transcript: they have
    no length, and lack the model, status or id that other lines have."""
    marks = batch.filter(["model", "status", "id"])[has_no_length]
    is_other = np.zeros(len(batch), bool)
    if not marks.empty:
        is_other[has_no_length] = (marks == "").all(axis=1)
    return is_other


def response_keys(batch: DataFrame, product: Dialect | None) -> IntArray:
    """A number that the lines of one response share, or 0 where the id does not say."""
    if product:
        # Exports that overlap repeat whole rows.
        rows = batch.filter(["id", "time", "trace"]).to_numpy().tolist()
        return np.array([hash(tuple(row)) if row[0] else 0 for row in rows])
    return np.array([hash(id) if _RESPONSE_ID.match(id) else 0 for id in batch["id"].tolist()])


def repeats(keys: IntArray, input: IntArray, output: IntArray) -> IntArray:
    """The rows that repeat a response: the same key, and the same input or none. The response's
    first row is given the longest `output`, because a streamed one grows from line to line."""
    ordered = np.sort(keys[keys != 0])
    rows = np.flatnonzero(np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]]))
    rows = rows[np.lexsort((-input[rows], keys[rows]))]
    is_again = np.zeros(len(rows), bool)
    is_again[1:] = (np.diff(keys[rows]) == 0) & (
        (np.diff(input[rows]) == 0) | (input[rows[1:]] == 0)
    )
    first = rows[~is_again][np.cumsum(~is_again) - 1]
    np.maximum.at(output, first, output[rows])
    return rows[is_again]
