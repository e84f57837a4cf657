"""`planner plan`."""

from typing import Any

import planner
from planner.cli.options import QUESTION, Json, Source, given, takes
from planner.cli.output import explaining_errors, present, progress_bar


@takes(QUESTION)
def plan(model: Source, as_json: Json = False, **options: Any) -> None:
    """Find the cheapest deployment that meets the targets.

    With a demand (--rate or --users) it costs the fewest dollars an hour; with none, the fewest
    dollars per million tokens. Options override a scenario file. Exits 1 if there is no plan.

    \b
    Example:
      planner plan deepseek-v3 --speed 20 --rate 100 --ttft 2s
    """
    from planner.report.plan import plan_page

    with explaining_errors(), progress_bar("Solving"):
        answer = planner.plan(model, **given(options))
    present(answer, plan_page, as_json, good=bool(answer.pools))
