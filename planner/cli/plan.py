"""`planner plan`."""

from typing import Annotated, Any

import planner
from planner.cli.files import FILES, Files
from planner.cli.options import QUESTION, Json, Source, given, option, takes
from planner.cli.output import explaining_errors, present, progress_bar


@takes(QUESTION | FILES)
def plan(
    model: Source,
    maximize: Annotated[
        str | None, option("rate", "Find the most that --budget or --max-gpus can serve.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Find the cheapest deployment that meets the targets.

    With a demand (--rate or --users) it costs the fewest dollars an hour; with none, the fewest
    dollars per million tokens. Options override a scenario file. Exits 1 if there is no plan.

    \b
    Example:
      planner plan deepseek-v3 --speed 20 --rate 100 --ttft 2s
    """
    from planner.report.plan import plan_page

    with explaining_errors():
        files, question = Files.split(given(options))
        with progress_bar("Solving") as progress:
            answer = planner.plan(model, maximize=maximize, progress=progress, **question)
            (service, *others), curve = answer.services, None
            if "html" in files.paths and service.workload.role != "prefill" and not others:
                found: dict[str, Any] = {"rate": service.targets.rate} if maximize else {}
                curve = planner.frontier(model, progress=progress, **question | found)
        files.write(
            ["plan", model], question | given({"maximize": maximize}), plan=answer, backdrop=curve
        )
    present(answer, plan_page, as_json, good=bool(answer.pools))
