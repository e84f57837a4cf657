"""Where there is no plan: the choices that were not allowed, and would give one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from planner.physics.matrices import VALUE_BYTES
from planner.physics.operators import Timing
from planner.solve.constraints import option_for
from planner.solve.cpsat import OutOfTimeError
from planner.solve.limits import Limits
from planner.solve.solver import Solver
from planner.solve.space import DRAFT_TOKENS
from planner.spec.choices import ENGINES, OVERLAPS, Constraint
from planner.spec.errors import InputError
from planner.spec.invocation import Advice, advice_to_type
from planner.spec.question import Question
from planner.spec.support import has_table

Change = tuple[Advice, dict[str, object]]
"""What to type, and the fields of the question that it sets."""

ALL_LAYOUTS = advice_to_type({"layouts": "all"})


def loosest(limits: Limits, names: Iterable[Constraint]) -> Limits:
    """With these limits as loose as their options can set them."""
    for name in names:
        option = option_for(limits, name)
        limits = option.set_to(option.loosest)
    return limits


def soon_finds_plan(solver: Solver, limits: Limits) -> bool:
    """Whether a plan is found. One may be missed for a fleet, which gets a short search, and
    at the very edge of what mixed GPU types reach."""
    try:
        if solver.is_fleet:
            return solver.short_search(limits, any_plan=True) is not None
        return solver.has_plan(limits)
    except OutOfTimeError:
        return False


def allowances(questions: Sequence[Question], timing: Timing) -> tuple[str, ...]:
    """What to type. Each gives a plan by itself; or, if none does, they all do together.

    A fleet is offered only what holds for all of its services at once: other layouts.
    """
    questions = [question.unwidened() for question in questions]

    def works(*changes: Change) -> bool:
        fields = {name: value for _, update in changes for name, value in update.items()}
        fields["largest_replica"] = questions[0].service.targets.max_gpus
        changed = [question.model_copy(update=fields) for question in questions]
        try:
            solver = Solver(changed, timing)
            return soon_finds_plan(solver, solver.limits)
        except InputError:
            return False

    changes = [] if timing.is_measured or len(questions) > 1 else list(_changes(questions[0]))
    if any(q.layouts == "tested" and q.engines != ("custom",) for q in questions):
        changes.append((ALL_LAYOUTS, {"layouts": "all"}))
    if alone := tuple(change[0] for change in changes if works(change)):
        return alone
    # At most one weight dtype and one engine go into a combination.
    rivals = [[c for c in changes if field in c[1]] for field in ("engines", "weight_dtypes")]
    others = [change for change in changes if not any(change in group for group in rivals)]
    for picks in product(*([None, *group] for group in rivals)):
        together = [*others, *filter(None, picks)]
        if len(together) > 1 and works(*together):
            for change in list(together):
                rest = [other for other in together if other is not change]
                together = rest if works(*rest) else together
            options = dict(pair for advice, _ in together for pair in advice.changes.items())
            return (Advice(f"{advice_to_type(options)} together", options),)
    return ()


def _changes(question: Question) -> Iterator[Change]:
    for option, value, fields in _wider_options(question):
        yield advice_to_type({option: value}), fields


def _wider_options(q: Question) -> Iterator[tuple[str, str | None, dict[str, object]]]:
    if q.model.can_draft and q.draft_tokens == (0,) and q.service.targets.speed:
        yield "draft_tokens", "auto", {"draft_tokens": DRAFT_TOKENS}
    least = min(VALUE_BYTES[dtype] for dtype in q.weight_dtypes)
    for dtype in (dtype for dtype, size in VALUE_BYTES.items() if size < least):
        yield "weights", dtype, {"weight_dtypes": (dtype,)}
    for ways in (ways for ways in ("tp", "dp", "ep", "pp") if getattr(q, ways)):
        yield ways, None, {ways: ()}
    for engine in filter(has_table, ENGINES):
        if engine not in q.engines and "custom" not in q.engines:
            yield "engine", engine, {"engines": (engine,)}
    if "fp8" not in q.kv_dtypes:
        yield "kv", "fp8", {"kv_dtypes": ("fp8",)}
    if set(q.overlaps) < set(OVERLAPS):
        yield "overlap", None, {"overlaps": OVERLAPS}
    if q.arrangements in (("both",), ("split",)):
        yield "role", None, {"arrangements": ("both", "split")}
