"""`planner plan` and `planner frontier`."""

import sys
from typing import TYPE_CHECKING, Any

import planner
from planner.console.files import FILES, Files
from planner.console.flags import Json, ModelOrScenario, takes
from planner.console.output import explaining_errors, present, progress_bar
from planner.question.options import AIMS, API_PRICE, OUTPUT, PLAN
from planner.question.table import Option

if TYPE_CHECKING:
    from planner.spec.base import Progress
    from planner.spec.plan import Frontier, Plan
    from planner.spec.rival import Rival

_EXPORT = Option("FILE", "Write the model that was solved, as MPS.", OUTPUT)
_NO_PRESOLVE = Option("", "Give CP-SAT every layout and batch.", OUTPUT, kind=bool)


@takes(
    PLAN
    | {"api_price": API_PRICE}
    | AIMS
    | FILES
    | {"export": _EXPORT, "no_presolve": _NO_PRESOLVE}
)
def plan(
    model: ModelOrScenario,
    export: str | None = None,
    no_presolve: bool = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Find the cheapest deployment that meets the SLOs.

    With a demand (--rate or --people) it names the instances with the lowest bill. With none, it
    shows a ladder from the lowest bill to the lowest cost per token, and plans the last row.
    Options override a scenario file. Exits 1 if there is no plan.

    Presolve and CP-SAT prove it optimal, with two exceptions. A batch job (--requests) is found by
    enumeration. A plan for a request log or a --percentile is the cheapest found that passes a
    replay.
    For what the GPUs that you have can serve, see "planner capacity".

    \b
    Example:
      planner plan deepseek-v3 --speed 20
      planner plan llama-3.1-70b --speed 20 --rate 10 --cloud aws
      planner plan qwen3-32b --speed 30 --rate 2M/day --api-price 0.27,1.10
    """
    from planner.features.plan.backdrop import Backdrop, backdrop_of
    from planner.features.plan.blocks import plan_page

    with explaining_errors():
        files, question = Files.split(options, export=export)
        with progress_bar("Solving") as progress:
            answer = planner.plan(
                model, export=export, presolve=not no_presolve, progress=progress, **question
            )
            curve, played = Backdrop()
            if "html" in files.paths:
                curve, played = backdrop_of(answer, model, question, progress)
            rivals = _rivals(files, answer, curve, progress)
        files.write(
            ["plan", model], question, plan=answer, backdrop=curve, replay=played, rivals=rivals
        )
    if export and not answer.pools:
        print(f"There is no plan, so {export} was not written.", file=sys.stderr)
    present(answer, plan_page, as_json, good=bool(answer.pools))


_AXIS = Option("NAME", "speed or ttft.", unset="speed", complete=("speed", "ttft"))


@takes({"axis": _AXIS} | PLAN | FILES)
def frontier(
    model: ModelOrScenario, axis: str = "speed", as_json: Json = False, **options: Any
) -> None:
    """Draw the Pareto frontier of speed against cost.

    Each point is the cheapest plan at its speed. A --speed that is given is marked.

    \b
    Example:
      planner frontier deepseek-v3 --gpu h100,h200,b200
    """
    from planner.features.plan.frontier_blocks import frontier_page

    with explaining_errors():
        files, question = Files.split(options)
        with progress_bar("Solving") as progress:
            answer = planner.frontier(model, axis=axis, progress=progress, **question)
            rivals = _rivals(files, None, answer, progress)
        traded = [] if answer.axis == "speed" else ["--axis", answer.axis]
        files.write(["frontier", model, *traded], question, frontier=answer, rivals=rivals)
    present(answer, frontier_page, as_json, good=answer.no_plan is None)


def _rivals(
    files: Files, plan: "Plan | None", frontier: "Frontier | None", progress: "Progress"
) -> "tuple[Rival, ...]":
    """They take several solves each, so only a report that shows them asks."""
    if not files.paths.keys() & {"html", "markdown"}:
        return ()
    from planner.features.plan.rivals import rivals_of

    return rivals_of(plan, frontier, progress)


COMMANDS = {"plan": plan, "frontier": frontier}
