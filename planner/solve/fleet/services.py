"""The fleet model's view of a question: its services' phases, and allocations of their columns."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from planner.solve.candidates import Choice
from planner.solve.fleet.allocate import Allocator
from planner.solve.fleet.menu import MENU, Menu, entries, largest_services, without_beaten_kinds
from planner.solve.fleet.model import Allocation
from planner.solve.limits import Limits
from planner.solve.phase import ANY, Only, Phase
from planner.spec.choices import ROLES
from planner.spec.question import Question

MIXING_SERVICES = 3
"""How many of a fleet's services may mix GPU types. Each one more makes the proof much longer."""


class Pick(NamedTuple):
    service: int
    phase: Phase
    choice: Choice


@dataclass
class Clock:
    """What is left of the time limit."""

    seconds: float


@dataclass(frozen=True)
class Services:
    """Wherever `limits` are given, they are all those of a single service, or a fleet's shared."""

    questions: Sequence[Question]
    phases: Sequence[Sequence[Phase]]
    is_fleet: bool
    clock: Clock

    def some(self, services: Sequence[int]) -> "Services":
        questions = [self.questions[i] for i in services]
        return replace(self, questions=questions, phases=[self.phases[i] for i in services])

    def each(self, limits: Limits) -> list[Limits]:
        if not self.is_fleet:
            return [limits]
        return [Limits.of(question).sharing(limits) for question in self.questions]

    def cheapest(self, limits: Limits, only: Only, *, mixed: bool) -> Allocation | None:
        for mixing in self._mixing(mixed):
            with self._allocating(limits, only, mixing) as (allocator, menu):
                if found := allocator.cheapest(menu):
                    return found
        return None

    def has_any(self, limits: Limits, only: Only, *, mixed: bool) -> bool:
        for mixing in self._mixing(mixed):
            with self._allocating(limits, only, mixing) as (allocator, menu):
                if allocator.any(menu):
                    return True
        return False

    def cheaper(self, limits: Limits, dollars: float, *, mixed: bool) -> tuple[float, bool]:
        with self._allocating(limits, ANY, self._mixing(mixed)[0]) as (allocator, menu):
            return allocator.cheaper(menu, dollars)

    def picks(self, found: Allocation, limits: Limits) -> Iterator[Pick]:
        menu, each = found.menu, self.each(limits)
        carried = found.replicas / menu["need"]
        for row, replicas, own in zip(menu, found.replicas.tolist(), carried, strict=True):
            service, role = int(row["service"]), ROLES[row["role"]]
            phase = next(phase for phase in self.phases[service] if phase.role == role)
            peers = (menu["service"] == service) & (menu["role"] == row["role"])
            share = float(own / carried[peers].sum())
            choice = Choice(int(row["layout"]), int(row["batch"]), replicas, found.proven, share)
            yield Pick(service, phase, phase.settled(choice, each[service]))

    def _mixing(self, mixed: bool) -> list[int]:
        """How many services may mix. All of them may, before there is said to be no plan."""
        count = len(self.questions) * mixed
        return (
            [count]
            if self.questions[0].mix or count <= MIXING_SERVICES
            else [MIXING_SERVICES, count]
        )

    @contextmanager
    def _allocating(
        self, limits: Limits, only: Only, mixing: int
    ) -> Iterator[tuple[Allocator, Menu]]:
        first, count, menu = self.questions[0], len(self.questions), self._menu(limits, only)
        prices = np.array([offer.least_price for offer in first.offers])
        mixes = largest_services(menu, prices, mixing) if mixing else []
        sized, started = self.each(limits)[0].has_demand, time.monotonic()
        try:
            yield Allocator(first.offers, limits, count, mixes, sized, self.clock.seconds), menu
        finally:
            self.clock.seconds -= time.monotonic() - started

    def _menu(self, limits: Limits, only: Only) -> Menu:
        menus = [np.zeros(0, dtype=MENU)]
        for service, (phases, own) in enumerate(zip(self.phases, self.each(limits), strict=True)):
            parts = [menus[0]]
            for phase in phases:
                if only.split not in (None, phase.question.is_phase):
                    continue
                parts.append(entries(phase.columns(own, only), service, phase.role, own))
                if phase.question.is_phase and not len(parts[-1]):
                    break
            menu = np.concatenate(parts)
            menus.append(
                without_beaten_kinds(menu) if self.is_fleet or (own.stock and own.rate) else menu
            )
        return np.concatenate(menus)
