"""Checked, costed plans for one question, under its own limits or others."""

import math
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.physics.jobs import conversation_time, job_time
from planner.physics.operators import Timing
from planner.solve import check
from planner.solve.columns import NO_COLUMNS, Columns, gpus_of, groups, joined, sized
from planner.solve.constraints import sharing
from planner.solve.cpsat import OutOfTimeError
from planner.solve.evaluate.costing import costed, empty_plan
from planner.solve.jobs import cheapest_job
from planner.solve.limits import ANY, SLACK, Limits, Only
from planner.solve.model import Allocation, Model, Problem
from planner.solve.objectives import Clock, Search, least_with
from planner.solve.presolve.mixing import FIRST_CUTS, cuts_for
from planner.solve.presolve.service import Service
from planner.spec.base import Progress
from planner.spec.plan import Plan, Pool, Status
from planner.spec.question import Question
from planner.spec.scenario import USUAL_ERROR
from planner.spec.units import HOUR

MIXING_SERVICES = 3
"""How many of a fleet's services may mix GPU types. Each one more makes the proof much longer."""

RENTABLE_GPUS = 72
"""One NVLink rack, the most that is rented as a unit."""

NEGLIGIBLE = 0.03
_REFINEMENTS = 4
_SHORT_EFFORT = 0.2


