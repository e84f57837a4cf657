"""`planner whatif`."""

import shlex
from typing import Any

import typer

import planner
from planner.console.flags import Json, ModelOrScenario, takes
from planner.console.output import NO_PLAN, explaining_errors, present, progress_bar
from planner.features.whatif.options import WHATIF
from planner.question.options import PLAN
from planner.spec.invocation import as_typed


@takes({"range" if name == "ranges" else name: row for name, row in WHATIF.items()} | PLAN)
def whatif(model: ModelOrScenario, as_json: Json = False, **options: Any) -> None:
    """Plan under variations, or search ranges for a case that fails.

    An input is model, an option below, or one for a GPU such as price.h200. With neither --vary
    nor --range it ranks the inputs by how much they move the cost. Exits 1 if a requirement fails.

    \b
    Example:
      planner whatif deepseek-chat --vary rate=50,200 --vary price.h200=2,3
      planner whatif qwen3-32b --speed 30 --vary engine=vllm,sglang
    """
    from planner.features.whatif.blocks import whatif_page
    from planner.features.whatif.inputs import typed

    with explaining_errors(), progress_bar("Solving") as progress:
        ranges = options.pop("range", ())
        answer = planner.whatif(model, ranges=ranges, progress=progress, **options)
    present(answer, whatif_page, as_json)
    if answer.counterexample:
        flags = [(name, value) for name, value in options.items() if name in (*PLAN, "keep")]
        flags += [
            ("vary", f"{n}={typed(n, v, answer.periods)}")
            for n, v in answer.counterexample.values.items()
        ]
        flags += [("require", rule) for rule in answer.requirements]
        words = as_typed(flags)
        # One unwrapped line, so that it can be pasted.
        typer.echo(
            f"\nReproduce it:\n  {shlex.join(['planner', 'whatif', model, *words])}", err=as_json
        )
    if not answer.passes:
        raise typer.Exit(NO_PLAN)


COMMANDS = {"whatif": whatif}
