"""One service's columns: its aggregated pools, its disaggregated ones, or both."""

from collections.abc import Iterator, Sequence
from copy import copy

import numpy as np

from planner.physics.arrays import FloatArray
from planner.physics.operators import Timing
from planner.solve.columns import (
    NO_COLUMNS,
    Columns,
    has_role,
    is_disaggregated,
    joined,
    replicas_needed,
    whole_pools,
)
from planner.solve.constraints import SHARED, without
from planner.solve.limits import Limits, Only
from planner.solve.presolve import unreduced
from planner.solve.presolve.least_bills import LeastBills
from planner.solve.presolve.mixing import mixable
from planner.solve.presolve.pairing import decode_pools, fewest_gpus, paired, pairs
from planner.solve.presolve.phase import Phase
from planner.solve.problem import Problem
from planner.spec.choices import ROLES
from planner.spec.errors import InputError
from planner.spec.pool import Pool
from planner.spec.question import Question


class NoLayoutError(InputError):
    """No engine starts any layout with the settings that were asked for."""

    def __init__(self, why: str, place: str | None) -> None:
        super().__init__(f"no layout has these settings: {why}", place=place)
        self.why = why


class Service:
    def __init__(self, question: Question, timing: Timing, *, in_fleet: bool = False) -> None:
        """`phases` has the aggregated pool's candidates first, then decode's, then prefill's."""
        self.question, self.phases = _in_default_space(question.unwidened(), timing)
        self._columns: dict[str, Columns] = {}
        if not self.phases:
            first = self.question
            first = first.phase("decode") if first.arrangements == ("split",) else first
            place = f'service "{question.service.name}"' if in_fleet else None
            raise NoLayoutError(Phase(first, timing).why_empty(), place)
        for phase in self.phases if in_fleet and question.presolve else ():
            # A fleet's SLOs are fixed, so only the points that meet them need stay in memory.
            phase.freeze(Limits.of(question))

    def for_question(self, question: Question) -> "Service":
        """With the same timed layouts, for a question that differs only in limits and prices."""
        other = copy(self)
        other.question = question.widened() if self.question.was_widened else question
        other.phases = [phase.for_question(other.question) for phase in self.phases]
        other._columns = {}
        return other

    def phase_of(self, column: np.void) -> Phase:
        return next(phase for phase in self.phases if phase.role == ROLES[column["role"]])

    def columns(self, limits: Limits, only: Only, problem: Problem) -> Columns:
        """The pools that serve a phase alone."""
        limits = without(limits, *SHARED)
        if problem.presolve == "off":
            return unreduced.pools(self._phases(only), limits, only, problem)
        if (key := repr((limits, only))) not in self._columns:
            self._columns[key] = joined(*self._undominated_pools(limits, only))
        return self._columns[key]

    def mixable(
        self, limits: Limits, only: Only, problem: Problem, cuts: Sequence[float], relaxed: bool
    ) -> Columns:
        """Those, and the pools that share a phase with other GPU types."""
        limits, is_reduced = without(limits, *SHARED), problem.presolve != "off"
        if (key := repr((limits, only, cuts, relaxed, is_reduced))) not in self._columns:
            alone = self.columns(limits, only, problem)
            if is_reduced:
                points = joined(*self._aggregated(limits, only), *self._disaggregated(limits, only))
                is_exact = limits.is_closed or not relaxed
                alone = alone.compress(is_disaggregated(alone)) if is_exact else NO_COLUMNS
            else:
                points = unreduced.points(self._phases(only), limits, only)
            shared = mixable(points, limits, self.question.offers, cuts, relaxed, is_reduced)
            self._columns[key] = joined(shared, alone)
        return self._columns[key]

    def fastest(
        self, pools: Columns, shares: FloatArray, limits: Limits, only: Only | None
    ) -> list[tuple[np.void, float]]:
        """The chosen pools with their shares, prefill first, each at the lowest latency that its
        GPUs allow. Many layouts and batches tie in cost, and this breaks the tie."""
        order = np.lexsort((-shares, ~has_role(pools, "prefill")))
        pools = pools.take(order)
        for at in range(len(pools)) if limits.has_demand else ():
            # With a fixed number of users, a faster decode pool would need more prefill.
            if not (limits.users and pools["pair_key"][at] and has_role(pools, "decode")[at]):
                other_phase = pools.compress(pools["role"] != pools["role"][at])
                phase, pool = self.phase_of(pools[at]), slice(at, at + 1)
                pools[pool] = phase.fastest(pools[pool], other_phase, limits, only)
        return list(zip(pools, shares[order].tolist(), strict=True))

    def with_batch_limit(self, column: np.void, share: float, limits: Limits) -> Pool:
        """The pool with its `batch_limit`, the cap that a launch sets."""
        phase = self.phase_of(column)
        cap = phase.batch_cap(column, limits)
        limit = {"batch_limit": cap, "load_at_limit": phase.load_at(column, cap)}
        return phase.pool(column, share, limits.population).model_copy(update=limit)

    def label(self, column: np.void) -> str:
        phase = self.phase_of(column)
        pool = phase.layouts.deployment(int(column["layout"]), phase.role, int(column["first"]))
        count = f"x{column['replicas']}" if column["replicas"] else ""
        settings = f"{pool.engine} {pool.ways} {pool.weight_dtype} kv {pool.kv_dtype}"
        if pool.chunk_tokens:
            settings += f" chunk {pool.chunk_tokens}"
        name, mixed = self.question.service.name[:40], "mixed" if column["mixed"] else ""
        return f"{name} {pool.role} {pool.gpu} {settings} b{pool.batch} {count} {mixed}"

    def _phases(self, only: Only) -> list[Phase]:
        return [phase for phase in self.phases if only.split in (None, phase.question.is_phase)]

    def _aggregated(self, limits: Limits, only: Only) -> list[Columns]:
        phase = self.phases[0]
        return [] if only.split or phase.question.is_phase else [phase.points(limits, only)]

    def _disaggregated(self, limits: Limits, only: Only) -> list[Columns]:
        """The points of prefill and of decode, or none."""
        if only.split is False or not self.phases[-1].question.is_phase:
            return []
        decode = self.phases[-2].points(limits, only)
        return [self.phases[-1].points(limits, only), decode] if len(decode) else []

    def _undominated_pools(self, limits: Limits, only: Only) -> Iterator[Columns]:
        aggregated, phases = self._aggregated(limits, only), self._disaggregated(limits, only)
        if not limits.has_demand:
            yield from (*aggregated, *phases)
            return
        offers = self.question.offers
        for points in aggregated:
            pools = whole_pools(points, replicas_needed(limits, points, limits.ttft))
            yield fewest_gpus(pools, offers, limits)
        if phases:
            decoders = decode_pools(phases[1], phases[0], limits)
            yield paired(phases[0], self.phases[-2].with_replies(decoders, limits), limits, offers)