class Solver:
    """Nothing leaves here that has not passed the independent check.

    Wherever `limits` are given, they are all those of a single service, or a fleet's shared ones.
    """

    def __init__(
        self,
        questions: Sequence[Question],
        timing: Timing,
        progress: Progress | None = None,
        built: dict[tuple[str, str], Service] | None = None,
    ) -> None:
        """`built` keeps a fleet's services, by name and space, for its other solvers."""
        self.timing, self.is_fleet = timing, len(questions) > 1 or built is not None
        self.services: list[Service] = []
        built = {} if built is None else built
        for done, question in enumerate(questions, start=1):
            if (key := (question.service.name, question.layouts)) not in built:
                built[key] = Service(question, timing, in_fleet=self.is_fleet)
            self.services.append(built[key])
            if progress and self.is_fleet:
                progress(done, len(questions) + 1)
        self.ask(questions)

    def ask(self, questions: Sequence[Question]) -> None:
        """Turn to questions that differ from the first only in their limits and prices."""
        self.questions, self.question = questions, questions[0]
        self._clock = Clock(self.question.time_limit)
        self._found: dict[str, Allocation | None] = {}
        self.limits = Limits.of(self.question)
        if self.is_fleet:
            self.limits = sharing(Limits(memory=False), self.limits)
        for question, service in zip(questions, self.services, strict=True):
            service.ask(question)

    def of_services(self, services: Sequence[int]) -> "Solver":
        """A fleet of some of the services, which shares their columns and the time that is left."""
        part = copy(self)
        part.services, part._found = [self.services[i] for i in services], {}
        part.questions = [self.questions[i] for i in services]
        return part

    def plan(
        self,
        limits: Limits | None = None,
        only: Only = ANY,
        *,
        explain: bool = False,
        within: float | None = None,
    ) -> Plan | None:
        """The cheapest plan. `explain` adds what caps its batch.

        With no demand it has the lowest bill at which a token costs `within` a share of the least;
        by default, the question's share.
        """
        limits = limits or self.limits
        if (found := self._chosen(limits, only, within)) is None:
            return None
        plan = self._checked(found, limits, only, explain)
        if found.proven:
            return plan
        least = self._value(found, limits)
        bound = plan.cost * min(found.bound / least, 1) if least else 0.0
        return plan.model_copy(update={"lower_bound": bound})

    def lowest_bill(self) -> Plan | None:
        """With no demand: of the plans with the lowest bill, the cheapest per token."""
        found = self._lowest_bill(self.limits, ANY)
        return found and self._checked(found, self.limits, ANY, explain=False)

    def fewest_gpus(self) -> Plan | None:
        """With no demand: of the plans on the fewest GPUs, the cheapest per token at their bill."""
        found = self._search(self.limits).fewest_gpus(self._single_replicas(self.limits, ANY))
        if found is None:
            return None
        return self.plan(replace(self.limits, max_gpus=found.gpus, budget=found.cost), within=0)

    def cost(self, limits: Limits) -> float:
        """That of the cheapest plan, in a unit that is only for comparing one with another."""
        found = self._best(limits, ANY)
        return self._value(found, limits) if found else math.inf

    def has_plan(self, limits: Limits, only: Only = ANY) -> bool:
        if limits.requests:
            return bool(cheapest_job(self._search(limits), self._columns(limits, only), first=True))
        ways = (False, True) if only.split is None and not self.is_fleet else (only.split,)
        for split in ways:
            columns = self._single_replicas(limits, replace(only, split=split))
            if self._search(limits).cheapest(columns, first=True):
                return True
        return any(self._mixed(limits, only, n, None, first=True) for n in self._mixing(limits))

    def may_have_plan(self, limits: Limits, only: Only = ANY) -> bool:
        """A bound that needs no model: where it is false, there is no plan."""
        if limits.requests or self._mixing(limits):
            return self.has_plan(limits, only)
        search = self._search(limits)
        ways = (self._single_replicas(limits, replace(only, split=way)) for way in (False, True))
        return any(len(search.usable(columns)) for columns in ways)

    def soon_finds_plan(self, limits: Limits) -> bool:
        """Near its limits, a fleet could take minutes to prove that it has none."""
        if not self.is_fleet:
            return self.has_plan(limits)
        mixing = next(iter(self._mixing(limits)), 0)
        try:
            return bool(self._mixed(limits, ANY, mixing, None, first=True, effort=_SHORT_EFFORT))
        except OutOfTimeError:
            return False

    def with_more_stock(self, stock: Mapping[str, int], below: float) -> tuple[float, bool]:
        """The least dollars an hour that a short search finds, and whether they are proven."""
        limits = replace(self.limits, stock=stock)
        if not self.is_fleet:
            return self.cost(limits), True
        mixing = next(iter(self._mixing(limits)), 0)
        found = self._mixed(limits, ANY, mixing, below, effort=_SHORT_EFFORT, ties=False)
        return (found.cost, found.proven) if found else (below, True)

    def pools(self, limits: Limits, only: Only) -> Columns:
        """The columns of the cheapest plan, if there is one."""
        found = self._best(limits, only)
        return found.pools if found else NO_COLUMNS

    def least_time(self, time: Literal["tpot", "ttft"], only: Only) -> float:
        """No plan of a single service is quicker."""
        idle = {"tpot": "prefill", "ttft": "decode"}[time]
        phases = (phase for phase in self.services[0].phases if phase.role != idle)
        return min(phase.least_time(time, self.limits, only) for phase in phases)

    def room(self, limits: Limits) -> IntArray:
        return self._search(limits).problem.room()

    def mps(self) -> str:
        """The model whose optimum is the question's plan."""
        if (found := self._chosen(self.limits, ANY, None)) is None:
            raise RuntimeError("a question with no plan has no model to export")
        search = self._search(self.limits)
        model = Model(search.problem, found.among, lambda c: self.services[c["service"]].label(c))
        if not search.problem.has_demand:
            model.cost_of_a_request_at_most(found.per_request)
        return model.program.mps("dollars per hour", model.cost)

    def without(self, gpus: Collection[str]) -> Only:
        return Only(gpus=frozenset(o.gpu.name for o in self.question.offers) - set(gpus))

    def empty_plan(self, status: Status) -> Plan:
        return empty_plan(self.questions, status)

    def _each(self, limits: Limits) -> list[Limits]:
        return (
            [sharing(Limits.of(q), limits) for q in self.questions] if self.is_fleet else [limits]
        )

    def _search(self, limits: Limits) -> Search:
        names = [question.service.name for question in self.questions]
        return Search(Problem(names, self._each(limits), self.question.offers), self._clock)

    def _columns(self, limits: Limits, only: Only) -> Columns:
        each = zip(self.services, self._each(limits), strict=True)
        return _numbered([service.columns(own, only) for service, own in each])

    def _single_replicas(self, limits: Limits, only: Only) -> Columns:
        columns = self._columns(limits, only)
        columns["replicas"] = np.maximum(columns["replicas"], 1)
        return columns

    def _value(self, found: Allocation, limits: Limits) -> float:
        if limits.requests:
            floor = conversation_time(limits.conversation, found.pools["cycle"].sum())
            seconds = job_time(limits.requests, found.rate, limits.startup, floor)
            return found.cost * float(seconds) / HOUR
        return found.cost if self._each(limits)[0].has_demand else found.per_request

    def _chosen(self, limits: Limits, only: Only, within: float | None) -> Allocation | None:
        best = self._best(limits, only)
        if best is None or not best.proven or limits.requests or self._each(limits)[0].has_demand:
            return best
        if within is not None or not self.question.keeps_it_small:
            within = self.question.within if within is None else within
            return self._nearly_best(limits, only, best, within)
        found = self._nearly_best(limits, only, best, USUAL_ERROR, NEGLIGIBLE)
        # Fewer GPUs of a more expensive type would be no easier to rent.
        capped = replace(limits, max_gpus=RENTABLE_GPUS, budget=found.cost)
        if found.gpus > RENTABLE_GPUS and (best := self._best(capped, only)):
            return self._nearly_best(capped, only, best, USUAL_ERROR, NEGLIGIBLE)
        return found

    def _nearly_best(
        self, limits: Limits, only: Only, best: Allocation, within: float, negligible: float = 0.0
    ) -> Allocation:
        """The lowest bill `within` a share of the best cost per token. A plan that only just gets
        within it gives way to a lower bill, if it saves a `negligible` share beside that."""
        if not (within and best.cost):
            return best
        lowest = self._lowest_bill(limits, only) or best
        if lowest.per_request <= best.per_request * (1 + within) * SLACK:
            return lowest
        # A higher bill than the lowest must buy a clearly cheaper token.
        clearly = lowest.per_request * (1 - min(within, USUAL_ERROR))
        found = self._lowest_at(limits, only, best, min(best.per_request * (1 + within), clearly))
        dollars = min(found.per_request * (1 + negligible), clearly)
        if dollars > best.per_request * (1 + within):
            return self._lowest_at(limits, only, found, dollars)
        return found

    def _lowest_at(
        self, limits: Limits, only: Only, known: Allocation, dollars: float
    ) -> Allocation:
        """The lowest bill at which a request costs at most `dollars`, if it is below the known."""
        limits = replace(limits, budget=known.cost)
        found = self._search(limits).lowest_bill_within(self._columns(limits, only), dollars)
        if found is None or found.cost * SLACK >= known.cost:
            return known
        return self._best(replace(limits, budget=found.cost), only) or found

    def _lowest_bill(self, limits: Limits, only: Only) -> Allocation | None:
        found = self._search(limits).cheapest(self._single_replicas(limits, only), ties=False)
        return found and self._best(replace(limits, budget=found.cost), only)

    def _best(self, limits: Limits, only: Only) -> Allocation | None:
        if (key := repr((limits, only))) not in self._found:
            self._found[key] = self._solved(limits, only)
        return self._found[key]

    def _solved(self, limits: Limits, only: Only) -> Allocation | None:
        search, columns = self._search(limits), self._columns(limits, only)
        if limits.requests:
            return cheapest_job(search, columns)
        if not search.problem.has_demand:
            return search.cheapest_per_request(columns)
        # A plan that mixes nothing is quick to find, and stands if the time runs out.
        found = search.cheapest(columns)
        for mixing in self._mixing(limits):
            try:
                found = self._mixed(limits, only, mixing, found and found.cost) or found
            except OutOfTimeError as stop:
                if found is None:
                    raise
                return found._replace(bound=stop.bound, proven=False)
            if found:
                break
        return found

    def _mixing(self, limits: Limits) -> list[int]:
        """How many services may mix. All of them may, before there is said to be no plan."""
        count = len(self.services)
        shares_phases = self.question.mixes and not self.question.one_type_a_phase
        if not (shares_phases and self._each(limits)[0].has_demand):
            return []
        return (
            [count] if self.question.mix or count <= MIXING_SERVICES else [MIXING_SERVICES, count]
        )

    def _mixed(
        self, limits: Limits, only: Only, mixing: int, below: float | None, **how: Any
    ) -> Allocation | None:
        """The cheapest plan that costs less than `below`, if the dearest services may mix."""
        search, each = self._search(limits), self._each(limits)
        unmixed = [
            service.columns(own, only) for service, own in zip(self.services, each, strict=True)
        ]
        cuts = dict.fromkeys(_dearest(unmixed, search.problem, mixing), FIRST_CUTS)

        def solved(relaxed: bool) -> Allocation | None:
            tables = [
                self.services[i].mixable(each[i], only, cuts[i], relaxed) if i in cuts else own
                for i, own in enumerate(unmixed)
            ]
            return search.least_cost(search.usable(_numbered(tables)), below, **how)

        for _ in range(_REFINEMENTS):
            if (found := solved(relaxed=True)) is None:
                return None
            pools, _ = _sharing_phases(found.pools)
            more = {i: cuts_for(pools.compress(pools["service"] == i), each[i]) for i in cuts}
            if not any(more.values()):
                return found
            cuts, bound = {i: (*cuts[i], *more[i]) for i in cuts}, found.bound
        if (found := solved(relaxed=False)) is None:
            raise OutOfTimeError(bound)
        return found._replace(bound=bound, proven=found.cost <= bound * (1 + 1e-9))

    def _checked(self, found: Allocation, limits: Limits, only: Only, explain: bool) -> Plan:
        each, columns, shares = self._each(limits), found.pools, np.ones(len(found.pools))
        if each[0].has_demand:
            columns, shares = _sharing_phases(columns)
        pools: list[Pool] = []
        for i, service in enumerate(self.services):
            rows = columns["service"] == i
            own, share = service.settled(columns.compress(rows), shares[rows], each[i], only)
            pools += check.joined(
                [service.phase_of(c).capped(c, s, each[i]) for c, s in zip(own, share, strict=True)]
            )
        status: Status = "optimal" if found.proven else "feasible"
        plan = costed(self.questions, pools, dict(limits.stock), status)
        names = (question.service.name for question in self.questions)
        if broken := check.broken_by_plan(plan, dict(zip(names, each, strict=True))):
            raise RuntimeError(f"the solver's answer fails the check of {broken}: {plan.pools}")
        if not explain or self.is_fleet or share[-1] < 1:
            return plan
        ceiling = service.phase_of(own[-1]).ceiling(own[-1:], limits)
        return plan.model_copy(update=ceiling._asdict())


def _numbered(tables: Sequence[Columns]) -> Columns:
    columns = joined(*tables)
    columns["service"] = np.repeat(np.arange(len(tables)), [len(own) for own in tables])
    return columns


def _dearest(tables: Sequence[Columns], problem: Problem, count: int) -> list[int]:
    """The services that cost the most with no limits."""
    costs = [
        least_with(own, gpus_of(own) * problem.prices[own["gpu"]]).min(initial=np.inf)
        for own in tables
    ]
    return sorted(range(len(tables)), key=lambda service: -costs[service])[:count]


def _sharing_phases(pools: Columns) -> tuple[Columns, FloatArray]:
    """The pools as they wait when each has a share by its capacity, and those shares."""
    carried, phase = pools["replicas"] / pools["need"], groups(pools["service"], pools["role"])
    shares = carried / np.bincount(phase, carried)[phase]
    return sized(pools, pools["replicas"] / shares), shares
