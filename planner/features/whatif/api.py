"""`whatif`."""

import math
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, Unpack, cast

from planner.features.whatif import grid, search
from planner.features.whatif.answer import WhatIf
from planner.features.whatif.cases import Cases
from planner.features.whatif.inputs import Inputs
from planner.features.whatif.one_gpu import one_gpu
from planner.features.whatif.options import MAX_CASES, WHATIF, WhatIfOptions
from planner.features.whatif.requirements import Requirement
from planner.question.effects import unused
from planner.question.options import PLAN, PlanOptions
from planner.question.saved import load_plan
from planner.question.scenario import Variations
from planner.question.table import refuse_unknown
from planner.question.timing import engine_notes
from planner.spec.base import Progress
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, located
from planner.spec.plan import Plan


def whatif(
    model: Reference, *, progress: Progress | None = None, **options: Unpack[WhatIfOptions]
) -> WhatIf:
    """Plans over the grid of `vary`; or a search of `ranges` for a case that has no plan or fails
    a requirement; or, with neither, the inputs ranked by how much they move the cost."""
    vary, ranges, require = options.get("vary"), options.get("ranges"), options.get("require")
    keep = options.get("keep")
    saved = keep if keep is None or isinstance(keep, Plan) else load_plan(keep)
    refuse_unknown(options, WHATIF | PLAN)
    of_plan = {name: value for name, value in options.items() if name not in WHATIF}
    inputs = Inputs(model, cast(PlanOptions, of_plan), saved)
    if vary and ranges:
        raise InputError("give vary or range, not both.")
    in_file = inputs.source.scenario["whatif"] or Variations()
    place = f"{inputs.source.file}, whatif"
    with located(option="vary"):
        values = inputs.lists(vary or ())
    with located(**({"option": "range"} if ranges else {"place": place})):
        ends = inputs.ranges(ranges or ({} if vary else _flat(in_file.range)))
    with located(**({"option": "require"} if require else {"place": place})):
        texts = [require] if isinstance(require, str) else require or in_file.require
        requirements = [Requirement.parse(text) for text in texts]
    examples, seed = (WHATIF[name].parse(name, options.get(name)) for name in ("examples", "seed"))
    count = math.prod(map(len, values.values())) if values else examples + 2 ** len(ends)
    if count > MAX_CASES:
        raise InputError(f"that is {count:,} cases, and {MAX_CASES:,} is the most.")
    # This also refuses now what would fail many solves later.
    varied = values or ends
    corners = (dict(zip(varied, corner, strict=True)) for corner in product(*varied.values()))
    notes = inputs.notes(corners)
    if not ends:
        notes += unused(options, ("examples", "seed"), "without --range: no case is random")

    cases = Cases(inputs, requirements, _counter(progress, count))
    common: dict[str, Any] = {"services": (inputs.base.service,), "base": cases.base}
    common["periods"] = inputs.periods
    common["requirements"] = tuple(map(str, requirements))
    common["assumptions"] = (*notes, *(() if saved else engine_notes(inputs.base)))
    if ends:
        found, tried = search.counterexample(cases, ends, examples, seed)
        searched = {"ranges": ends, "tried": tried, "seed": seed, "counterexample": found}
        return WhatIf(mode="search", passes=found is None, **common | searched)
    if values:
        outcomes = grid.grid(cases, values)
        flips = () if saved else grid.break_evens(cases, values)
        common["one_gpu"] = None if saved else one_gpu(cases, values)
        # A grid that only explores fails if no case at all has a plan.
        judge = any if requirements or saved else all
        passes = not judge(case.failures for case in outcomes)
        return WhatIf(mode="grid", passes=passes, cases=outcomes, break_evens=flips, **common)
    passes, can_rank = not cases.base.failures, bool(cases.base.pools) and not saved
    targets = inputs.base.service.targets
    if can_rank and inputs.base.within and not (targets.has_traffic or targets.requests):
        # The plan may cost up to --within more than the least, which would drown a 10% change.
        least = Inputs(model, cast(PlanOptions, of_plan | {"within": 0}), None)
        cases = Cases(least, (), _counter(progress, count))
        common["assumptions"] += ("The changes are those of the least cost per token.",)
    ranked = grid.ranking(cases) if can_rank else ()
    return WhatIf(mode="ranking", passes=passes, sensitivities=ranked, **common)


def _flat(table: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    """TOML reads an unquoted `price.h100` as a table within a table."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flat(value, f"{path}{key}.") if isinstance(value, Mapping) else {path + key: value}
    return flat


def _counter(progress: Progress | None, expected: int) -> Callable[[], None]:
    done = 0

    def count() -> None:
        nonlocal done
        done += 1
        if progress:
            progress(done, max(expected, done + 1))

    return count
