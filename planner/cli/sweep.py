"""`planner sweep`."""

from pathlib import Path
from typing import Annotated

import typer

import planner
from planner.cli.completion import (
    KV_DTYPES,
    several_of,
)
from planner.cli.options import Gpu, Json, Kernels, ModelName, Weights, option
from planner.cli.output import NO_PLAN, explaining_errors, present
from planner.spec.errors import InputError


def sweep(
    model: ModelName,
    gpu: Gpu,
    context: Annotated[str | None, option("TOKENS", "Mean context. Default: 4500.")] = None,
    speed: Annotated[str, option("TOK/S", "The online target per user. Default: 20.")] = "20",
    kv: Annotated[
        str, option("A,B", "KV dtypes. Default: fp8,bf16.", several_of(KV_DTYPES))
    ] = "fp8,bf16",
    weights: Weights = None,
    memory: Annotated[str | None, option("SIZE", "Usable memory of a GPU, such as 80GiB.")] = None,
    redundant_experts: Annotated[
        str | None, option("N", "Default: 32 beside 256 experts, else what fills a node.")
    ] = None,
    kernels: Kernels = None,
    csv: Annotated[
        str | None, option("FILE", "Write the rows as CSV; - for standard output.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Tabulate decode over GPU count, TP, microbatch and overlap.

    This is the kernel-table article's method, for models with experts.

    \b
    Example:
      planner sweep deepseek-v3 --gpu h800 --context 5000 --memory 80GiB
    """
    from planner.report.sweep import sweep_csv, sweep_page
    from planner.spec.files import write_text

    with explaining_errors():
        if csv == "-" and as_json:
            raise InputError("standard output holds the JSON. Name a file.", option="csv")
        answer = planner.sweep(
            model,
            gpu=gpu,
            context=context,
            speed=speed,
            kv=kv,
            weights=weights,
            memory=memory,
            redundant_experts=redundant_experts,
            kernels=kernels,
        )
        if csv == "-":
            typer.echo(sweep_csv(answer), nl=False)
            if answer.reason:
                typer.echo(f"No row: {answer.reason}", err=True)
            raise typer.Exit(0 if answer.rows else NO_PLAN)
        if csv:
            write_text(Path(csv), sweep_csv(answer))
    present(answer, sweep_page, as_json, good=bool(answer.rows))
