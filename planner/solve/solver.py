"""Checked, costed plans for one question, under its own limits or others.

One service in one pool goes to the pool model, and all else to the fleet model.
"""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from planner.physics.operators import Timing
from planner.solve import check
from planner.solve.allocate import Allocator
from planner.solve.bounds import SLACK, Goal
from planner.solve.costing import costed, empty_plan
from planner.solve.fleet import Allocation
from planner.solve.limits import Limits
from planner.solve.menu import MENU, Menu, entries, without_beaten_kinds
from planner.solve.phase import ANY, Only, Phase
from planner.solve.search import Choice, best_choice
from planner.spec.choices import ROLES
from planner.spec.errors import InputError
from planner.spec.plan import Plan, Status
from planner.spec.question import Question

Progress = Callable[[int, int], None]
"""Told the steps that are done, and the steps in all."""

_TIES: tuple[Goal, ...] = ("gpus", "size", "latency")


class _Pick(NamedTuple):
    service: int
    phase: Phase
    choice: Choice


class Solver:
    """Nothing leaves here that has not passed the independent check.

    Wherever `limits` are given, they are all those of a single service, or a fleet's shared ones.
    """

    def __init__(
        self, questions: Sequence[Question], timing: Timing, progress: Progress | None = None
    ) -> None:
        self.timing = timing
        self.phases: list[list[Phase]] = []
        self.ask(questions)
        for done, question in enumerate(questions, start=1):
            self.phases.append(_phases(question, timing, alone=not self.is_fleet))
            if self.is_fleet:
                # A fleet's targets are fixed, so its columns are all that need be kept.
                for phase in self.phases[-1]:
                    phase.freeze(Limits.of(question))
                if progress:
                    progress(done, len(questions) + 1)

    def ask(self, questions: Sequence[Question]) -> None:
        """Turn to questions that have the `same_curves`."""
        self.questions, self.question = questions, questions[0]
        self.seconds_left = self.question.time_limit
        self.limits = Limits.of(self.question)
        self.is_fleet = len(questions) > 1
        if self.is_fleet:
            self.limits = Limits(memory=False).sharing(self.limits)
        for question, phases in zip(questions, self.phases, strict=False):
            for phase in phases:
                phase.ask(question.phase(phase.role) if phase.question.is_phase else question)

    def of_services(self, services: Sequence[int]) -> "Solver":
        """A fleet of some of the services, which shares their columns and the time that is left."""
        part = copy(self)
        part.questions = [self.questions[i] for i in services]
        part.phases = [self.phases[i] for i in services]
        return part

    @property
    def has_pool_model(self) -> bool:
        """Whether there is one service, with one pool among its choices and a plain bill."""
        limits, plain = self.limits, all(offer.is_plain for offer in self.question.offers)
        alone = not (self.is_fleet or self.phases[0][0].question.is_phase)
        return alone and plain and not (limits.spares or limits.power_kw)

    def plan(
        self,
        limits: Limits | None = None,
        only: Only = ANY,
        *,
        explain: bool = False,
    ) -> Plan | None:
        """The cheapest plan. `explain` adds what caps its batch."""
        limits = limits or self.limits
        mixed = self._mixes(limits)
        if mixed is None:
            free = self._unmixed(replace(limits, stock={}), only, explain)
            if free is None or not check.broken_by_plan(free, self._by_name(limits)):
                return free
        elif not mixed:
            return self._unmixed(limits, only, explain)
        return self._allocated(limits, only, explain, mixed=True)

    def has_plan(self, limits: Limits, only: Only = ANY) -> bool:
        mixed = self._mixes(limits)
        if not mixed and self._has_unmixed(limits, only):
            return True
        if mixed is None and not self._has_unmixed(replace(limits, stock={}), only):
            return False
        return mixed is not False and self._has_allocation(limits, only, mixed=True)

    def least(self, goals: Sequence[Goal], only: Only = ANY) -> Plan | None:
        """The plan of one pool that is least in other goals; None too without a pool model."""
        return self._one_pool(self.limits, goals, only, False) if self.has_pool_model else None

    def without(self, gpus: Collection[str]) -> Only:
        return Only(gpus=frozenset(o.gpu.name for o in self.question.offers) - set(gpus))

    def empty_plan(self, status: Status) -> Plan:
        return empty_plan(self.questions, status)

    def _mixes(self, limits: Limits) -> bool | None:
        """None: only if the plan that ignores stock takes more than there is."""
        question = self.question
        if not self._sized(limits) or len(question.offers) == 1:
            return False
        if question.mix is None and not any(offer.owned for offer in question.offers):
            return None if limits.stock else False
        return question.mix is not False

    def _unmixed(self, limits: Limits, only: Only, explain: bool) -> Plan | None:
        if not self.has_pool_model:
            return self._allocated(limits, only, explain, mixed=False)
        cost: Goal = "cost_per_hour" if limits.has_demand else "cost_per_token"
        one = None if only.split else self._one_pool(limits, (cost, *_TIES), only, explain)
        if only.split is False:
            return one
        split = self._allocated(limits, replace(only, split=True), explain, mixed=False)
        # Separate pools are more to run, so a tie goes to one pool.
        return split if one is None or (split and split.cost * SLACK < one.cost) else one

    def _has_unmixed(self, limits: Limits, only: Only) -> bool:
        if not self.has_pool_model:
            return self._has_allocation(limits, only, mixed=False)
        phase = self.phases[0][0]
        if best_choice(phase.tree, limits, (), phase.among(only)):
            return True
        return self._has_allocation(limits, replace(only, split=True), mixed=False)

    def _one_pool(
        self, limits: Limits, goals: Sequence[Goal], only: Only, explain: bool
    ) -> Plan | None:
        phase = self.phases[0][0]
        choice = best_choice(phase.tree, limits, goals, phase.among(only))
        return self._checked([_Pick(0, phase, choice)], limits, explain) if choice else None

    def _has_allocation(self, limits: Limits, only: Only, *, mixed: bool) -> bool:
        menu = self._menu(limits, only)
        with self._allocator(limits, mixed) as allocator:
            return allocator.any(menu) is not None

    def _allocated(self, limits: Limits, only: Only, explain: bool, *, mixed: bool) -> Plan | None:
        menu = self._menu(limits, only)
        with self._allocator(limits, mixed) as allocator:
            found = allocator.cheapest(menu)
        if found is None:
            return None
        plan = self._checked(list(self._picks(found, limits)), limits, explain)
        bound = None if found.proven else min(max(found.bound, 0), plan.cost)
        return plan.model_copy(update={"lower_bound": bound})

    @contextmanager
    def _allocator(self, limits: Limits, mixed: bool) -> Iterator[Allocator]:
        offers, count, started = self.question.offers, len(self.questions), time.monotonic()
        try:
            yield Allocator(offers, limits, count, mixed, self._sized(limits), self.seconds_left)
        finally:
            self.seconds_left -= time.monotonic() - started

    def _menu(self, limits: Limits, only: Only) -> Menu:
        menus = [np.zeros(0, dtype=MENU)]
        for service, (phases, own) in enumerate(zip(self.phases, self._each(limits), strict=True)):
            parts = [menus[0]]
            for phase in phases:
                if only.split not in (None, phase.question.is_phase):
                    continue
                parts.append(entries(phase.columns(own, only), service, phase.role, own))
                if phase.question.is_phase and not len(parts[-1]):
                    break
            menu = np.concatenate(parts)
            menus.append(without_beaten_kinds(menu) if self.is_fleet else menu)
        return np.concatenate(menus)

    def _picks(self, found: Allocation, limits: Limits) -> Iterator[_Pick]:
        menu, each = found.menu, self._each(limits)
        carried = found.replicas / menu["need"]
        for row, replicas, own in zip(menu, found.replicas.tolist(), carried, strict=True):
            service, role = int(row["service"]), ROLES[row["role"]]
            phase = next(phase for phase in self.phases[service] if phase.role == role)
            peers = (menu["service"] == service) & (menu["role"] == row["role"])
            share = float(own / carried[peers].sum())
            choice = Choice(int(row["layout"]), int(row["batch"]), replicas, found.proven, share)
            yield _Pick(service, phase, phase.settled(choice, each[service]))

    def _checked(self, picks: Sequence[_Pick], limits: Limits, explain: bool) -> Plan:
        each = self._each(limits)
        picks = sorted(picks, key=lambda p: (p.service, p.phase.role != "prefill", -p.choice.share))
        pools = [
            pool
            for service, own in enumerate(each)
            for pool in check.joined(
                [pick.phase.pool(pick.choice, own) for pick in picks if pick.service == service]
            )
        ]
        status: Status = "optimal" if all(pick.choice.proven for pick in picks) else "feasible"
        plan = costed(self.questions, pools, dict(limits.stock), status)
        if broken := check.broken_by_plan(plan, self._by_name(limits)):
            raise RuntimeError(f"the solver's answer fails the check of {broken}: {plan.pools}")
        _, phase, choice = picks[-1]
        if not explain or self.is_fleet or choice.share < 1:
            return plan
        largest_batch, binds = phase.ceiling(choice, limits)
        return plan.model_copy(update={"largest_batch": largest_batch, "binds": binds})

    def _sized(self, limits: Limits) -> bool:
        return self._each(limits)[0].has_demand

    def _each(self, limits: Limits) -> list[Limits]:
        if not self.is_fleet:
            return [limits]
        return [Limits.of(question).sharing(limits) for question in self.questions]

    def _by_name(self, limits: Limits) -> dict[str, Limits]:
        names = (question.service.name for question in self.questions)
        return dict(zip(names, self._each(limits), strict=True))


def same_curves(a: Question, b: Question) -> bool:
    """Whether two variations of a question differ only in their limits and prices."""

    def curves(q: Question) -> tuple[object, ...]:
        targets = q.service.targets
        margins = targets.confidence and (targets.confidence, bool(targets.rate))
        return q.service.workload, margins, bool(targets.users), [offer.gpu for offer in q.offers]

    return curves(a) == curves(b)


def _phases(question: Question, timing: Timing, *, alone: bool) -> list[Phase]:
    """The one pool comes first. The decode pool comes before the prefill pool."""
    ways = [[Phase(question, timing)]] if question.arrangements != ("split",) else []
    if "split" in question.arrangements and not question.service.targets.users:
        ways.append([Phase(question.phase(role), timing) for role in ("decode", "prefill")])
    if phases := [p for way in ways if all(len(p.layouts) for p in way) for p in way]:
        return phases
    place = None if alone else f'service "{question.service.name}"'
    raise InputError(f"no layout has these settings: {ways[0][0].why_empty()}", place=place)
