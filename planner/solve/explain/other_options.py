"""What the plan would cost with one more option: other weights, drafts, or a fence lifted."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from planner.physics.matrices import VALUE_BYTES
from planner.solve.solver import Solver
from planner.solve.space import DRAFT_TOKENS
from planner.spec.choices import ENGINES, Dtype
from planner.spec.errors import InputError
from planner.spec.invocation import flags_for
from planner.spec.plan import Plan
from planner.spec.question import Question
from planner.spec.scenario import USUAL_ERROR
from planner.spec.support import has_table, released_engines

_SECONDS_EACH = 5.0
_CHECKPOINTS: tuple[Dtype, ...] = ("fp8", "fp4")


class Option(NamedTuple):
    """`key` is the alternative's in a plan. A fence is named only where it costs much."""

    key: str
    flags: Mapping[str, str | bool]
    """A value of "" is that of the plan which is found."""
    changes: dict[str, object]
    is_fence: bool = False


def with_other_options(solver: Solver, best: Plan) -> Iterator[tuple[str, Plan, str]]:
    """Each alternative's key, its plan, and the flags that ask for it."""
    question = solver.question
    if solver.timing.is_measured or not question.tries_other_options:
        return
    options = [*_choices(question, best), *_fences(question)]
    for done, option in enumerate(options, start=1):
        if solver.progress:
            solver.progress(done, len(options) + 1)
        plan = plan_with(solver, **option.changes)
        if plan and not (option.is_fence and plan.cost >= best.cost * (1 - USUAL_ERROR)):
            yield option.key, plan, _as_found(option.flags, plan)


def _as_found(flags: Mapping[str, str | bool], plan: Plan) -> str:
    return flags_for(**{n: str(getattr(plan.lead, n)) if v == "" else v for n, v in flags.items()})


def plan_with(solver: Solver, **changes: object) -> Plan | None:
    """As `plan` would answer the solver's question with these fields changed, in a short search."""
    limit = min(solver.question.time_limit, _SECONDS_EACH)
    question = solver.question.model_copy(update={"time_limit": limit} | changes)
    try:
        if changes.keys() == {"offers"} and not question.was_widened:
            return solver.for_question(question).plan()
        return Solver([question], solver.timing).plan()
    except InputError:
        # No layout has these settings, or the time ran out.
        return None


def _choices(question: Question, best: Plan) -> Iterator[Option]:
    model = question.model
    least = min(VALUE_BYTES[dtype] for dtype in question.weight_dtypes)
    for dtype in _CHECKPOINTS:
        if VALUE_BYTES[dtype] < least and any(v.dtype == dtype for v in model.variants):
            yield Option(f"with_{dtype}_weights", {"weights": dtype}, {"weight_dtypes": (dtype,)})
    if model.can_draft and question.draft_tokens == (0,) and best.speed:
        flags = {"draft_tokens": ""}
        yield Option("with_draft_tokens", flags, {"draft_tokens": DRAFT_TOKENS[1:]})


def _fences(question: Question) -> Iterator[Option]:
    offers, released = question.offers, released_engines()
    if question.engines == released:
        others = tuple(name for name in ENGINES if has_table(name) and name not in released)
        yield Option("with_unreleased_engine", {"engine": ""}, {"engines": others}, True)
    if (question.layouts == "tested" or question.was_widened) and question.engines != ("custom",):
        yield Option("with_all_layouts", {"layouts": "all"}, {"layouts": "all"}, True)
    if question.mix is None and not question.mixes and len({o.gpu.name for o in offers}) > 1:
        yield Option("with_mixed_gpus", {"mix": True}, {"mix": True}, True)
    if any(offer.instances for offer in offers):
        loose = tuple(offer.in_any_count() for offer in offers)
        yield Option("with_any_count", {"whole_instances": False}, {"offers": loose}, True)
