"""The options of `estimate`."""

from typing import Annotated, Generic, Never, TypedDict

from planner.question.options import ONE_KV, ONE_WEIGHTS, PLAN, Amount
from planner.question.table import Number, Option, Text, rows
from planner.spec.catalogue import Reference
from planner.spec.choices import CacheSplit, Dtype, Engine, KvDtype, Overlap, Role
from planner.spec.deployment import Deployment
from planner.spec.traffic import Length
from planner.spec.units import Share


def _setting(name: str, help: str, unset: str | None = None) -> Option:
    """An option that has the bounds and the default of the deployment's field `name`."""
    kind, default = Deployment.__annotations__[name], Deployment.model_fields[name].default
    return Option("N", help, kind=kind, default=default, unset=unset)


class _Rows(TypedDict, Generic[Number, Text], total=False):
    tp: Annotated[int | Number, _setting("tp", "Tensor-parallel size of attention.")]
    dp: Annotated[int | Number, _setting("dp", "DP attention ranks, of --tp GPUs each.")]
    ep: Annotated[int | Number, _setting("ep", "Expert-parallel size.")]
    pp: Annotated[int | Number, _setting("pp", "Pipeline stages.")]
    batch: Annotated[int | Number, _setting("batch", "Sequences of one DP rank.")]
    input: Annotated[Length | Number | None, PLAN["input"]]
    output: Annotated[Length | Number | None, PLAN["output"]]
    context: Annotated[int | Number | None, PLAN["context"]]
    max_length: Annotated[int | Number | None, PLAN["max_length"]]
    kv: Annotated[KvDtype | Text, ONE_KV]
    weights: Annotated[Dtype | Text | None, ONE_WEIGHTS]
    overlap: Annotated[
        Overlap | Text, Option("NAME", "none, single-batch or two-microbatch.", default="none")
    ]
    engine: Annotated[
        Engine | Text | None, Option("NAME", "vllm, sglang, trtllm or custom.", unset="vllm")
    ]
    role: Annotated[
        Role | Text | None, Option("NAME", "both (aggregated), decode or prefill.", unset="both")
    ]
    balanced: Annotated[
        bool, Option("", "Route tokens evenly over the experts.", default=False, unset="off")
    ]
    redundant_experts: Annotated[
        int | Number, _setting("redundant_experts", "Extra copies of experts in a layer.")
    ]
    draft_tokens: Annotated[
        int | Number,
        _setting(
            "draft_tokens", "Speculative decoding: draft tokens per step.", "0, or 3 with --draft"
        ),
    ]
    draft: Annotated[Reference | None, PLAN["draft"]]
    accepted: Annotated[float | Number | None, PLAN["accepted"]]
    chunk_tokens: Annotated[
        int | Number | None,
        _setting("chunk_tokens", "Token budget per step and DP rank.", "by role and GPU"),
    ]
    prefix_hit: Annotated[float | Number | None, PLAN["prefix_hit"]]
    turns: Annotated[int | Number | None, PLAN["turns"]]
    think_time: Annotated[float | Number | None, PLAN["think_time"]]
    shared_prefix: Annotated[int | Number | None, PLAN["shared_prefix"]]
    offload: Annotated[float | Number | None, PLAN["offload"]]
    images: Annotated[int | Number | None, PLAN["images"]]
    image_size: Annotated[str | None, PLAN["image_size"]]
    text_only: Annotated[bool | None, PLAN["text_only"]]
    memory_fraction: Annotated[
        Share | Number | None,
        Option("SHARE", "The engine's memory flag, in its own meaning.", unset="a plan's"),
    ]
    cache_split: Annotated[
        CacheSplit | Text,
        Option("NAME", "SGLang's pools: default, or fitted as in a plan.", default="default"),
    ]
    calibration: Annotated[Reference | None, PLAN["calibration"]]
    kernels: Annotated[Reference | None, PLAN["kernels"]]


class EstimateOptions(_Rows[Amount | None, str | None]):
    """Each is the command line's option of that name."""


Parsed = _Rows[Never, Never]
ESTIMATE = rows(_Rows)
