"""Plans over a grid of values, the values at which they flip, and the inputs that matter most."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise, product

from planner.features.whatif.answer import BreakEven, Outcome, Sensitivity, Value
from planner.features.whatif.cases import Cases, shape_of
from planner.features.whatif.inputs import FIGURES, row_of
from planner.question.options import SETTINGS
from planner.solve.reuse import curves_of
from planner.solve.searches import bisect
from planner.spec.errors import InputError
from planner.spec.workload import MOST_CACHED

NUDGE = 0.1
_PRECISION = 1.01
_NEAREST_TO_ZERO = 0.001
_FLIPS_PER_INTERVAL = 3
_RANKED = ["speed", "ttft", "rate", "conversations", "people", "users", "input", "output"]
_RANKED += [
    "context",
    "prefix_hit",
    "think_time",
    "shared_prefix",
    "offload",
    "requests",
    "deadline",
]
_RANKED_LIMITS = [n for n, row in SETTINGS.items() if row.is_ceiling]


def grid(cases: Cases, values: Mapping[str, Sequence[Value]]) -> tuple[Outcome, ...]:
    for case in in_solving_order(cases, values):
        cases(case)
    return tuple(map(cases, _combinations(values)))


def in_solving_order(cases: Cases, values: Mapping[str, Sequence[Value]]) -> list[dict[str, Value]]:
    """The grid's cases, with the inputs that need new curves changing least often."""
    combinations = _combinations(values)

    def curves(change: Mapping[str, Value]) -> object:
        return curves_of(cases.inputs.question({**combinations[0], **change})[0])

    slow = [n for n in values if any(curves({n: value}) != curves({}) for value in values[n])]
    return sorted(combinations, key=lambda case: [values[n].index(case[n]) for n in slow])


def _combinations(values: Mapping[str, Sequence[Value]]) -> list[dict[str, Value]]:
    return [dict(zip(values, case, strict=True)) for case in product(*values.values())]


def break_evens(cases: Cases, values: Mapping[str, Sequence[Value]]) -> tuple[BreakEven, ...]:
    """The values of each numeric input at which the best plan changes."""
    found: list[BreakEven] = []
    for name in (name for name in values if row_of(name).is_continuous):
        numbers = {*values[name], cases.inputs.base_value(name)}
        # An input may mean nothing with the others at their base, as an owned price with no GPUs.
        with suppress(InputError):
            found += _flips(cases, name, sorted(n for n in numbers if isinstance(n, float)))
    return tuple(found)


def _flips(cases: Cases, name: str, values: Sequence[float]) -> Iterator[BreakEven]:
    """Bisect between neighbouring values whose plans differ."""

    def shape(value: float) -> str:
        return shape_of(cases({name: value})) or "no plan"

    def flip(start: float, end: float, *, is_last: bool) -> tuple[float, float]:
        def is_before(value: float) -> bool:
            # The last flip is the one into the plan at the far end, whatever lies between.
            return shape(value) != shape(end) if is_last else shape(value) == shape(start)

        return bisect(is_before, start, end, partial(between, name, _PRECISION))

    for start, end in pairwise(values):
        for number in range(1, _FLIPS_PER_INTERVAL + 1):
            if shape(start) == shape(end):
                break
            low, start = flip(start, end, is_last=number == _FLIPS_PER_INTERVAL)
            yield BreakEven(input=name, value=start, below=shape(low), above=shape(start))


def between(name: str, precision: float, a: float, b: float) -> float:
    """The geometric mean, rounded so that it can be typed; `a` if the two are close enough."""
    low, high = sorted([a, b])
    if high <= low * precision or (not low and high < 2 * _NEAREST_TO_ZERO):
        return a
    middle = typable(name, math.sqrt(a * b) if low else high / 2)
    return middle if low < middle < high else a


def typable(name: str, value: float) -> float:
    return round(value) if row_of(name).is_whole else float(f"{value:.4g}")


def ranking(cases: Cases) -> tuple[Sensitivity, ...]:
    """Rank the question's inputs, and its GPUs' prices and figures, by their effect on the cost."""
    keys = cases.inputs.keys
    # Of input and context, one that is left out follows from the other.
    follows = "context" if not keys["context"] else "input" if not keys["input"] else None
    names = [name for name in (*_RANKED, *_RANKED_LIMITS) if name != follows]
    if keys["conversations"]:
        names.remove("rate")
    for gpu in dict.fromkeys(pool.gpu.casefold() for pool in cases.base.pools):
        names += [f"price.{gpu}", f"stock.{gpu}", *(f"gpu.{gpu}.{figure}" for figure in FIGURES)]
    found = [
        Sensitivity(
            input=name,
            value=value,
            lower=_change(cases, name, value, 1 - NUDGE),
            higher=_change(cases, name, value, 1 + NUDGE),
        )
        for name in names
        if (value := cases.inputs.base_value(name))
    ]
    return tuple(sorted(found, key=lambda s: -max(_size(s.lower), _size(s.higher))))


def _change(cases: Cases, name: str, value: float, factor: float) -> float | None:
    nudged = round(value * factor) if row_of(name).is_whole else value * factor
    try:
        # As an option, even the base's value replaces a spread of lengths or a cloud's instances.
        start = 0.0 if _is_base(cases, name, value) else cases({name: value}).extra_cost
        end = cases({name: min(nudged, MOST_CACHED) if name == "prefix_hit" else nudged}).extra_cost
    except InputError:
        # A tenth more tokens may pass the model's context.
        return None
    return None if start is None or end is None else (1 + end) / (1 + start) - 1


def _is_base(cases: Cases, name: str, value: float) -> bool:
    base, question = cases.inputs.base, cases.inputs.question({name: value})[0]
    lots = [[offer.instances for offer in q.offers] for q in (base, question)]
    return curves_of(question) == curves_of(base) and lots[0] == lots[1]


def _size(change: float | None) -> float:
    return math.inf if change is None else abs(change)
