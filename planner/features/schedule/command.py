"""`planner schedule`."""

from typing import Any

import planner
from planner.console.flags import Json, ModelOrScenario, takes
from planner.console.output import explaining_errors, present, progress_bar
from planner.features.schedule.options import SCHEDULE


@takes(SCHEDULE)
def schedule(model: ModelOrScenario, as_json: Json = False, **options: Any) -> None:
    """Plan a service's day: its machines by the hour, and one bill.

    One layout holds all day, and its replicas follow the demand. Machines are rented whole, and
    start before their hour. With a reserved price, it also chooses those to reserve. CP-SAT proves
    it optimal, unless replays size it for a --percentile. Exits 1 if there is no schedule.

    Save it with --json, and "planner launch" gives a manifest that scales by it.

    \b
    Example:
      planner schedule gpt-oss-120b --cloud aws --conversations 300k/day --turns 4 \\
        --hourly office --weekend 0.2 --speed 30 --ttft 1.5s --percentile 95 \\
        --spares 1 --input 1500 --output 250 --json > day.json
      planner launch day.json --format kubernetes
      planner schedule office-hours --reserved-price h100=1.9
    """
    from planner.features.schedule.blocks import schedule_page

    with explaining_errors(), progress_bar("Solving") as progress:
        answer = planner.schedule(model, progress=progress, **options)
    present(answer, schedule_page, as_json, good=bool(answer.hours))


COMMANDS = {"schedule": schedule}
