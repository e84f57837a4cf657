"""A plan's bill as token prices, and compared with an API's."""

from planner.report import words
from planner.report.words import dollars, figure
from planner.spec.api_cost import ApiCost
from planner.spec.deployment import Range
from planner.spec.pool import Costed
from planner.spec.scenario import MIN_RATE
from planner.spec.units import DAY


def token_prices(plan: Costed) -> str:
    prices = {"in": plan.cost_per_million_input_tokens, "out": plan.cost_per_million_output_tokens}
    each = [f"{dollars(cost)} {way}" for way, cost in prices.items() if cost is not None]
    return f"equivalent to {', '.join(each)} per million tokens" if len(each) == 2 else ""


def against_api(
    api: ApiCost | None, gpu_bill: float | None, bill_range: Range | None = None, terms: str = ""
) -> str | None:
    """Say which is cheaper, an API or the GPUs, and at what traffic they break even.

    `gpu_bill` is for a month, or for the whole of a batch job. `terms` introduce the break-even if
    it assumes other prices than that bill.
    """
    if api is None:
        return None
    is_job = api.total_cost is not None
    cost, span = (api.total_cost, "in all") if is_job else (api.cost_per_month, "a month")
    if cost is None:
        return f"{dollars(api.cost_per_thousand_requests)} per 1,000 requests"
    if gpu_bill is None:
        return f"{dollars(cost)} {span}"
    winner = "the API is" if cost < gpu_bill else "the GPUs are"
    verdict = f"{dollars(cost)} {span}, so {winner} {dollars(abs(gpu_bill - cost))} cheaper"
    if bill_range and bill_range[0] < cost < bill_range[1]:
        verdict += ": too close to call"
    if cached := api.break_even_cached_price:
        verdict += (
            f"\nbut the API is cheaper if cached input costs under {dollars(cached)} per million "
            "tokens: give its price third in --api-price"
        )
    if is_job:
        return verdict
    if (rate := api.break_even_rate) is None:
        return f"{verdict}\n{terms}{api.no_break_even}"
    if rate <= MIN_RATE:
        return f"{verdict}\n{terms}GPUs break even from the first request"
    daily = words.given(float(f"{rate * DAY:.3g}"))
    return f"{verdict}\n{terms}GPUs first break even at {figure(rate)} req/s, or {daily} a day"


def api_notes(api: ApiCost) -> list[str]:
    price = api.price
    cached = "" if price.cached is None else f", and {dollars(price.cached)} where cached"
    return [
        f"{price.name or 'The API'} charges {dollars(price.input)} in and {dollars(price.output)} "
        f"out per million tokens{cached}. It is taken to count tokens as this model does, and to "
        "be as fast and as good.",
        "The break-even is for steady traffic, sized for the mean, with no cost of staff. Just "
        "above it, one more replica can make the API cheaper again.",
    ]
