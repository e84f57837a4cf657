"""The options of `schedule`: the day's demand, and those of `plan` that apply to it."""

from planner.question.options import AIMS, API_PRICE, GPU_TERMS, PLAN, START, Service
from planner.question.table import rows

OF_DAY = {name: rows(Service)[name] for name in ("hourly", "weekend", "timezone")}
NOT_BY_THE_HOUR = ("users", "people", "requests", "deadline")

_OWN = OF_DAY | {
    "rate": PLAN["rate"].but(help="A weekday's requests, for --hourly office: 2M/day."),
    "conversations": PLAN["conversations"].but(
        help="Or its conversations, of --turns requests each: 300k/day.", section=START
    ),
    "trace": PLAN["trace"].but(help="Or a request log of a day or more.", section=START),
    "scale": PLAN["scale"].but(help="Multiplies each hour's rate of the trace."),
    "percentile": AIMS["percentile"].but(section=START, unset="the typical request"),
    "spares": PLAN["spares"].but(section=START),
    "reserved_price": GPU_TERMS["reserved_price"],
    "prices": PLAN["prices"].but(
        help="on-demand, on-demand-low or CSV files; or reserved, to weigh the listed reserved "
        "prices against on-demand ones."
    ),
    "budget": PLAN["budget"].but(help="The most dollars in any hour; or in all, as 9000/month."),
    "api_price": API_PRICE,
}
# These are refused by name, which says more than "no such option".
_OWN |= {name: PLAN[name].but(help="Not for a schedule.", unset=None) for name in NOT_BY_THE_HOUR}
SCHEDULE = _OWN | {name: row for name, row in PLAN.items() if name not in _OWN}
