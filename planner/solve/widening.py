"""The default space: tested layouts, and any aggregated one for a service that none of them holds.

Only memory decides it. If an SLO, the demand or a limit did, asking for more could cost less.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from planner.physics.operators import Timing
from planner.solve.constraints import SHARED, without
from planner.solve.limits import Limits, Only
from planner.solve.presolve.service import Service
from planner.solve.solver import Solver
from planner.spec.base import Progress
from planner.spec.errors import InputError
from planner.spec.question import Question

Found = TypeVar("Found")
SolverOf = Callable[[Question], Solver]

TESTED = Only(tested=True)


def searched(
    questions: Sequence[Question],
    timing: Timing,
    find: Callable[[Solver], Found | None],
    progress: Progress | None = None,
    solver_of: SolverOf | None = None,
) -> tuple[Solver, Found | None]:
    """A solver of the questions' default space, and what `find` finds with it.

    `find` must find something only where a plan exists: that proves that nothing widens.
    `solver_of` makes the solver of a single question, for a caller that reuses them.
    """
    questions = [question.unwidened() for question in questions]
    built: dict[tuple[str, str], Service] = {}

    def solver_for(space: Sequence[Question]) -> Solver:
        if len(space) > 1:
            return Solver(space, timing, progress, built)
        if solver_of:
            return solver_of(space[0])
        return Solver(space, timing)

    solver = None
    try:
        solver = solver_for(questions)
    except InputError:
        # No tested layout has the settings. If none widens, the error is raised again below.
        if all(question.layouts == "all" for question in questions):
            raise
    if solver and (found := find(solver)):
        return solver, found

    def is_served_alone(service: int) -> bool:
        """A short cut, on the columns that are already there."""
        if solver is None:
            return False
        return solver.of_services([service]).has_plan(without(solver.limits, *SHARED))

    space = [
        question
        if question.layouts == "all" or is_served_alone(service)
        else in_default_space(question, timing, solver_of)
        for service, question in enumerate(questions)
    ]
    if solver and space == questions:
        # A solver that is reused may have been asked another question since.
        return (solver_for(space) if solver_of else solver), None
    solver = solver_for(space)
    return solver, find(solver)


def in_default_space(
    question: Question, timing: Timing, solver_of: SolverOf | None = None
) -> Question:
    """The question, widened if no tested layout fits in memory."""
    question = question.unwidened()
    if question.layouts == "all":
        return question
    idle = question.with_targets(rate=None, users=None, requests=None, deadline=None)
    idle = idle.model_copy(update={"largest_replica": None})
    try:
        solver = solver_of(idle) if solver_of else Solver([idle], timing)
    except InputError:
        return question.widened()
    return question if solver.has_plan(Limits()) else question.widened()


def has_plan(solver: Solver) -> bool:
    return solver.has_plan(solver.limits)
