"""Timed layouts, kept for the next question that differs only in its limits and prices."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from planner.physics.operators import Timing
from planner.solve.presolve.service import Service
from planner.spec.question import Question

_LIMITS = {"speed", "ttft_ms", "rate", "written", "users", "people", "spares", "link_load"}
_LIMITS |= {"think_time", "headroom"}
_LIMITS |= {"max_gpus", "budget", "budget_period", "power_kw", "requests", "deadline"}
_NOT_TIMED = {"service", "offers", "basis", "hourly", "notes", "time_limit", "tries_other_options"}


def curves_of(question: Question) -> object:
    """A key that is equal for questions with the same layouts and step times.

    It lists the fields that may differ, so a new field counts as a difference.
    """
    targets = question.service.targets
    return (
        {name: value for name, value in question if name not in _NOT_TIMED},
        {name: value for name, value in question.service if name not in ("targets", "traffic")},
        {name: value for name, value in targets if name not in _LIMITS},
        [(offer.gpu, {(i.gpus, i.fabric) for i in offer.instances}) for offer in question.offers],
        bool(targets.users),
        question.mixes,
        # A confidence has other margins where requests queue.
        bool(targets.confidence and (targets.rate or targets.people or targets.deadline)),
    )


class _Timed(NamedTuple):
    curves: object
    timing: Timing
    service: Service


class RecentServices:
    """The services that were last solved, up to `most`."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._recent: list[_Timed] = []

    @contextmanager
    def reused(self) -> Iterator[None]:
        """Solvers that are made in this block take their service from here."""
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    def service(self, question: Question, timing: Timing) -> Service:
        question = question.unwidened()
        curves = curves_of(question)
        alike = (t for t in self._recent if t.curves == curves and _is_same(t.timing, timing))
        found = next(alike, None) or _Timed(curves, timing, Service(question, timing))
        self._recent = [found, *(t for t in self._recent if t is not found)][: self._most]
        return found.service.for_question(question)


_ACTIVE: ContextVar[RecentServices | None] = ContextVar("recent_services", default=None)


def service_of(question: Question, timing: Timing) -> Service:
    """For a service that is planned alone."""
    recent = _ACTIVE.get()
    return recent.service(question, timing) if recent else Service(question, timing)


def _is_same(one: Timing, other: Timing) -> bool:
    # Kernel tables hold arrays, which have no plain equality.
    return one is other or (not one.is_measured and one == other)
