"""`planner schedule`."""

from typing import Any

import planner
from planner.console.flags import Json, ModelOrScenario, takes
from planner.console.output import explaining_errors, present, progress_bar
from planner.question.options import API_PRICE, GPU_TERMS, PLAN, Service
from planner.question.table import rows

_DAY = {
    "hourly": rows(Service)["hourly"],
    "reserved_price": GPU_TERMS["reserved_price"],
    "api_price": API_PRICE,
    "trace": PLAN["trace"].but(help="A request log of a day or more.", section=None),
    "trace_model": PLAN["trace_model"].but(section=None),
    "scale": PLAN["scale"].but(help="Multiplies each hour's rate of the trace.", section=None),
}
_LEFT_OUT = ("rate", "users", *_DAY)


@takes(_DAY | {name: row for name, row in PLAN.items() if name not in _LEFT_OUT})
def schedule(model: ModelOrScenario, as_json: Json = False, **options: Any) -> None:
    """Choose the GPUs to reserve, and those to rent by the hour.

    The day's demand is --hourly, a --trace of a day or more, or a scenario's. One layout holds all
    day, and its replicas follow the demand. It is the cheapest among the layouts compared, which
    is no proof over all layouts. Exits 1 if the peak has no plan.

    \b
    Example:
      planner schedule office-hours --reserved-price h100=1.9
      planner schedule qwen3-32b --speed 30 --hourly day.csv
    """
    from planner.features.schedule.blocks import schedule_page

    with explaining_errors(), progress_bar("Solving") as progress:
        answer = planner.schedule(model, progress=progress, **options)
    present(answer, schedule_page, as_json, good=bool(answer.hours))


COMMANDS = {"schedule": schedule}
