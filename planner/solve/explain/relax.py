"""The nearest value of one limit at which there is a plan."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from planner.solve.limits import Limits
from planner.spec.choices import Constraint
from planner.spec.scenario import MIN_RATE
from planner.spec.units import MAX_GPUS

# Values have three significant digits, so a decade holds 900 of them.
_PER_DECADE = 900


@dataclass(frozen=True)
class Dial:
    """A limit as the user sets it. `loosest` is the far end of what the option takes."""

    option: str
    unit: str
    wish: str
    read: Callable[[Limits], float]
    turn: Callable[[Limits, float], Limits]
    loosest: float
    whole: bool = False


def _with_stock(limits: Limits, gpus: float) -> Limits:
    """Every limit on GPUs that is lower rises to `gpus`."""
    return replace(
        limits,
        max_gpus=limits.max_gpus and max(limits.max_gpus, int(gpus)),
        stock={name: max(stock, int(gpus)) for name, stock in limits.stock.items()},
    )


_DIALS: dict[Constraint, Dial] = {
    "speed": Dial(
        "speed",
        "tok/s",
        "reaches {:,.7g} tok/s per user",
        read=lambda limits: 1 / (limits.tpot or 1),
        turn=lambda limits, speed: replace(limits, tpot=1 / speed),
        loosest=1e-6,
    ),
    "first_token": Dial(
        "ttft",
        "s",
        "gives its first token within {:,.7g} s",
        read=lambda limits: limits.ttft or 0,
        turn=lambda limits, ttft: replace(limits, ttft=ttft),
        loosest=1e6,
    ),
    "bandwidth": Dial(
        "link_load",
        "share",
        "keeps its links at most {:.1%} busy",
        read=lambda limits: limits.link_load or 0,
        turn=lambda limits, load: replace(limits, link_load=load),
        loosest=1,
    ),
    "demand": Dial(
        "rate",
        "req/s",
        "carries {:,.7g} req/s",
        read=lambda limits: limits.rate or 0,
        turn=lambda limits, rate: replace(limits, rate=rate),
        loosest=MIN_RATE,
    ),
    "stock": Dial(
        "max_gpus",
        "GPUs",
        "keeps within {:,.0f} GPUs",
        read=lambda limits: min([limits.max_gpus or MAX_GPUS, *limits.stock.values()]),
        turn=_with_stock,
        loosest=MAX_GPUS,
        whole=True,
    ),
    "budget": Dial(
        "budget",
        "$/h",
        "costs at most ${:,.2f} an hour",
        read=lambda limits: limits.budget or 0,
        turn=lambda limits, budget: replace(limits, budget=budget),
        loosest=1e9,
    ),
    "power": Dial(
        "power",
        "kW",
        "draws at most {:,.7g} kW",
        read=lambda limits: limits.power_kw or 0,
        turn=lambda limits, power: replace(limits, power_kw=power),
        loosest=1e7,
    ),
}
_USERS = Dial(
    "users",
    "users",
    "serves {:,.0f} users",
    read=lambda limits: limits.users or 0,
    turn=lambda limits, users: replace(limits, users=int(users)),
    loosest=1,
    whole=True,
)


def dial_of(limits: Limits, name: Constraint) -> Dial:
    if name == "demand" and limits.users:
        return _USERS
    if name == "stock" and limits.stock:
        most = f", at most {limits.max_gpus:,} in all" if limits.max_gpus else ""
        return replace(_DIALS[name], wish="keeps within the GPUs in stock" + most)
    return _DIALS[name]


def loosest(limits: Limits, names: Iterable[Constraint]) -> Limits:
    """With these limits as loose as their options can set them."""
    for name in names:
        dial = dial_of(limits, name)
        limits = dial.turn(limits, dial.loosest)
    return limits


def nearest(has_plan: Callable[[Limits], bool], limits: Limits, name: Constraint) -> float | None:
    """The value nearest to the limit's own that gives a plan; None if even the loosest does not."""
    dial = dial_of(limits, name)
    value_at, notch_of = (int, round) if dial.whole else (_three_digits, _notch)
    start, end = notch_of(dial.read(limits)), notch_of(dial.loosest)
    notches = range(start, end + 1) if end >= start else range(start, end - 1, -1)

    def works(notch: int) -> bool:
        return has_plan(dial.turn(limits, value_at(notch)))

    if not works(end):
        return None
    # Most answers are near, and a search is quickest near its limit: widen from there.
    tried, reach = 0, 8 if dial.whole else _PER_DECADE // 4
    while reach < len(notches) and not works(notches[reach]):
        tried, reach = reach, reach * 4
    return value_at(notches[bisect_left(notches, True, tried, min(reach, len(notches)), key=works)])


def _three_digits(notch: int) -> float:
    decade, digits = divmod(notch, _PER_DECADE)
    return float(f"{100 + digits}e{decade - 2}")


def _notch(value: float) -> int:
    decade = math.floor(math.log10(value))
    return decade * _PER_DECADE + round(value / 10.0 ** (decade - 2)) - 100
