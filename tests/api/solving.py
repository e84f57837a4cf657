"""The solver's plan alone, for tests that read neither its alternatives nor its diagnosis."""

from planner.features.plan.api import timing_for
from planner.question.scenario import question_of
from planner.solve.solver import Solver


def cheapest(model, **options):
    """None where there is no plan."""
    question = question_of(model, options)
    return Solver([question], timing_for(question, options)).plan()
