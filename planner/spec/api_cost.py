"""What an API would charge for a plan's traffic."""

from planner.spec.base import Spec
from planner.spec.units import Figure


class ApiPrice(Spec):
    """Dollars per million tokens. With no `cached` price, cached input costs as much as any."""

    input: Figure
    output: Figure
    cached: Figure | None = None
    per_request: Figure = 0.0
    name: str | None = None
    """Its entry in a price file."""


class ApiCost(Spec):
    """A cost is None where the traffic's rate is not known."""

    price: ApiPrice
    cost_per_thousand_requests: Figure
    cost_per_hour: Figure | None
    cost_per_day: Figure | None
    cost_per_month: Figure | None
    total_cost: Figure | None = None
    """Of a batch job."""
    break_even_rate: Figure | None
    """The least steady requests a second at which whole replicas cost no more than the API."""
    no_break_even: str | None = None
    """Why there is none."""
    break_even_cached_price: Figure | None = None
    """Where no cached price was given and the GPUs cost less: the one below which the API would."""
