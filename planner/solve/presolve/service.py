"""One service's columns, from its phases: one pool, separate pools, or both."""

from collections.abc import Iterator, Sequence

import numpy as np

from planner.physics.arrays import FloatArray
from planner.physics.operators import Timing
from planner.solve.columns import (
    NO_COLUMNS,
    Columns,
    has_role,
    joined,
    replicas_needed,
    whole_pools,
)
from planner.solve.constraints import SHARED, without
from planner.solve.limits import Limits, Only
from planner.solve.presolve.mixing import mixable
from planner.solve.presolve.pairing import fewest_gpus, paired
from planner.solve.presolve.phase import Phase
from planner.spec.choices import ROLES
from planner.spec.errors import InputError
from planner.spec.question import Question


class Service:
    def __init__(self, question: Question, timing: Timing, *, in_fleet: bool) -> None:
        """The one pool comes first among `phases`, and decode before prefill."""
        self._question = question
        self._columns: dict[str, Columns] = {}
        ways = [[Phase(question, timing)]] if question.arrangements != ("split",) else []
        if "split" in question.arrangements:
            ways.append([Phase(question.phase(role), timing) for role in ("decode", "prefill")])
        self.phases = [p for way in ways if all(len(p.layouts) for p in way) for p in way]
        if not self.phases:
            place = f'service "{question.service.name}"' if in_fleet else None
            raise InputError(f"no layout has these settings: {ways[0][0].why_empty()}", place=place)
        for phase in self.phases if in_fleet else ():
            # A fleet's targets are fixed, so its points are all that need be kept.
            phase.freeze(Limits.of(question))

    def ask(self, question: Question) -> None:
        self._question, self._columns = question, {}
        for phase in self.phases:
            phase.question = question.phase(phase.role) if phase.question.is_phase else question

    def phase_of(self, column: np.void) -> Phase:
        return next(phase for phase in self.phases if phase.role == ROLES[column["role"]])

    def columns(self, limits: Limits, only: Only) -> Columns:
        """The pools that serve a phase alone."""
        limits = without(limits, *SHARED)
        if (key := repr((limits, only))) not in self._columns:
            self._columns[key] = joined(*self._alone(limits, only))
        return self._columns[key]

    def mixable(self, limits: Limits, only: Only, cuts: Sequence[float], relaxed: bool) -> Columns:
        """Those, and the pools that share a phase."""
        limits = without(limits, *SHARED)
        if (key := repr((limits, only, cuts, relaxed))) not in self._columns:
            points = joined(*self._one_pool(limits, only), *self._separate(limits, only))
            columns = mixable(points, limits, self._question.offers, cuts, relaxed)
            alone = self.columns(limits, only)
            exact = alone.compress(alone["kind"] > 0) if limits.users or not relaxed else NO_COLUMNS
            self._columns[key] = joined(columns, exact)
        return self._columns[key]

    def settled(
        self, pools: Columns, shares: FloatArray, limits: Limits, only: Only | None
    ) -> tuple[Columns, list[float]]:
        """Chosen pools, prefill first, each as quick as its GPUs allow; and their shares."""
        order = np.lexsort((-shares, ~has_role(pools, "prefill")))
        pools = pools.take(order)
        for at in range(len(pools) * limits.has_demand):
            # Under users, a decode pool that was quicker would need more prefill.
            if not (limits.users and pools["kind"][at] and has_role(pools, "decode")[at]):
                beside = pools.compress(pools["role"] != pools["role"][at])
                own = slice(at, at + 1)
                pools[own] = self.phase_of(pools[at]).settled(pools[own], beside, limits, only)
        return pools, shares[order].tolist()

    def label(self, column: np.void) -> str:
        phase = self.phase_of(column)
        pool = phase.layouts.deployment(int(column["layout"]), phase.role, int(column["first"]))
        count = f"x{column['replicas']}" if column["replicas"] else "part" * int(column["part"])
        settings = f"{pool.engine} {pool.ways} {pool.weight_dtype} kv {pool.kv_dtype}"
        name = self._question.service.name[:40]
        return f"{name} {pool.role} {pool.gpu} {settings} b{pool.batch} {count}"

    def _one_pool(self, limits: Limits, only: Only) -> list[Columns]:
        phase = self.phases[0]
        return [] if only.split or phase.question.is_phase else [phase.points(limits, only)]

    def _separate(self, limits: Limits, only: Only) -> list[Columns]:
        """The points of prefill and of decode, or none."""
        if only.split is False or not self.phases[-1].question.is_phase:
            return []
        decode = self.phases[-2].points(limits, only)
        return [self.phases[-1].points(limits, only), decode] if len(decode) else []

    def _alone(self, limits: Limits, only: Only) -> Iterator[Columns]:
        one_pool, separate = self._one_pool(limits, only), self._separate(limits, only)
        if not limits.has_demand:
            yield from (*one_pool, *separate)
            return
        offers = self._question.offers
        for points in one_pool:
            pools = whole_pools(points, replicas_needed(limits, points, limits.ttft))
            yield fewest_gpus(pools, offers, limits)
        if separate:
            yield paired(separate[0], separate[1], limits, offers)
