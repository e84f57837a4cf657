"""`planner plan`."""

from typing import Any

import planner
from planner.cli.files import FILES, Files
from planner.cli.options import QUESTION, Json, Source, given, takes
from planner.cli.output import explaining_errors, present, progress_bar


@takes(QUESTION | FILES)
def plan(model: Source, as_json: Json = False, **options: Any) -> None:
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
            answer, curve = planner.plan(model, **question), None
            if "html" in files.paths and answer.services[0].workload.role != "prefill":
                curve = planner.frontier(model, progress=progress, **question)
        files.write(["plan", model], question, plan=answer, backdrop=curve)
    present(answer, plan_page, as_json, good=bool(answer.pools))
