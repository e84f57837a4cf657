"""`planner frontier`."""

from typing import Annotated, Any

import planner
from planner.cli.completion import (
    one_of,
)
from planner.cli.files import FILES, Files
from planner.cli.options import QUESTION, Json, Source, given, option, takes
from planner.cli.output import explaining_errors, present, progress_bar


@takes(QUESTION | FILES)
def frontier(
    model: Source,
    axis: Annotated[
        str, option("NAME", "speed (default) or ttft.", one_of("speed", "ttft"))
    ] = "speed",
    as_json: Json = False,
    **options: Any,
) -> None:
    """Draw the Pareto frontier of speed against cost.

    Each point is the cheapest plan at its speed. A --speed that is given is marked.

    \b
    Example:
      planner frontier deepseek-v3 --gpu h100,h200,b200
    """
    from planner.report.frontier import frontier_page

    with explaining_errors():
        files, question = Files.split(given(options))
        with progress_bar("Solving") as progress:
            answer = planner.frontier(model, axis=axis, progress=progress, **question)
        traded = [] if answer.axis == "speed" else ["--axis", answer.axis]
        files.write(["frontier", model, *traded], question, frontier=answer)
    present(answer, frontier_page, as_json, good=answer.no_plan is None)
