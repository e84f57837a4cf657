"""The margins that make a question's SLOs hold with its confidence."""

from dataclasses import replace

from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.physics.uncertainty import Margins, margins
from planner.spec.question import Question


def margins_for(question: Question, layouts: Layouts, timing: Timing) -> Margins:
    targets, uncertainty = question.service.targets, timing.uncertainty
    if targets.confidence is None:
        return Margins()
    workload = question.service.workload
    causes = uncertainty.causes(layouts, workload.input, workload.output, timing.is_measured)
    needed = margins(uncertainty, layouts, uncertainty.width(causes), targets.confidence)
    # Throughput is a target only at a rate or by a deadline. Otherwise it is a predicted cost.
    is_target = targets.rate or targets.people or targets.deadline
    return needed if is_target else replace(needed, cycle=1)
