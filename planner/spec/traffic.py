"""Requests that differ: a trace of them, or distributions of their lengths."""

import math
import os
import re
from bisect import bisect
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from statistics import NormalDist
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from planner.spec import units
from planner.spec.base import Spec
from planner.spec.units import MAX_TOKENS, MeanLength, loaded, number, whole

_NORMAL = NormalDist()
_RAREST = _NORMAL.inv_cdf(0.999)
"""The z-score of p99.9. It places `min` and `max`, and the longest request to plan for."""
_EXAMPLE = "p50=800,p99=7k or mean=1000,sd=600"


class Distribution(Spec):
    """Lengths in tokens: a lognormal of `mean` and `sd`, or a curve through `percentiles`, in
    which 0 is the least length and 100 the greatest."""

    percentiles: tuple[tuple[Annotated[float, loaded(0, 100)], units.Length], ...] = ()
    mean: MeanLength | None = None
    sd: Annotated[float, loaded(0, MAX_TOKENS)] | None = None

    @model_validator(mode="after")
    def _has_a_curve(self) -> Self:
        rises = all(p < q and a <= b for (p, a), (q, b) in pairwise(self.percentiles))
        if not (self.mean or (rises and len(self.percentiles) > 1)):
            raise ValueError("needs a mean, or two or more percentiles that rise.")
        return self

    def at(self, z: float) -> float:
        """The length at a normal quantile. Its logarithm is linear between the given points."""
        zs, logs, least, most = _curve(self)
        i = min(max(bisect(zs, z), 1), len(zs) - 1)
        log = logs[i - 1] + (logs[i] - logs[i - 1]) * (z - zs[i - 1]) / (zs[i] - zs[i - 1])
        return math.exp(min(max(log, least), most))

    def moment(self, power: int, limit: int = MAX_TOKENS) -> float:
        """The mean of length ** power, with no length above `limit`."""
        return _moment(self, power, limit)

    @property
    def longest(self) -> int:
        return round(self.at(max(_RAREST, _curve(self)[0][-1])))

    def __float__(self) -> float:
        return self.moment(1)


@cache
def _curve(lengths: Distribution) -> tuple[list[float], list[float], float, float]:
    """Normal quantiles, the log length at each, and the least and greatest log length."""
    if lengths.mean:
        variance = math.log1p(((lengths.sd or 0) / lengths.mean) ** 2)
        median = math.log(lengths.mean) - variance / 2
        return [0, 1], [median, median + math.sqrt(variance)], 0, math.log(MAX_TOKENS)
    logs = {p: math.log(tokens) for p, tokens in lengths.percentiles}
    inner = {p: _NORMAL.inv_cdf(p / 100) for p in logs if 0 < p < 100}
    ends = {
        0.0: min([-_RAREST, *(z - 0.5 for z in inner.values())]),
        100.0: max([_RAREST, *(z + 0.5 for z in inner.values())]),
    }
    zs = [(inner | ends)[p] for p in logs]
    return zs, list(logs.values()), logs.get(0, 0), logs.get(100, math.log(MAX_TOKENS))


@cache
def _moment(lengths: Distribution, power: int, limit: int) -> float:
    zs = (step / 100 for step in range(-800, 801))
    return sum(min(lengths.at(z), limit) ** power * _NORMAL.pdf(z) for z in zs) / 100


def _tokens(value: object) -> int:
    return int(whole(1, MAX_TOKENS).func(value))  # type: ignore[call-arg]


def _length(value: object) -> int | Distribution:
    if isinstance(value, Distribution):
        return value
    if isinstance(value, Mapping):
        return _distribution(list(value.items()))
    if isinstance(value, str) and "=" in value:
        # A comma before a digit is a thousands mark.
        parts = re.split(r",(?!\d)", value.strip("{}, "))
        return _distribution([part.partition("=")[::2] for part in parts])
    return _tokens(value)


def _distribution(pairs: list[tuple[Any, Any]]) -> Distribution:
    given: dict[str | float, float] = {}
    for typed, value in pairs:
        if isinstance(value, Mapping):
            raise ValueError(f'a key with a point needs quotes, as in "{typed}.9".')
        if (key := _key(str(typed).strip().casefold())) in given:
            raise ValueError(f"{typed} is given twice.")
        try:
            amount = number(int(key != "sd"), MAX_TOKENS).func(value)  # type: ignore[call-arg]
        except ValueError as error:
            raise ValueError(f"{typed}: {error}") from None
        given[key] = amount
    if given.keys() == {"mean", "sd"}:
        return Distribution(mean=given["mean"], sd=given["sd"])
    points = sorted((p, round(tokens)) for p, tokens in given.items() if not isinstance(p, str))
    if len(points) < max(len(given), 2):
        raise ValueError(f"give two or more percentiles, or a mean and an sd, as in {_EXAMPLE}.")
    for (_, shorter), (_, longer) in pairwise(points):
        if longer < shorter:
            raise ValueError(
                f"a higher percentile cannot be shorter: {longer:,} after {shorter:,}."
            )
    return Distribution(percentiles=tuple(points))


def _key(name: str) -> str | float:
    named: dict[str, str | float] = {"min": 0.0, "median": 50.0, "max": 100.0}
    named |= {"mean": "mean", "sd": "sd", "std": "sd"}
    if name in named:
        return named[name]
    if re.fullmatch(r"p(100|\d\d?(\.\d{1,4})?)", name):
        return float(name[1:])
    raise ValueError(f'unknown key "{name}". Use min, median, max, p1 to p99.9, or mean and sd.')


def _path(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
        raise ValueError("must be the name of a file.")
    return os.path.expanduser(value)  # noqa: PTH111


Length = Annotated[int | Distribution, BeforeValidator(_length)]
Scale = Annotated[float, number(1e-6, 1e6)]
TracePath = Annotated[str, BeforeValidator(_path)]


class Traffic(Spec):
    """Where a service's requests come from: a trace, or the distributions that were given."""

    trace: TracePath | None = None
    """The file's absolute path."""
    trace_model: str | None = None
    """The one model of the log whose rows count."""
    mean_input: units.Length | None = None
    mean_output: units.Length | None = None
    """For a log with token totals only: the mean length that gives its number of requests."""
    scale: Scale = 1.0
    peak: Annotated[float, loaded(1, 1e12)] = 1.0
    """The rate in the log's busiest period, which is planned for, divided by its mean rate."""
    input: Distribution | None = None
    output: Distribution | None = None
