"""`whatif`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Unpack

from planner.api.offers import blaming
from planner.api.options import Amount, PlanOptions
from planner.api.question import question_of, variations_in
from planner.api.saved import load_plan
from planner.api.timing import timing_of
from planner.physics.datasheet import Datasheet
from planner.physics.operators import Timing
from planner.spec.base import Spec
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError
from planner.spec.files import from_options
from planner.spec.plan import Plan, Pool
from planner.spec.question import Offer, Question
from planner.spec.units import whole
from planner.spec.whatif import WhatIf
from planner.whatifs import grid, inputs, search
from planner.whatifs.cases import Cases
from planner.whatifs.requirements import Requirement

MAX_CASES = 10_000
MAX_RANGES = 8

Settings = Mapping[str, str | Amount | Sequence[Amount]] | Sequence[str]
"""By input, as `{"rate": [50, 100]}`, or as typed: `["rate=50,100"]`."""


class _Search(Spec):
    examples: Annotated[int, whole(1, MAX_CASES)] = 50
    seed: Annotated[int, whole(0, 2**32)] = 0


def whatif(
    model: Reference,
    *,
    vary: Settings = (),
    ranges: Settings = (),
    require: str | Sequence[str] = (),
    keep: Reference | Plan | None = None,
    examples: Amount | None = None,
    seed: Amount | None = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[PlanOptions],
) -> WhatIf:
    """Plans over the grid of `vary`; or a search of `ranges` for a case that has no plan or fails
    a requirement; or, with neither, the inputs ranked by how much they move the cost."""
    question, kept = question_of(model, options), None
    timing = timing_of(
        options.get("kernels"), [o.gpu for o in question.offers], options.get("calibration")
    )
    if keep is not None:
        question, kept, timing = _keeping(
            question, keep if isinstance(keep, Plan) else load_plan(keep), timing
        )
    if vary and ranges:
        raise InputError("give vary or range, not both.")
    in_file, place = variations_in(model)
    with blaming(option="vary"):
        values = dict(_parsed(question, vary, ","))
    with blaming(**({"option": "range"} if ranges else {"place": place})):
        ends = ranges_of(question, ranges or ({} if vary else in_file.range))
    with blaming(**({"option": "require"} if require else {"place": place})):
        texts = [require] if isinstance(require, str) else require or in_file.require
        requirements = [Requirement.parse(text) for text in texts]
    budget = from_options(_Search, {"examples": examples, "seed": seed})
    count = math.prod(map(len, values.values())) if values else budget.examples + 2 ** len(ends)
    if count > MAX_CASES:
        raise InputError(f"that is {count:,} cases, and {MAX_CASES:,} is the most.")

    cases = Cases(question, timing, requirements, kept, _counter(progress, count))
    common: dict[str, Any] = {"services": (question.service,), "base": cases.base}
    common["requirements"] = tuple(map(str, requirements))
    if ends:
        found, tried = search.counterexample(cases, ends, budget.examples, budget.seed)
        searched = {"ranges": ends, "tried": tried, "seed": budget.seed, "counterexample": found}
        return WhatIf(mode="search", passes=found is None, **common | searched)
    if values:
        outcomes = grid.grid(cases, values)
        flips = (
            []
            if kept
            else [b for n, own in values.items() for b in grid.break_evens(cases, n, own)]
        )
        passes = not (requirements or kept) or not any(case.failures for case in outcomes)
        return WhatIf(
            mode="grid", passes=passes, cases=outcomes, break_evens=tuple(flips), **common
        )
    ranked = grid.ranking(cases) if cases.base.pools and not kept else ()
    return WhatIf(mode="ranking", passes=not cases.base.failures, sensitivities=ranked, **common)


def ranges_of(question: Question, ranges: Settings) -> dict[str, tuple[float, float]]:
    ends = {}
    for name, values in _parsed(question, ranges, ".."):
        if len(values) != 2 or values[0] > values[1]:
            raise InputError(f"{name} needs a lower and a higher end, as in rate=20..200.")
        ends[name] = values[0], values[1]
    if len(ends) > MAX_RANGES:
        raise InputError(f"at most {MAX_RANGES} inputs can have a range.")
    return ends


def _parsed(
    question: Question, given: Settings, separator: str
) -> Iterator[tuple[str, list[float]]]:
    texts = [given] if isinstance(given, str) else given
    pairs = texts.items() if isinstance(texts, Mapping) else (t.partition("=")[::2] for t in texts)
    seen = set()
    for typed, values in pairs:
        name = inputs.canonical(question, typed)
        if name in seen:
            raise InputError(f"{name} is given twice.")
        seen.add(name)
        listed = values.split(separator) if isinstance(values, str) else values
        parsed = [
            inputs.parse(question, name, v)
            for v in (listed if isinstance(listed, Sequence) else [listed])
        ]
        for value in parsed:
            _check(question, name, value)
        yield name, parsed


def _check(question: Question, name: str, value: float) -> None:
    """Refuse now what would fail many cases later."""
    role = question.service.workload.role
    if name in {"prefill": ("speed", "tpot", "users"), "decode": ("ttft",)}.get(role, ()):
        raise InputError(f"a {role} pool has no {name}.")
    priced = [offer.price is not None for offer in inputs.varied(question, {name: value}).offers]
    if not all(priced) and (any(priced) or name == "budget"):
        raise InputError(f"{name} needs a price for every GPU. Give them with --price.")


def _keeping(question: Question, plan: Plan, timing: Timing) -> tuple[Question, Pool, Timing]:
    """The question on the saved plan's own model, GPU and calibration."""
    if not (plan.pools and plan.inputs):
        raise InputError("holds no deployment.", option="keep")
    (pool,), (gpu,) = plan.pools, plan.inputs.gpus
    if (pool.model, pool.role) != (question.model.name, question.service.workload.role):
        raise InputError(f"is a plan for {pool.model} in role {pool.role}.", option="keep")
    own = next((o for o in question.offers if o.gpu.name == gpu.name), None)
    offer = Offer(gpu=gpu, price=pool.price, stock=own and own.stock)
    if plan.inputs.from_kernel_tables and not timing.is_measured:
        raise InputError("was timed from kernel tables. Give them with --kernels.", option="keep")
    if isinstance(timing, Datasheet) and timing.calibration is None:
        timing = Datasheet(calibration=plan.inputs.calibration)
    return (
        question.model_copy(update={"model": plan.inputs.model, "offers": (offer,)}),
        pool,
        timing,
    )


def _counter(progress: Callable[[int, int], None] | None, expected: int) -> Callable[[], None]:
    done = 0

    def count() -> None:
        nonlocal done
        done += 1
        if progress:
            progress(done, max(expected, done + 1))

    return count
