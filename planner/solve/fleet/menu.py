"""Every service's columns in one table, less those that cannot be in the best plan."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from planner.physics.arrays import BoolArray, FloatArray, IntArray
from planner.solve.bounds import SLACK
from planner.solve.fleet.columns import COLUMN, Columns
from planner.solve.limits import Limits
from planner.spec.choices import ROLES, Role

MENU = np.dtype(
    [(name, COLUMN[name]) for name in COLUMN.names or ()]
    + [(name, np.int64) for name in ("service", "role", "spares", "enough", "whole", "part")]
)
Menu = NDArray[np.void]
"""`enough` replicas carry the demand alone, and `whole` is the demand in the model's integers.
`part` is 1 where the column carries only a part of it, beside other GPU types.

A service runs on columns of one kind: kind 0 has one role, and the others have two.
"""

RATE_SCALE = 2**30
_PREFILL = ROLES.index("prefill")


def entries(columns: Columns, service: int, role: Role, limits: Limits) -> Menu:
    menu = np.zeros(len(columns), dtype=MENU)
    for name in COLUMN.names or ():
        menu[name] = columns[name]
    menu["service"], menu["role"], menu["spares"] = service, ROLES.index(role), limits.spares
    menu["enough"] = np.ceil(columns["need"] / SLACK) if limits.has_demand else 1
    menu["whole"] = limits.users or RATE_SCALE
    return menu


def carried(menu: Menu) -> IntArray:
    """What one replica carries of `whole`, rounded down."""
    return np.asarray(menu["whole"] * np.minimum(SLACK / menu["need"], 1), dtype=np.int64)


def gpus_alone(menu: Menu) -> IntArray:
    return np.asarray((menu["enough"] + menu["spares"]) * menu["size"])


def groups(menu: Menu, *fields: str) -> tuple[IntArray, int]:
    """A number for each row that is equal where the fields are, and how many there are."""
    code = np.zeros(len(menu), dtype=np.int64)
    for name in fields:
        values, index = np.unique(menu[name], return_inverse=True)
        code = code * len(values) + index
    distinct, index = np.unique(code, return_inverse=True)
    return index, len(distinct)


def least_with(menu: Menu, amounts: FloatArray | IntArray) -> FloatArray:
    """For each column, the least total of a plan that has it, if each phase is one column."""
    kind, count = groups(menu, "service", "kind")
    prefills = (menu["role"] == _PREFILL).astype(int)
    least = np.full((count, 2), np.inf)
    np.minimum.at(least, (kind, prefills), amounts)
    own = amounts + np.where(menu["kind"] > 0, least[kind, 1 - prefills], 0)
    service, count = groups(menu, "service")
    best = np.full(count, np.inf)
    np.minimum.at(best, service, own)
    if np.isinf(best).any():
        return np.full(len(menu), np.inf)
    return np.asarray(own - best[service] + best.sum())


def least_per_request(menu: Menu, prices: FloatArray, most_gpus: int) -> FloatArray:
    """For each column of a service with no demand, the least cost of a request with it.

    The two phases match only in whole replicas, which is worked out for the pairs that might win.
    """
    price, size, each = prices[menu["gpu"]] * menu["size"], menu["size"], 1 / menu["need"]
    least = np.where(menu["kind"] > 0, np.inf, price / each)
    prefills = menu["role"] == _PREFILL
    pairs = (menu["kind"][:, None] == menu["kind"]) & (menu["kind"] > 0)
    first, second = np.nonzero(pairs & prefills[:, None] & ~prefills)
    ideal, best = price[first] / each[first] + price[second] / each[second], least.min()
    for pair in np.argsort(ideal):
        if ideal[pair] > best:
            break
        p, d = first[pair], second[pair]
        decoders = np.arange(1, (most_gpus - size[p]) // size[d] + 1)
        room = (most_gpus - decoders * size[d]) // size[p]
        matching = np.clip(decoders * each[d] // each[p] + np.array([[0], [1]]), 1, room)
        rate = np.minimum(matching * each[p], decoders * each[d])
        ideal[pair] = ((matching * price[p] + decoders * price[d]) / rate).min(initial=np.inf)
        best = min(best, ideal[pair])
    np.minimum.at(least, first, ideal)
    np.minimum.at(least, second, ideal)
    return least


def largest_services(menu: Menu, prices: FloatArray, count: int) -> list[int]:
    """Those that cost the most with no limits, of the services that take more than one replica."""
    costs = {}
    for service in np.unique(menu["service"][menu["enough"] > 1]).tolist():
        own = menu.compress(menu["service"] == service)
        costs[service] = least_with(own, gpus_alone(own) * prices[own["gpu"]]).min()
    return sorted(costs, key=lambda service: -costs[service])[:count]


def within_limits(menu: Menu, limits: Limits, prices: FloatArray, kilowatts: FloatArray) -> Menu:
    """Of plans that do not mix GPU types, the columns that leave room for the rest."""
    caps: Sequence[tuple[float | None, FloatArray]] = [
        (limits.max_gpus, np.ones_like(prices)),
        (limits.budget, prices),
        (limits.power_kw, kilowatts),
    ]
    for cap, per_gpu in caps:
        if cap and len(menu):
            least = least_with(menu, gpus_alone(menu) * per_gpu[menu["gpu"]])
            menu = menu.compress(least <= cap * SLACK)
    return menu


def without_beaten_kinds(menu: Menu) -> Menu:
    """Of one service's columns: a kind goes if another does all that it does on as many GPUs."""
    split = menu.compress(menu["kind"] > 0)
    kinds, kind = np.unique(split["kind"], return_inverse=True)
    fit = split["size"][:, None] // split["size"]
    alike = (split["gpu"][:, None] == split["gpu"]) & (split["role"][:, None] == split["role"])
    each = carried(split)
    replaces: BoolArray = alike & (fit * each >= each[:, None])
    by_kind = np.zeros((len(split), len(kinds)), dtype=bool)
    for other in range(len(kinds)):
        by_kind[:, other] = replaces[:, kind == other].any(axis=1)
    kept = np.array([len(set(split["role"][kind == own])) == 2 for own in range(len(kinds))])
    for own in reversed(range(len(kinds))):
        rivals = kept & (np.arange(len(kinds)) != own)
        kept[own] &= not (by_kind[kind == own].all(axis=0) & rivals).any()
    return np.concatenate([menu.compress(menu["kind"] == 0), split.compress(kept[kind])])
