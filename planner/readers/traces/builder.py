"""Builds a `Trace` of single requests, or `Totals` per period, from a log's batches of rows."""

from array import array
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
from pandas import DataFrame

from planner.physics.arrays import BoolArray, FloatArray, IntArray
from planner.readers.delimited import unread_notes
from planner.readers.traces import checks, periods, selection, unserved
from planner.readers.traces.columns import is_uncached, unit_in
from planner.readers.traces.lengths import Lengths
from planner.readers.traces.nesting import Nesting, span_keys
from planner.readers.traces.prefixes import Blocks, cached_tokens
from planner.readers.traces.records import Records
from planner.readers.traces.times import Clock, Times
from planner.readers.traces.totals import Totals
from planner.readers.traces.trace import Trace
from planner.spec.errors import InputError, listed
from planner.spec.units import DAY, MAX_TOKENS

MAX_YEARS = 10

_MAX_TOTAL = 10**14
_NO_TEXT = "that are no calls to generate text"


class LogBuilder:
    """Holds the columns read so far, in the file's order."""

    def __init__(self, records: Records, model: str | None) -> None:
        self.records, self.titles, self.skipped = records, records.titles, records.skipped
        self.place, self.times = str(records.path), Times(records)
        self.selection, self.blocks = selection.Selection(self.place, model), Blocks(self.place)
        self.lengths, self.nesting = Lengths(self.titles, self.place), Nesting()
        self.columns: dict[str, array[int]] = {}
        self.rows = 0
        self.has_periods: bool | None = None
        self.too_long: InputError | None = None
        """The first count that is too large for one request. Raised unless the rows are totals."""

    @property
    def may_be_totals(self) -> bool:
        is_named_so = "requests" in self.titles or is_uncached(self.titles.get("input", ""))
        return is_named_so or bool(self.has_periods)

    def _are_periods(self, batch: DataFrame) -> bool:
        """True if every row starts and ends on a whole minute, which single requests do not."""
        if self.titles.keys() >= {"end", "input"}:
            with suppress(InputError):
                (times := Times(self.records)).add(batch, with_ends=True)
                starts, ends, offset, *_ = times.clock(None)
                if ends is not None and offset is not None and (ends > starts).all():
                    return bool(periods.whole_period(np.concatenate([starts, ends]), offset))
        return False

    def add(self, batch: DataFrame) -> None:
        batch = self.times.timed(batch)
        if product := self.records.product:
            self.nesting.add(batch)
            is_other = selection.are_other_kinds(batch, product)
            self.skipped[_NO_TEXT] += int(is_other.sum())
            batch = batch[~is_other]
        if len(batch) and self.has_periods is None:
            self.has_periods = self._are_periods(batch)
        kept = self.selection.select(batch, self.skipped)
        counts = self._counts(selected := batch[kept])
        is_demand = self._is_demand(selected, counts)
        kept[kept] = is_demand
        counts = {field: column[is_demand] for field, column in counts.items()}
        if self.may_be_totals:
            # A row that is skipped stays, with no requests: it shows that its period is covered.
            for field, column in counts.items():
                counts[field] = np.zeros(len(batch))
                counts[field][kept] = column
        else:
            batch = batch[kept]
            del counts["requests"]
        if not len(batch):
            return
        self.times.add(batch, with_ends=self.may_be_totals)
        for field, column in counts.items():
            self._append(field, np.nan_to_num(column).astype(np.int64))
        if "id" in self.titles:
            self._append("response", selection.response_keys(batch, product))
        if product and "parent" in product.columns:
            self._append("span", span_keys(batch))
            has_kind = batch["kind"] != "" if "kind" in batch else np.zeros(len(batch))
            self._append("is_call", np.asarray(has_kind, np.int64))
        if "blocks" in self.titles:
            self.blocks.add(batch["blocks"], self.rows)
        self.rows += len(batch)

    def _append(self, field: str, values: IntArray) -> None:
        if field not in self.columns:
            # In JSON, a key may first appear after many rows.
            self.columns[field] = array("q", [0]) * self.rows
            if field == "requests" and self.rows:
                earlier = np.asarray(self.columns["output"])[: self.rows] > 0
                np.asarray(self.columns[field])[:] = earlier
        self.columns[field].frombytes(values.tobytes())

    def _counts(self, batch: DataFrame) -> dict[str, FloatArray]:
        """Each row's requests and tokens, with cached tokens counted in the input."""
        self.records.settle_mark(batch, with_times=not self.times.is_dated)
        optional = [field for field in ("cached", "failed") if field in self.titles]
        counts = {f: self._count(batch, f) for f in ("input", "output", "requests", *optional)}
        has_failed = selection.have_failed(batch, self.records.product)
        self.lengths.complete(counts, lambda field: self._count(batch, field), ~has_failed)
        if "requests" not in self.titles:
            counts["requests"][:] = 1
        # A failed request's output is not the length that it asked for.
        counts["output"][has_failed] = 0
        return counts

    def _count(self, batch: DataFrame, field: str) -> FloatArray:
        values = self.records.numbers(batch, field)
        for row in np.flatnonzero((values < 0) | (values > np.floor(values.clip(max=_MAX_TOTAL)))):
            cause = f"is not a whole number from 0 to {_MAX_TOTAL:,}."
            raise self.records.error(batch, int(row), field, cause)
        for row in np.flatnonzero(values > MAX_TOKENS)[:1]:
            cause = f"is over the {MAX_TOKENS:,} tokens that a request may have. {checks.ADD_COUNT}"
            self.too_long = self.too_long or self.records.error(batch, int(row), field, cause)
        return values

    def _is_demand(self, batch: DataFrame, counts: dict[str, FloatArray]) -> BoolArray:
        for row in np.flatnonzero(np.isnan(counts["requests"]) & (counts["output"] > 0))[:1]:
            cause = "is no count of requests, and the row has tokens. Fill it in."
            raise self.records.error(batch, int(row), "requests", cause)
        is_demand = (counts["requests"] > 0) | (counts.get("failed", 0) > 0)
        if not (self.records.delimiter or self.records.product) and "requests" not in self.titles:
            has_no_length = np.isnan(counts["input"]) & np.isnan(counts["output"])
            is_demand &= ~selection.are_other_events(batch, has_no_length)
        self.skipped["with no requests"] += int((~is_demand).sum())
        if self.records.product:
            is_embedding = is_demand & selection.are_embeddings(batch, self.records.product, counts)
            self.skipped[_NO_TEXT] += int(is_embedding.sum())
            is_demand &= ~is_embedding
        return np.asarray(is_demand)

    def build(self) -> Trace | Totals:
        """Call it once: columns are replaced one at a time, to keep the peak of memory low."""
        self.selection.check()
        self.lengths.check()
        columns = {field: np.asarray(self.columns.pop(field)) for field in list(self.columns)}
        if not self.rows:
            self._too_few()
        block = self.blocks.tokens(columns["input"]) if self.blocks else None
        clock = self.times.clock(block)
        if float(np.ptp(clock.starts)) > MAX_YEARS * 365 * DAY:
            cause = f"spans more than {MAX_YEARS} years. Look for a stray time, or for two units."
            raise InputError(cause, place=self.place)
        counted = columns["requests"] > 0 if "requests" in columns else np.ones(self.rows, bool)
        if "response" in columns and not self.blocks:
            keys = columns["response"] * counted
            again = selection.repeats(keys, columns["input"], columns["output"])
            self.skipped["repeating a request"] = len(again)
            counted[again] = False
        columns.pop("response", None)
        if "span" in columns:
            spans, is_call = columns.pop("span") * counted, columns.pop("is_call") > 0
            again = self.nesting.repeats(spans, columns["output"], is_call, columns.get("cached"))
            self.skipped["repeating a request"] += len(again)
            counted[again] = False
        if not (counted & unserved.is_served(columns)).any():
            cause = "has no served request with both its lengths, from which to take the others'."
            raise InputError(cause, place=self.place)
        if "failed" in columns:
            counted |= columns["failed"] > 0
        checks.check_cached(columns, self.titles, self.place)
        if self._is_totals(columns, clock):
            return self._totals(columns, counted, clock)
        for field in ("requests", "failed"):
            columns.pop(field, None)
        return self._trace(columns, counted, clock)

    def _is_totals(self, columns: dict[str, IntArray], clock: Clock) -> bool:
        """True if a row counts several requests, or the times are those of a usage report."""
        if "requests" in columns and (columns["requests"] + columns.get("failed", 0) > 1).any():
            return True
        if self.may_be_totals:
            is_report = clock.ends is not None or "requests" not in self.titles
            return is_report and bool(periods.whole_period(clock.starts, None))
        if self.records.product:
            return False
        input, output = columns["input"], columns["output"]
        if periods.whole_period(clock.starts, clock.offset) and periods.are_sums(input, output):
            return True
        # Only single requests have hash_ids, or an end time that is not a whole minute.
        may_be = not self.titles.keys() & {"blocks", "end"}
        return may_be and periods.one_to_a_period(clock.starts, clock.offset, self.selection.models)

    def _trace(self, columns: dict[str, IntArray], counted: BoolArray, clock: Clock) -> Trace:
        times, prefixes = clock.starts, None
        if not counted.all() or (times[1:] < times[:-1]).any() or self.blocks:
            order = np.argsort(times, kind="stable")
            order = order[counted[order]]
            prefixes = self.blocks.prefixes(columns["input"], order) if self.blocks else None
            times[: len(order)] = times[order]
            times = times[: len(order)]
            for field in columns:
                columns[field] = columns[field][order]
        input, output, cached = columns["input"], columns["output"], columns.get("cached")
        self._check_lengths(input, output)
        if times[-1] - times[0] < 1e-6:
            self._too_few()
        notes = list(unserved.notes(unserved.fill_requests(columns)))
        if step := self._rounding(times, clock):
            periods.spread(times, step)
            notes.append(
                f"The log's times are rounded to {step:,.0f} s, so the requests of each period are "
                "spread over it at random. Bursts within one are not seen."
            )
        times -= (first := float(times[0]))
        # An epoch value in a float is exact to about a microsecond.
        np.round(times, 6, out=times)
        if prefixes:
            cached = cached_tokens(prefixes, input)
        elif cached is not None:
            np.minimum(cached, input, out=cached)
        for column in (column for column in (times, input, output, cached) if column is not None):
            column.flags.writeable = False
        about = self._about(clock, first, notes, unused=("end",))
        name = self.records.path.name
        return Trace(name, times, input, output, cached, prefixes=prefixes, step=step, **about)

    def _rounding(self, times: FloatArray, clock: Clock) -> float:
        """The seconds that times were rounded to, or 0. A synthetic trace's offsets are exact."""
        if clock.offset is None and (unit_in(self.titles["time"]) or 0) < periods.MINUTE:
            return 0
        return periods.rounding(times, clock.offset)

    def _totals(self, columns: dict[str, IntArray], counted: BoolArray, clock: Clock) -> Totals:
        is_counted, ends = "requests" in self.titles, self._ends(clock)
        filled = counted & (is_counted | (columns["input"] + columns["output"] > 0))
        self.skipped["with no requests"] += int(counted.sum() - filled.sum())
        rows = {field: column[filled].astype(float) for field, column in columns.items()}
        if not is_counted:
            rows["requests"] = unserved.relative_sizes(rows)
        failed, served = rows.pop("failed", None), unserved.is_served(rows)
        of_served = {field: column[served] for field, column in rows.items()}
        if is_counted:
            checks.check_sums(of_served, self.titles, self.place)
        checks.check_repeats(clock.starts[filled][served], of_served, self.place)
        made_up = unserved.fill_totals(rows, failed)
        notes = unserved.notes(made_up if is_counted else 0)
        first = float(clock.starts[filled].min())
        unused = ("blocks", "end") if clock.ends is None else ("blocks",)
        totals = Totals(
            self.records.path.name,
            start=clock.starts[filled] - first,
            end=ends[filled] - first,
            covers=(float(clock.starts.min()) - first, float(ends.max()) - first),
            requests=rows["requests"],
            is_counted=is_counted,
            input=rows["input"],
            output=rows["output"],
            cached=np.minimum(rows["cached"], rows["input"]) if "cached" in rows else None,
            **self._about(clock, first, notes, unused),
        )
        return totals.checked(self.place) if is_counted else totals

    def _ends(self, clock: Clock) -> FloatArray:
        starts = clock.starts
        if clock.ends is not None and (widths := clock.ends - starts).any():
            for row in np.flatnonzero((widths < 0) | (widths > MAX_YEARS * 365 * DAY))[:1]:
                cause = f'"{self.titles["end"]}" is not the end of the period in row {row + 1:,}.'
                raise InputError(cause, place=self.place)
            return np.where(widths > 0, clock.ends, starts + widths.max())
        steps = np.diff(np.unique(starts))
        if "requests" not in self.titles and (self.may_be_totals or not steps.size):
            # Anthropic's export has these periods, and leaves out the idle ones.
            return starts + (periods.whole_period(starts, clock.offset) or periods.MINUTE)
        if not steps.size:
            raise InputError("has totals of one period. Add a column end_time.", place=self.place)
        return starts + float(steps.min())

    def _about(
        self, clock: Clock, first: float, notes: Iterable[str], unused: tuple[str, ...]
    ) -> dict[str, Any]:
        """The fields that `Trace` and `Totals` share. `unused` columns are reported as unread."""
        unused = unused if self.times.uses_date else (*unused, "date")
        known = [self.titles[field] for field in unused if field in self.titles]
        unread = unread_notes([*known, *self.records.unread])
        return {
            "skipped": dict(+self.skipped),
            "starts_at": None if clock.offset is None else (first + clock.offset) % DAY,
            "first_date": clock.date_of(first),
            "doubt": clock.doubt,
            "warnings": (*self.records.notes(), *self.selection.notes(), *notes, *unread),
        }

    def _check_lengths(self, input: IntArray, output: IntArray) -> None:
        if max(input.max(), output.max()) > MAX_TOKENS:
            cause = f"has a request of more than {MAX_TOKENS:,} tokens."
            raise self.too_long or InputError(cause, place=self.place)
        if (median := np.median(input)) > periods.LONGEST_MEDIAN_INPUT:
            cause = f"has {median:,.0f} input tokens in its median row, too many for a request."
            raise InputError(f"{cause} {checks.ADD_COUNT}", place=self.place)

    def _too_few(self) -> NoReturn:
        reasons = [f"{count:,} {reason}" for reason, count in (+self.skipped).items()]
        more = f" Rows skipped: {listed(reasons)}." if reasons else ""
        raise InputError(f"needs two requests at different times.{more}", place=self.place)
