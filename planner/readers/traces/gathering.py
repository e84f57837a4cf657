"""A log's batches, gathered into columns, and those as requests or as totals."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from planner.physics.arrays import FloatArray, IntArray
from planner.readers.delimited import unread_notes
from planner.readers.traces import suspicions
from planner.readers.traces.batch import Batch, Records
from planner.readers.traces.choosing import Choice, repeats, reply_keys
from planner.readers.traces.columns import BESIDE_INPUT, is_uncached
from planner.readers.traces.numbers import Numbers
from planner.readers.traces.prefixes import Blocks, cached_tokens
from planner.readers.traces.times import Clock, Times
from planner.readers.traces.totals import Totals
from planner.readers.traces.trace import Trace
from planner.spec.errors import InputError, listed
from planner.spec.units import DAY, HOUR, MAX_TOKENS

MAX_YEARS = 10

_COUNTS = ("input", "output", "cached", "requests")
_MAX_TOTAL = 10**14
_PERIODS = {"day": DAY, "hour": HOUR, "minute": 60.0}


def _whole_period(times: FloatArray, offset: float | None) -> str | None:
    """The longest that all the times start, in UTC or in their zone. It is judged to the second,
    as a spreadsheet's days are no finer."""
    for name, period in _PERIODS.items():
        # The first few settle it for most logs, with no copy of all.
        if any(
            not any((np.rint(some + shift) % period).any() for some in (times[:100], times))
            for shift in {0, offset or 0}
        ):
            return name
    return None