def _in_default_space(question: Question, timing: Timing) -> tuple[Question, list[Phase]]:
    """Search tested layouts, and widen to all aggregated ones only if none of those holds the
    model.

    Only memory decides. If an SLO, the demand or a limit did, asking for more could cost less.
    """
    if question.layouts == "tested":
        phases = _tested_phases(question, timing)
        if _holds_model(phases):
            return question, phases
        any_size = question.model_copy(update={"largest_replica": None})
        if question.largest_replica and _holds_model(_tested_phases(any_size, timing)):
            return question, phases
        question = question.widened()
    return question, _phases(question, timing)


def _phases(question: Question, timing: Timing) -> list[Phase]:
    """Those of each arrangement that has layouts for all of its phases."""
    arrangements = [[question]] if question.arrangements != ("split",) else []
    if "split" in question.arrangements:
        arrangements.append([question.phase("decode"), question.phase("prefill")])
    built = ([Phase(pool, timing) for pool in pools] for pools in arrangements)
    return [phase for phases in built if all(len(p.layouts) for p in phases) for phase in phases]


def _tested_phases(question: Question, timing: Timing) -> list[Phase]:
    try:
        return _phases(question, timing)
    except InputError:
        # Kernel tables may cover none of the tested layouts, and yet some other.
        return []


def _holds_model(phases: Sequence[Phase]) -> bool:
    """Whether some pool, or pair of pools, fits in memory on instances that are sold."""
    if not phases:
        return False
    offers = phases[0].question.offers
    bills = LeastBills(offers)
    if not phases[0].question.is_phase:
        pools = phases[0].candidates.fitting()
        if np.isfinite(bills.of_pool(pools["gpu"], pools["size"], pools["size"])).any():
            return True
    pools = joined(*(phase.candidates.fitting() for phase in phases if phase.question.is_phase))
    prefill, decode = map(pools.take, pairs(pools, Limits()))
    bill = bills.of_pair(prefill["gpu"], prefill["size"], decode["gpu"], decode["size"])
    # With no fabric, both pools must be in one machine.
    reach = np.array([np.inf if offer.gpu.nic_gb_s else offer.gpu.island for offer in offers])
    in_reach = prefill["size"] + decode["size"] <= reach[prefill["gpu"]]
    return bool((np.isfinite(bill) & in_reach).any())
