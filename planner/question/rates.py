"""A service's rate, from a number of conversations or from the hours of its day."""

from planner.question.options import DEMANDS, Service
from planner.spec.days import DAYS, WEEKDAYS, shaped
from planner.spec.errors import InputError
from planner.spec.periods import Periodic
from planner.spec.scenario import MAX_RATE
from planner.spec.service import WrittenRate


def with_rate(service: Service) -> Service:
    """The service with the requests a second that it must be sized for, if it has such a demand."""
    service = _at_peak(_in_requests(service))
    if (rate := service["rate"] or 0) > MAX_RATE:
        cause = f"comes to {rate:,.0f} req/s, and the most is {MAX_RATE:,.0f}."
        raise InputError(cause, option="conversations" if service["conversations"] else "rate")
    return service


def _in_requests(service: Service) -> Service:
    if not (conversations := service["conversations"]):
        return service
    if not service["turns"]:
        cause = "needs --turns, the requests of each conversation."
        raise InputError(cause, option="conversations")
    return service | {"rate": conversations * service["turns"]}


def _at_peak(service: Service) -> Service:
    """Use the busiest hour as the service's rate, unless an option gives another demand."""
    weekend = 1.0 if service["weekend"] is None else service["weekend"]
    if isinstance(shape := service["hourly"], str):
        if not service["rate"] or service["trace"]:
            return service | {"hourly": None}
        # A total for a day or less is a weekday's. A month's includes its weekends.
        total = service["conversations"] or service["rate"]
        is_monthly = isinstance(total, Periodic) and total.period == "month"
        mean_day = (WEEKDAYS + (DAYS - WEEKDAYS) * weekend) / DAYS if is_monthly else 1
        shape = shaped(shape, service["rate"] / mean_day)
    elif any(service.get(key) for key in (*DEMANDS, "trace")) or not shape:
        return service | {"hourly": None}
    return service | {"hourly": shape, "rate": max(shape) * max(weekend, 1)}


def written_rate(given: Service, rate: float | None) -> WrittenRate | None:
    """`given` is the service as it was asked for, and `rate` what it is sized for."""
    figure = given["conversations"] or given["rate"]
    is_plain = not (given["conversations"] or isinstance(given["hourly"], str))
    if not (figure and rate) or (is_plain and not isinstance(figure, Periodic)):
        return None
    written = figure if isinstance(figure, Periodic) else Periodic(figure, f"{figure:.4g}")
    return WrittenRate(
        option="conversations" if given["conversations"] else "rate",
        count=written.count,
        period=written.period,
        per_second=figure,
        rate=rate,
        peak=round(rate / (_in_requests(given)["rate"] or rate), 9),
    )
