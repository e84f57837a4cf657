"""Runs the physics for presolve: each layout's memory, and its times at any batch."""

import numpy as np
from numpy.typing import NDArray

from planner.engines.memory import budget_of
from planner.engines.rules import transfer_kinds
from planner.physics.arrays import FloatArray, IntArray, Number
from planner.physics.budget import CacheLoad
from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.physics.prefix_cache import serve_cached
from planner.physics.reuse import reuse_of
from planner.physics.serving import kv_transfer_time, serve
from planner.solve.columns import COLUMN, TIMES, Columns
from planner.solve.evaluate.confidence import margins_for
from planner.solve.limits import SLACK
from planner.solve.space import MAX_BATCH, batch_limit, requests_on
from planner.spec.choices import ROLES, CacheSplit
from planner.spec.question import Question

SPAN = np.dtype(
    [(f, float) for f in TIMES] + [(f, np.int32) for f in ("layout", "first", "last")], align=True
)

Spans = NDArray[np.void]
"""Records of one layout's batches from `first` to `last`, with the least that its times take."""

# Rows to evaluate at once, so that the intermediate arrays stay in the processor's cache.
_CHUNK = 8192
_STEPS_OF_SLOTS = 8


class Candidates:
    def __init__(
        self, question: Question, layouts: Layouts, timing: Timing, split: CacheSplit = "fitted"
    ) -> None:
        workload = question.service.workload
        self.layouts, self.timing, self._question = layouts, timing, question
        self._hits_vary = reuse_of(workload) is not None

        self._margins: dict[str, FloatArray] = {}
        if question.service.targets.confidence:
            m = margins_for(question, layouts, timing)
            # A link's share of the time is no less sure for the time being unsure.
            each = (m.tpot, m.ttft, m.of_prefill(workload.role), m.cycle, m.cycle)
            self._margins = {
                t: np.broadcast_to(v, len(layouts)) for t, v in zip(TIMES, each, strict=True)
            }

        self.memory = budget_of(layouts, CacheLoad.of(workload, split))
        self.batch_limit = batch_limit(layouts, requests_on(layouts, question))
        self._every_point: tuple[Spans, IntArray] | None = None
        if timing.is_measured:
            self.batch_limit = self._largest_measured_batch()
            whole = spans_of(np.arange(len(layouts)), np.ones_like(layouts.tp), self.batch_limit)
            points, starts = points_of(whole)
            self._every_point = self.timed(points), starts
        self.batch_that_fits: IntArray = self.memory.largest_batch().astype(np.int64)

        self._facts = facts = np.zeros(len(layouts), dtype=COLUMN)
        for name in ("gpu", "size", "tp", "dp", "pp"):
            facts[name] = getattr(layouts, name)
        facts["layout"], facts["need"] = np.arange(len(layouts)), np.inf
        facts["role"] = ROLES.index(workload.role)
        if question.is_phase:
            facts["pair_key"] = transfer_kinds(layouts, across_types=question.mixes) + 1
            facts["kv_transfer"] = kv_transfer_time(timing(layouts), workload.input)

    def fitting(self) -> Columns:
        """The layouts that hold one request in memory, with no times."""
        return self._facts.compress(self.batch_that_fits > 0)

    def with_memory(self, points: Columns) -> Columns:
        """Fills in `overflow`. Spans need none, since they end at the last batch that fits."""
        memory = self.memory.take(points["layout"])
        peak = np.maximum(memory.used_at(points["first"]), memory.loading)
        points["overflow"] = peak - memory.total * SLACK
        return points

    def described(self, spans: Spans) -> Columns:
        """Timed spans, as columns with no replicas yet."""
        columns = self._facts.take(spans["layout"])
        for name in SPAN.names or ():
            columns[name] = spans[name]
        return columns

    def at(self, layout: IntArray, batch: IntArray, rate: Number = 0) -> Columns:
        points = self.described(self.timed(spans_of(layout, batch, batch)))
        points["longest_cycle"], points["rate"] = points["cycle"], rate
        return self.with_memory(points)

    def launchable(self, layout: int, at_least: int = 0) -> Columns:
        """A layout at each batch that fits. The search stops at the prompts that fill one step,
        but a prefill pool needs more slots to fill its steps with short prompts."""
        has_slots = self._question.service.workload.role == "prefill" and not self._every_point
        searched = self.batch_limit[layout] * (_STEPS_OF_SLOTS if has_slots else 1)
        largest = min(searched, self.batch_that_fits[layout], MAX_BATCH)
        batches = np.arange(1, max(largest, at_least) + 1)
        return self.at(np.full_like(batches, layout), batches)

    def timed(self, spans: Spans) -> Spans:
        """The spans with the times of their first batch. Those given may be overwritten."""
        if self._every_point:
            points, starts = self._every_point
            found: Spans = points.take(starts[spans["layout"]] + spans["first"] - 1)
            found["last"] = spans["last"]
            return found
        for start in range(0, len(spans), _CHUNK):
            part = spans[start : start + _CHUNK]
            layouts = self.layouts.take(part["layout"].copy())
            requests = requests_on(layouts, self._question)
            operators, batch = self.timing(layouts), part["first"].astype(float)
            if self._hits_vary:
                workload, memory = self._question.service.workload, self.memory.take(part["layout"])
                serving, _ = serve_cached(operators, requests, workload, memory, batch)
            else:
                serving = serve(operators, requests, batch)
            part["tpot"], part["ttft"] = serving.tpot, serving.ttft
            part["prefill"], part["cycle"] = serving.prefill, serving.cycle
            part["link"] = np.maximum(serving.traffic.scale_up, serving.traffic.network)
            for time, margin in self._margins.items():
                part[time] *= margin[part["layout"]]
        return spans

    def best_case(self, spans: Spans) -> Spans:
        """The spans with the least that each time takes over them."""
        if not self.timing.is_measured:
            return self.timed(spans)
        points, starts = points_of(spans)
        points = self.timed(points)
        for time in TIMES:
            spans[time] = np.minimum.reduceat(points[time], starts)
        return spans

    def _largest_measured_batch(self) -> IntArray:
        """The largest batch that the kernel tables cover, bisected for all layouts at once."""
        rows = np.arange(len(self.layouts))
        low, high = np.ones_like(self.batch_limit), self.batch_limit
        while (low < high).any():
            middle = (low + high + 1) // 2
            known = ~np.isnan(self.timed(spans_of(rows, middle, middle))["cycle"])
            low, high = np.where(known, middle, low), np.where(known, high, middle - 1)
        return low


def points_of(spans: Spans) -> tuple[Spans, IntArray]:
    """Each batch of the spans as a span of its own, and where each span's run of them starts."""
    widths = spans["last"] - spans["first"] + 1
    starts = np.cumsum(widths) - widths
    batch = np.arange(widths.sum()) + np.repeat(spans["first"] - starts, widths)
    return spans_of(np.repeat(spans["layout"], widths), batch, batch), starts


def spans_of(layout: IntArray, first: IntArray, last: IntArray) -> Spans:
    """Spans that are not timed yet; until they are, their cycle is infinite."""
    spans = np.zeros(len(layout), dtype=SPAN)
    spans["layout"], spans["first"], spans["last"] = layout, first, last
    spans["cycle"] = np.inf
    return spans
