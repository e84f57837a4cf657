"""`planner replay`."""

from typing import Annotated, Any

import planner
from planner.console.files import FILES, Files
from planner.console.flags import Json, argument, takes
from planner.console.output import explaining_errors, present, progress_bar
from planner.features.replay.options import ReplayOptions
from planner.question.table import rows


@takes(rows(ReplayOptions) | {"html": FILES["html"]})
def replay(
    plan: Annotated[
        str, argument("PLAN.json", "From plan --json; or from schedule, for its peak.")
    ],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Play requests through a plan, and give their percentiles.

    Exits 1 if the plan's SLOs are missed.

    \b
    Example:
      planner replay plan.json --trace requests.csv --percentile 99
    """
    from planner.features.replay.blocks import replay_page

    with explaining_errors():
        files, question = Files.split(options)
        with progress_bar("Replaying") as progress:
            answer = planner.replay(plan, progress=progress, **question)
        files.write(["replay", plan], question, replay=answer)
    present(answer, replay_page, as_json, good=answer.passes)


COMMANDS = {"replay": replay}
