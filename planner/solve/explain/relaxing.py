"""What would give a plan: the nearest value of a limit, or a choice that was not allowed."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product

from planner.physics.matrices import VALUE_BYTES
from planner.physics.operators import Timing
from planner.solve.constraints import relaxing
from planner.solve.limits import Limits
from planner.solve.solver import Solver
from planner.solve.space import DRAFT_TOKENS
from planner.solve.widening import searched
from planner.spec.choices import ENGINES, OVERLAPS, Constraint
from planner.spec.errors import InputError, listed
from planner.spec.question import Question
from planner.spec.support import has_table

# Values have three significant digits, so a decade holds 900 of them.
_PER_DECADE = 900

Change = tuple[str, dict[str, object]]

ALL_LAYOUTS = "--layouts all"


def loosest(limits: Limits, names: Iterable[Constraint]) -> Limits:
    """With these limits as loose as their options can set them."""
    for name in names:
        option = relaxing(limits, name)
        limits = option.set_to(option.loosest)
    return limits


def nearest(has_plan: Callable[[Limits], bool], limits: Limits, name: Constraint) -> float | None:
    """The value nearest to the limit's own that gives a plan; None if even the loosest does not."""
    option = relaxing(limits, name)
    value_at, notch = (int, round) if option.whole else (digits_of, notch_of)
    start, end = notch(option.value), notch(option.loosest)
    notches = range(start, end + 1) if end >= start else range(start, end - 1, -1)

    def works(at: int) -> bool:
        return has_plan(option.set_to(value_at(at)))

    if not works(end):
        return None
    # Most answers are near, and a search is quickest near its limit: widen from there.
    tried, reach = 0, 8 if option.whole else _PER_DECADE // 4
    while reach < len(notches) and not works(notches[reach]):
        tried, reach = reach, reach * 4
    return value_at(notches[bisect_left(notches, True, tried, min(reach, len(notches)), key=works)])


def rounded_down(value: float) -> float:
    """To three digits."""
    return next(own for step in (0, 1) if (own := digits_of(notch_of(value) - step)) <= value)


def digits_of(notch: int) -> float:
    decade, digits = divmod(notch, _PER_DECADE)
    return float(f"{100 + digits}e{decade - 2}")


def notch_of(value: float) -> int:
    decade = math.floor(math.log10(value))
    return decade * _PER_DECADE + round(value / 10.0 ** (decade - 2)) - 100


def allowances(questions: Sequence[Question], timing: Timing) -> tuple[str, ...]:
    """What to type. Each gives a plan by itself; or, if none does, they all do together.

    A fleet is offered only what holds for all of its services at once: other layouts.
    """
    questions = [question.unwidened() for question in questions]

    def has_plan(solver: Solver) -> bool:
        return solver.soon_finds_plan(solver.limits)

    def works(*changes: Change) -> bool:
        fields = {name: value for _, update in changes for name, value in update.items()}
        fields["largest_replica"] = questions[0].service.targets.max_gpus
        changed = [question.model_copy(update=fields) for question in questions]
        try:
            return bool(searched(changed, timing, has_plan)[1])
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
            return (listed(advice for advice, _ in together) + " together",)
    return ()


def _changes(question: Question) -> Iterator[Change]:
    q = question
    if q.model.can_draft and q.draft_tokens == (0,) and q.service.targets.speed:
        yield "--draft-tokens auto", {"draft_tokens": DRAFT_TOKENS}
    least = min(VALUE_BYTES[dtype] for dtype in q.weight_dtypes)
    for dtype in (dtype for dtype, size in VALUE_BYTES.items() if size < least):
        yield f"--weights {dtype}", {"weight_dtypes": (dtype,)}
    for ways in (ways for ways in ("tp", "dp", "ep", "pp") if getattr(q, ways)):
        yield f"any --{ways}", {ways: ()}
    for engine in filter(has_table, ENGINES):
        if engine not in q.engines and "custom" not in q.engines:
            yield f"--engine {engine}", {"engines": (engine,)}
    if "fp8" not in q.kv_dtypes:
        yield "--kv fp8", {"kv_dtypes": ("fp8",)}
    if set(q.overlaps) < set(OVERLAPS):
        yield "any --overlap", {"overlaps": OVERLAPS}
    if q.arrangements in (("both",), ("split",)):
        yield "any --role", {"arrangements": ("both", "split")}
