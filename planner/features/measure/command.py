"""`planner measure`."""

from typing import Any

import planner
from planner.console.flags import Json, ModelName, takes
from planner.console.output import explaining_errors, present, progress_bar
from planner.question.options import ONE_GPU, ONE_WEIGHTS, PLAN
from planner.question.table import Option

_OPTIONS = {
    "out": Option("DIR", "The folder to write the tables to.", is_required=True),
    "gpu": ONE_GPU.but(help="The name or GPU file to plan with.", unset="the device's"),
    "device": Option(
        "NAME", "cpu, cuda or cuda:N.", unset="cuda if there is one", complete=("cpu", "cuda")
    ),
    "tp": PLAN["tp"].but(help="TP sizes to time.", unset="1, 2, 4 and 8, as heads allow"),
    "ep": PLAN["ep"].but(help="EP sizes to time.", unset="powers of two, up to one expert a GPU"),
    "batch": Option("A,B", "Sequences of one DP rank.", unset="1, 2, 4 to 256", kind=tuple),
    "context": Option("A,B", "Mean contexts.", unset="4500", kind=tuple),
    "weights": ONE_WEIGHTS,
    "draft_tokens": Option("N", "Also time speculative decoding with N draft tokens."),
    "overwrite": Option("", "Replace tables that measure did not write.", kind=bool),
}


@takes(_OPTIONS)
def measure(model: ModelName, as_json: Json = False, **options: Any) -> None:
    """Time a model's operators here, as tables for --kernels.

    Needs PyTorch. Uses DeepGEMM and FlashMLA where they are installed.

    \b
    Example:
      planner measure qwen3-8b --out kernels --tp 1,2 --context 2k,8k
    """
    from planner.features.measure.blocks import measure_page

    with explaining_errors(), progress_bar("Timing") as progress:
        answer = planner.measure(model, progress=progress, **options)
    present(answer, measure_page, as_json)


COMMANDS = {"measure": measure}
