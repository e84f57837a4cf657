"""`planner estimate`."""

from typing import Annotated

import typer

import planner
from planner.cli.options import Context, Input, Json, Kernels, ModelName, Output, Role, option
from planner.cli.output import explaining_errors, present


def estimate(
    model: ModelName,
    gpu: Annotated[str, option("NAME", "A catalogue name or a GPU file.")],
    tp: Annotated[str, option("N", "Ways in which attention is sharded. Default: 1.")] = "1",
    dp: Annotated[str, option("N", "Attention groups of --tp GPUs each. Default: 1.")] = "1",
    ep: Annotated[str, option("N", "Ways in which experts are spread. Default: 1.")] = "1",
    pp: Annotated[str, option("N", "Pipeline stages. Default: 1.")] = "1",
    batch: Annotated[str, option("N", "Sequences of one DP rank. Default: 1.")] = "1",
    input: Input = None,
    output: Output = None,
    context: Context = None,
    kv: Annotated[str, option("DTYPE", "bf16 (default), fp8 or fp4.")] = "bf16",
    weights: Annotated[
        str | None, option("DTYPE", "bf16, fp8, fp4 or int4. Default: as published.")
    ] = None,
    overlap: Annotated[
        str, option("NAME", "none (default), single-batch or two-microbatch.")
    ] = "none",
    engine: Annotated[
        str | None, option("NAME", "vllm (default), sglang, trtllm or custom.")
    ] = None,
    role: Role = None,
    balanced: Annotated[bool, typer.Option("--balanced", help="Route perfectly evenly.")] = False,
    redundant_experts: Annotated[str, option("N", "Extra copies of experts in a layer.")] = "0",
    draft_tokens: Annotated[str, option("N", "Tokens of multi-token prediction.")] = "0",
    accepted: Annotated[
        str | None, option("TOKENS", "Tokens that a step yields, the undrafted one included.")
    ] = None,
    memory_fraction: Annotated[
        str | None, option("SHARE", "The engine's memory flag, in its own meaning.")
    ] = None,
    kernels: Kernels = None,
    as_json: Json = False,
) -> None:
    """Give the memory and time of one deployment.

    Exits 1 if it does not fit, with every figure still given.

    \b
    Example:
      planner estimate llama-3.1-70b --gpu h100 --tp 4 --batch 32
    """
    from planner.report.estimate import estimate_page

    with explaining_errors():
        answer = planner.estimate(
            model,
            gpu=gpu,
            tp=tp,
            dp=dp,
            ep=ep,
            pp=pp,
            batch=batch,
            input=input,
            output=output,
            context=context,
            kv=kv,
            weights=weights,
            overlap=overlap,
            engine=engine,
            role=role,
            balanced=balanced,
            redundant_experts=redundant_experts,
            draft_tokens=draft_tokens,
            accepted=accepted,
            memory_fraction=memory_fraction,
            kernels=kernels,
        )
    present(answer, estimate_page, as_json, good=answer.fits)
