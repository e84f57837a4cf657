"""A search of ranges for a case that fails, shrunk toward the base scenario."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from random import Random
from tempfile import TemporaryDirectory

from hypothesis import HealthCheck, Phase, Verbosity, find, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import NoSuchExample

from planner.features.whatif.answer import Outcome
from planner.features.whatif.cases import Cases
from planner.features.whatif.grid import between, typable
from planner.features.whatif.inputs import row_of
from planner.solve.searches import bisect

Ranges = Mapping[str, tuple[float, float]]

_NOTCHES = 1000
_PRECISION = 1.005


def values_in(ranges: Ranges) -> st.SearchStrategy[dict[str, float]]:
    """A strategy that draws each input log-uniformly from its range, ends included."""

    def one(name: str, low: float, high: float) -> st.SearchStrategy[float]:
        def at(notch: int) -> float:
            share = notch / _NOTCHES
            value = low * (high / low) ** share if low else high * share
            return min(max(typable(name, value), low), high)

        return st.integers(0, _NOTCHES).map(at)

    return st.fixed_dictionaries({name: one(name, *ends) for name, ends in ranges.items()})


def counterexample(
    cases: Cases, ranges: Ranges, examples: int, seed: int
) -> tuple[Outcome | None, int]:
    """The failing case nearest to the base, if one is found, and the number of cases tried."""
    tried: set[frozenset[tuple[str, float]]] = set()

    def fails(values: dict[str, float]) -> bool:
        tried.add(frozenset(values.items()))
        return bool(cases(values).failures)

    home = {name: _home(cases, name, *ends) for name, ends in ranges.items()}
    corners = [dict(zip(ranges, ends, strict=True)) for ends in product(*ranges.values())]
    found = next(filter(fails, [home, *corners]), None)
    if found is None:
        budget = settings(
            max_examples=examples,
            phases=[Phase.generate],
            database=None,
            deadline=None,
            verbosity=Verbosity.quiet,
            suppress_health_check=list(HealthCheck),
        )
        # Hypothesis would otherwise leave a folder of its own in the user's.
        with TemporaryDirectory() as scratch:
            set_hypothesis_home_dir(scratch)
            try:
                found = find(values_in(ranges), fails, settings=budget, random=Random(seed))
            except NoSuchExample:
                return None, len(tried)
            finally:
                set_hypothesis_home_dir(None)

    # Each input goes home if it can, and otherwise as near as still fails. Every case is a solve,
    # so this bisects rather than let hypothesis try its hundreds of smaller examples.
    for name in ranges:
        if fails(found | {name: home[name]}):
            found = found | {name: home[name]}
    for name in ranges:
        found = found | {name: _nearest_failing(fails, found, name, home[name])}
    return cases(found), len(tried)


def _nearest_failing(
    fails: Callable[[dict[str, float]], bool], case: dict[str, float], name: str, home: float
) -> float:
    middle = partial(between, name, _PRECISION)
    return bisect(lambda value: not fails(case | {name: value}), home, case[name], middle)[1]


def _home(cases: Cases, name: str, low: float, high: float) -> float:
    """The value in the range that is nearest to the base scenario's."""
    base = cases.inputs.base_value(name)
    if base is None:
        # A limit that the base leaves out is at its loosest.
        return high if row_of(name).is_ceiling else low
    return min(max(base, low), high)
