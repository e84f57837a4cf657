"""Rent or an API: what the API costs, and the least rate at which GPUs cost no more."""

from decimal import ROUND_CEILING, Context

from planner.physics.operators import Timing
from planner.solve.cpsat import OutOfTimeError
from planner.solve.solver import Solver
from planner.spec.api_cost import ApiCost, ApiPrice
from planner.spec.base import Progress
from planner.spec.errors import InputError
from planner.spec.plan import Plan
from planner.spec.pool import capacity
from planner.spec.question import Question
from planner.spec.scenario import HOURS, MAX_RATE, MIN_RATE
from planner.spec.units import HOUR, HOURS_A_MONTH, KILO, MILLION
from planner.spec.workload import Workload

MOST_STEPS = 60

_ROUNDED_UP = Context(prec=6, rounding=ROUND_CEILING)
_NEVER = "as predicted, GPUs cost more at any rate"


def api_cost(
    price: ApiPrice,
    question: Question,
    rate: float | None,
    bill: float | None,
    timing: Timing,
    progress: Progress | None = None,
) -> ApiCost:
    """`bill` is that of the GPUs: for a batch job in all, and otherwise for a month."""
    each = _per_request(price, question.service.workload)
    requests = question.service.targets.requests
    hourly = each * rate * HOUR if rate and not requests else None
    billed = requests or (rate and rate * HOUR * HOURS_A_MONTH)
    on_gpus = bill / billed if bill is not None and billed else None
    even: float | str = "a batch job has no rate"
    if not requests:
        even = _break_even(_Bills(question, timing), each * HOUR, progress)
    return ApiCost(
        price=price,
        cost_per_thousand_requests=each * KILO,
        cost_per_hour=hourly,
        cost_per_day=hourly and hourly * HOURS,
        cost_per_month=hourly and hourly * HOURS_A_MONTH,
        total_cost=requests and each * requests,
        break_even_rate=None if isinstance(even, str) else even,
        no_break_even=even if isinstance(even, str) else None,
        break_even_cached_price=_break_even_cached(price, question.service.workload, on_gpus),
    )


def _break_even_cached(price: ApiPrice, workload: Workload, on_gpus: float | None) -> float | None:
    """The price of cached input at which a request costs `on_gpus`, if that is a discount."""
    cached = workload.input * workload.prefix_hit / MILLION
    if price.cached is not None or on_gpus is None or not cached:
        return None
    even = price.input - (_per_request(price, workload) - on_gpus) / cached
    return even if 0 < even <= price.input else None


def _per_request(price: ApiPrice, workload: Workload) -> float:
    """The provider is taken to find every prefix that could be cached."""
    cached = workload.input * workload.prefix_hit * (price.cached is not None)
    prompt = (workload.input - cached) * price.input + cached * (price.cached or 0)
    return (prompt + workload.output * price.output) / MILLION + price.per_request


class _Bills:
    """The plans that `plan` gives at other rates."""

    def __init__(self, question: Question, timing: Timing) -> None:
        self.question = question.with_targets(users=None, people=None, percentile=None)
        self._timing = timing
        self._solvers: dict[bool, Solver] = {}

    def at(self, rate: float | None) -> Plan | None:
        """With no rate, the cheapest per token."""
        question = self.question.with_targets(rate=rate)
        if (key := rate is None) not in self._solvers:
            try:
                self._solvers[key] = Solver([question], self._timing)
            except InputError:
                # No layout has the settings.
                return None
        return self._solvers[key].for_question(question).plan(within=0)


def _break_even(bills: _Bills, per_rate: float, progress: Progress | None) -> float | str:
    """The rate, or why there is none. The API costs `per_rate` an hour for a request a second.

    A bill never falls as the rate grows, so no rate breaks even below the one at which the API
    would cost as much as this rate's bill. Stepping to that one therefore skips none.
    """
    rate = MIN_RATE
    try:
        for step in range(MOST_STEPS):
            if progress:
                progress(step, MOST_STEPS)
            if (plan := bills.at(rate)) is None:
                return f"{_NEVER} that the limits allow" if step else "no plan"
            if (bill := plan.cost_per_hour or 0) <= per_rate * rate:
                return rate
            if bill > per_rate * MAX_RATE or (step == 1 and _least_cost(bills) > per_rate):
                return _NEVER
            rate = float(_ROUNDED_UP.create_decimal(bill / per_rate * (1 + 1e-12)))
    except OutOfTimeError:
        pass
    return f"GPUs cost more up to {rate:,.4g} req/s, where the search stopped"


def _least_cost(bills: _Bills) -> float:
    """An hour's bill for a request a second, at any size. Owned GPUs have no such floor."""
    question = bills.question
    if any(offer.owned or offer.stock is not None for offer in question.offers):
        return 0.0
    if question.service.targets.confidence or (plan := bills.at(None)) is None:
        return 0.0
    return (
        (plan.cost_per_hour or 0) / capacity(plan.pools) / (1 - question.service.targets.headroom)
    )
