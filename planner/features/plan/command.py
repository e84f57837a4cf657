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
    from planner.spec.traffic import Traffic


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

    With a demand (--rate or --users) it names the instances with the lowest bill. With none, it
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
    from planner.features.plan.blocks import plan_page

    with explaining_errors():
        files, question = Files.split(options, export=export)
        with progress_bar("Solving") as progress:
            answer = planner.plan(
                model, export=export, presolve=not no_presolve, progress=progress, **question
            )
            (service, *others), curve, played = answer.services, None, None
            if "html" in files.paths and answer.tail:
                played = planner.replay(answer, progress=progress)
            elif "html" in files.paths and service.workload.role != "prefill" and not others:
                same = {name: value for name, value in question.items() if name in PLAN}
                same |= _demand(answer.max_rate, service.traffic) if answer.max_rate else {}
                found = {"users": answer.max_users, "speed": answer.max_speed}
                same |= {name: most for name, most in found.items() if most}
                curve = planner.frontier(model, progress=progress, **same)
        files.write(["plan", model], question, plan=answer, backdrop=curve, replay=played)
    if export and not answer.pools:
        print(f"There is no plan, so {export} was not written.", file=sys.stderr)
    present(answer, plan_page, as_json, good=bool(answer.pools))


def _demand(rate: float, traffic: "Traffic | None") -> dict[str, float]:
    """The option that asks for this rate."""
    from planner.question.demand import log_of

    if traffic and traffic.trace:
        return {"scale": rate / log_of(traffic).rate}
    return {"rate": rate}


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
        traded = [] if answer.axis == "speed" else ["--axis", answer.axis]
        files.write(["frontier", model, *traded], question, frontier=answer)
    present(answer, frontier_page, as_json, good=answer.no_plan is None)


COMMANDS = {"plan": plan, "frontier": frontier}
