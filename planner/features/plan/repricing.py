"""Bills taken apart, so that a page can add them up again at other prices."""

from collections.abc import Sequence

from planner.report.pricing import Amount, Charge, Price
from planner.report.words import hourly
from planner.spec.plan import Plan
from planner.spec.pool import Rental
from planner.spec.units import HOURS_A_MONTH


def _key(rental: Rental) -> tuple[str, bool]:
    """One price covers a type's instances of every size, as --price does."""
    return rental.gpu, rental.kind == "owned"


class PriceList:
    """The prices that some plans pay: for each GPU type, that of renting and that of owning."""

    def __init__(self, plans: Sequence[Plan]) -> None:
        self._titles = {pool.gpu: pool.gpu_title for plan in plans for pool in plan.pools}
        self._rentals = [rental for plan in plans for rental in plan.rentals]
        self._keys = sorted(set(map(_key, self._rentals)))

    @property
    def prices(self) -> list[Price]:
        return [self._price(*key) for key in self._keys]

    def charges(self, plan: Plan) -> list[Charge]:
        return [
            Charge(self._keys.index(_key(r)), r.count * r.gpus, r.count * r.usd_per_hour)
            for r in plan.rentals
        ]

    def _price(self, gpu: str, owned: bool) -> Price:
        rentals = [rental for rental in self._rentals if _key(rental) == (gpu, owned)]
        each = [rental.usd_per_hour / rental.gpus for rental in rentals]
        planned = " to ".join(dict.fromkeys(map(hourly, (min(each), max(each)))))
        if any(rental.gpus > 1 for rental in rentals):
            planned += ", in whole instances"
        return Price(f"{self._titles[gpu]}, owned" if owned else self._titles[gpu], planned)


def at_a_dollar(plan: Plan) -> Plan:
    """The plan with its costs scaled to a bill of $1 an hour. Its real bill may be 0."""
    gpu_hours = plan.gpu_hours_per_million_tokens or 1
    low, high = (end / gpu_hours for end in plan.ranges["gpu_hours_per_million_tokens"])
    per_million = gpu_hours / (plan.gpus or 1)
    costs = {"cost_per_hour": 1, "cost_per_million_tokens": per_million, "total_cost": plan.hours}
    ranges = {
        "cost_per_hour": (low, high),
        "cost_per_million_tokens": (per_million * low, per_million * high),
        "total_cost": plan.ranges.get("hours"),
    }
    kept = {name: ranges.get(name, ends) for name, ends in plan.ranges.items()}
    return plan.model_copy(update=costs | {"cost_per_month": HOURS_A_MONTH, "ranges": kept})


def bill(plan: Plan, tokens: str) -> list[tuple[Amount, str]]:
    """The figures that a page reprices: the month or a job's total, the hour, then the token."""
    chief = (plan.total_cost, "in all") if plan.hours else (plan.cost_per_month, "a month")
    return [
        (Amount([chief[0] or 0]), chief[1]),
        (Amount([plan.cost_per_hour or 0], "hourly"), "an hour"),
        (Amount([plan.cost_per_million_tokens or 0]), f"per million {tokens} tokens"),
    ]