class Gathering:
    """The columns so far, in the file's order."""

    def __init__(self, records: Records, model: str | None) -> None:
        self.records, self.titles, self.skipped = records, records.titles, records.skipped
        self.place, self.numbers = str(records.path), Numbers(records)
        self.times, self.choice = Times(records, self.numbers), Choice(self.place, model)
        self.blocks = Blocks(self.place)
        self.columns: dict[str, array[int]] = {}
        self.rows = 0
        self.has_periods: bool | None = None

    @property
    def may_be_totals(self) -> bool:
        is_named_so = "requests" in self.titles or is_uncached(self.titles.get("input", ""))
        return is_named_so or bool(self.has_periods)

    def _are_periods(self, batch: Batch) -> bool:
        """A request's own end varies, where a period's is whole minutes after its start."""
        if self.titles.keys() >= {"end", "input"}:
            with suppress(InputError):
                (times := Times(self.records, self.numbers)).add(batch, with_ends=True)
                starts, ends, offset, _ = times.clock(None)
                if ends is not None and offset is not None and (ends > starts).all():
                    return bool(_whole_period(np.concatenate([starts, ends]), offset))
        return False

    def add(self, batch: Batch) -> None:
        batch = self.times.timed(batch)
        if batch and self.has_periods is None:
            self.has_periods = self._are_periods(batch)
        kept = self.choice.chosen(batch, self.skipped)
        counts = self._counts(batch.where(kept.tolist()))
        is_served = self._is_served(counts)
        kept[kept] = is_served
        counts = {field: column[is_served] for field, column in counts.items()}
        if self.may_be_totals:
            # A row that is skipped stays, with no requests: it shows that its period is covered.
            for field, column in counts.items():
                counts[field] = np.zeros(len(batch))
                counts[field][kept] = column
        else:
            batch = batch.where(kept.tolist())
            del counts["requests"]
        if not batch:
            return
        self.times.add(batch, with_ends=self.may_be_totals)
        for field, column in counts.items():
            self._append(field, np.nan_to_num(column).astype(np.int64))
        if "id" in self.titles:
            self._append("reply", np.array(reply_keys(batch)))
        if "blocks" in self.titles:
            self.blocks.add(batch.column("blocks"), self.rows)
        self.rows += len(batch)

    def _append(self, field: str, values: IntArray) -> None:
        if field not in self.columns:
            # JSON may show a key late.
            self.columns[field] = array("q", [field == "requests"]) * self.rows
        self.columns[field].frombytes(values.tobytes())

    def _counts(self, batch: Batch) -> dict[str, FloatArray]:
        times = () if self.times.is_dated else ("time",)
        self.numbers.settle_mark(batch, (*_COUNTS, *BESIDE_INPUT), times)
        most = _MAX_TOTAL if self.may_be_totals else MAX_TOKENS
        counts = {field: self.numbers.counts(batch, field, most) for field in _COUNTS}
        if self.titles.keys() & BESIDE_INPUT:
            beside = (np.nan_to_num(self.numbers.counts(batch, f, most)) for f in BESIDE_INPUT)
            read, write, *parts = beside
            counts["input"] += read + np.maximum(write, sum(parts))
            counts["cached"] = np.fmax(counts["cached"], read)
        if "requests" not in self.titles:
            is_idle = np.isnan(counts["input"]) & np.isnan(counts["output"]) & self.may_be_totals
            counts["requests"][:] = ~is_idle
        if not self.titles.keys() & {"cached", "cache_read"}:
            del counts["cached"]
        return counts

    def _is_served(self, counts: dict[str, FloatArray]) -> NDArray[np.bool_]:
        kept = np.ones(len(counts["input"]), bool)
        for reason, wrong in {
            "with a count missing": np.isnan(counts["requests"]) & (counts["output"] > 0),
            "with no requests": ~(counts["requests"] > 0),
            "with a length missing": np.isnan(counts["input"] + counts["output"]),
            "with no output (failed)": counts["output"] == 0,
            "with no input": counts["input"] == 0,
        }.items():
            self.skipped[reason] += int((kept & wrong).sum())
            kept &= ~wrong
        return kept

    def log(self) -> Trace | Totals:
        """Once. Each column is replaced in its turn, so that there are never two copies of all."""
        self.choice.check()
        columns = {field: np.asarray(self.columns.pop(field)) for field in list(self.columns)}
        if not self.rows or not columns["output"].any():
            self._too_few()
        block = self.blocks.tokens(columns["input"]) if self.blocks else None
        clock = self.times.clock(block)
        if float(np.ptp(clock.starts)) > MAX_YEARS * 365 * DAY:
            cause = f"spans more than {MAX_YEARS} years. Look for a stray time, or for two units."
            raise InputError(cause, place=self.place)
        if "reply" in columns and not self.blocks:
            again = repeats(columns["reply"], columns["output"])
            again = again[columns["output"][again] > 0]
            self.skipped["repeating a request"] = len(again)
            columns["output"][again] = 0
        columns.pop("reply", None)
        if "requests" in columns and self._is_totals(columns["requests"], clock):
            return self._totals(columns, clock)
        columns.pop("requests", None)
        return self._trace(columns, clock)

    def _is_totals(self, requests: IntArray, clock: Clock) -> bool:
        """Rows of one request each, or with no count, are totals if they keep a provider's time."""
        is_report = clock.ends is not None or "requests" not in self.titles
        return bool((requests > 1).any() or (is_report and _whole_period(clock.starts, None)))

    def _trace(self, columns: dict[str, IntArray], clock: Clock) -> Trace:
        times, prefixes = clock.starts, None
        if not columns["output"].all() or (times[1:] < times[:-1]).any() or self.blocks:
            order = np.argsort(times, kind="stable")
            order = order[(columns["output"] > 0)[order]]
            prefixes = self.blocks.prefixes(columns["input"], order) if self.blocks else None
            times[: len(order)] = times[order]
            times = times[: len(order)]
            for field in columns:
                columns[field] = columns[field][order]
        input, output, cached = columns["input"], columns["output"], columns.get("cached")
        self._check_lengths(input, output)
        if times[-1] - (first := float(times[0])) < 1e-6:
            self._too_few()
        doubts = list(suspicions.of_cached(columns, self.titles))
        if clock.offset is not None and (period := _whole_period(times, clock.offset)):
            doubts.append(suspicions.of_coarse_times(period))
        times -= first
        # An epoch value in a float is exact to about a microsecond.
        np.round(times, 6, out=times)
        if prefixes:
            cached = cached_tokens(prefixes, input)
        elif cached is not None:
            np.minimum(cached, input, out=cached)
        for column in (column for column in (times, input, output, cached) if column is not None):
            column.flags.writeable = False
        about = self._about(clock, first, doubts, unused=("end",))
        return Trace(
            self.records.path.name, times, input, output, cached, prefixes=prefixes, **about
        )

    def _totals(self, columns: dict[str, IntArray], clock: Clock) -> Totals:
        filled, ends = columns["output"] > 0, self._ends(clock)
        rows = {field: column[filled].astype(float) for field, column in columns.items()}
        first = float(clock.starts[filled].min())
        doubts = [
            *suspicions.of_cached(columns, self.titles),
            *suspicions.of_totals(clock.starts[filled], rows, self.titles),
        ]
        unused = ("blocks", "end") if clock.ends is None else ("blocks",)
        totals = Totals(
            self.records.path.name,
            start=clock.starts[filled] - first,
            end=ends[filled] - first,
            covers=(float(clock.starts.min()) - first, float(ends.max()) - first),
            requests=rows["requests"],
            is_counted="requests" in self.titles,
            input=rows["input"],
            output=rows["output"],
            cached=np.minimum(rows["cached"], rows["input"]) if "cached" in rows else None,
            **self._about(clock, first, doubts, unused),
        )
        return totals.checked(self.place) if totals.is_counted else totals

    def _ends(self, clock: Clock) -> FloatArray:
        starts = clock.starts
        if clock.ends is not None and (widths := clock.ends - starts).any():
            for row in np.flatnonzero((widths < 0) | (widths > MAX_YEARS * 365 * DAY))[:1]:
                cause = f'"{self.titles["end"]}" is not the end of the period in row {row + 1:,}.'
                raise InputError(cause, place=self.place)
            return np.where(widths > 0, clock.ends, starts + widths.max())
        if "requests" not in self.titles:
            # Anthropic's export has these periods, and leaves out the idle ones.
            return starts + _PERIODS[_whole_period(starts, clock.offset) or "minute"]
        if not (steps := np.diff(np.unique(starts))).size:
            raise InputError("has totals of one period. Add a column end_time.", place=self.place)
        return starts + float(steps.min())

    def _about(
        self, clock: Clock, first: float, doubts: Iterable[str], unused: tuple[str, ...]
    ) -> dict[str, Any]:
        """`unused` are the fields that this kind of log has no use for."""
        return {
            "skipped": dict(+self.skipped),
            "starts_at": None if clock.offset is None else (first + clock.offset) % DAY,
            "doubt": clock.doubt,
            "warnings": (*doubts, *self._warnings(unused)),
        }

    def _warnings(self, unused: tuple[str, ...]) -> Iterator[str]:
        yield from self.records.notes()
        yield from self.choice.notes()
        if beside := [f'"{self.titles[f]}"' for f in BESIDE_INPUT if f in self.titles]:
            input = self.titles["input"]
            yield f'Input is "{input}" plus {listed(beside)}, as Anthropic counts it.'
        unused = unused if self.times.uses_date else (*unused, "date")
        known = [self.titles[field] for field in unused if field in self.titles]
        yield from unread_notes([*known, *self.records.unread])

    def _check_lengths(self, input: IntArray, output: IntArray) -> None:
        if max(input.max(), output.max()) > MAX_TOKENS:
            cause = f"has a request of more than {MAX_TOKENS:,} tokens."
            raise InputError(cause, place=self.place)

    def _too_few(self) -> NoReturn:
        reasons = [f"{count:,} {reason}" for reason, count in (+self.skipped).items()]
        more = f" Rows skipped: {listed(reasons)}." if reasons else ""
        raise InputError(f"needs two requests at different times.{more}", place=self.place)
