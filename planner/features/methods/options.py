"""The options of `sweep`, `roofline` and `napkin`. The defaults are the articles'."""

from typing import Annotated, Generic, Never, TypedDict

from planner.question.options import ONE_KV, ONE_WEIGHTS, PLAN, Amount, Names
from planner.question.table import Number, Option, Several, Text
from planner.spec import catalogue
from planner.spec.catalogue import Reference
from planner.spec.choices import Dtype, KvDtype
from planner.spec.traffic import Length
from planner.spec.units import Bytes, Dimension, Parameters, Share, number, share, whole

# Fits to DeepSeek's production figures on H800.
ETA = {"decode": 0.30965, "prefill": 0.1713}


class _Sweep(TypedDict, Generic[Number, Text, Several], total=False):
    context: Annotated[int | Number | None, PLAN["context"].but(unset="4500")]
    speed: Annotated[
        float | Number, PLAN["speed"].but(help="The online SLO, in tok/s per user.", default=20)
    ]
    kv: Annotated[tuple[KvDtype, ...] | Several, PLAN["kv"].but(default=("fp8", "bf16"))]
    weights: Annotated[Dtype | Text | None, ONE_WEIGHTS]
    memory: Annotated[
        Bytes | Number | None, Option("SIZE", "Usable memory of a GPU, such as 80GiB.")
    ]
    redundant_experts: Annotated[
        int | Number | None,
        whole(0, 4096),
        Option("N", "Extra copies.", unset="32 beside 256 experts, else what fills a node"),
    ]
    kernels: Annotated[Reference | None, PLAN["kernels"]]


class SweepOptions(_Sweep[Amount | None, str | None, Names]):
    """Each is the command line's option of that name."""


ParsedSweep = _Sweep[Never, Never, Never]


class PointOptions(TypedDict, total=False):
    """Each is the command line's option of that name, and a column of a file of points."""

    batch: Annotated[Amount | None, Option("N", "Sequences per GPU; prompts in prefill.")]
    context: Annotated[Amount | None, Option("TOKENS", "Mean context; in prefill, a prompt.")]
    positions: Annotated[Amount | None, Option("N", "Positions verified a step.", unset="1")]
    accepted: Annotated[Amount | None, Option("TOKENS", "Mean acceptance length.", unset="1")]
    role: Annotated[
        str | None,
        Option("NAME", "decode or prefill.", unset="decode", complete=("decode", "prefill")),
    ]
    kv: Annotated[str | None, ONE_KV]
    weights: Annotated[str | None, ONE_WEIGHTS]
    active_parameters: Annotated[Amount | None, Option("N", "Such as 37B.", unset="the shape's")]
    weight_bytes: Annotated[Amount | None, Option("SIZE", "Weights read a step, such as 37GB.")]
    distinct_experts: Annotated[
        Amount | None, Option("EP", "Read the distinct experts hit, spread over this many GPUs.")
    ]
    dispatch_scale: Annotated[
        Amount | None, Option("X", "All-to-all bytes over 16-bit.", unset="1")
    ]
    remote_share: Annotated[
        Amount | None, Option("SHARE", "All-to-all bytes across nodes.", unset="0")
    ]
    link_latency: Annotated[Amount | None, Option("TIME", "Per expert layer, such as 40us.")]


class Fit(TypedDict):
    """The options that set or fit the roofline's efficiency η."""

    eta: Annotated[
        Share | None,
        Option("SHARE", "Of the roof.", unset=f"{ETA['decode']}, or {ETA['prefill']} in prefill"),
    ]
    anchor: Annotated[
        str | None,
        Option(
            "TOK/S",
            "Fit eta to tok/s per GPU measured here, or at gpu=h800,batch=96,...,measured=1850.",
        ),
    ]
    points: Annotated[str | None, Option("FILE", "A CSV of measured points to fit and score.")]
    fit_on: Annotated[
        str | None,
        Option("GPU", "With --points.", unset="the first row's", complete=(catalogue.gpus,)),
    ]
    margin: Annotated[float, share(0, 0.999), Option("SHARE", "With --points.", default=0.8)]


class _Napkin(TypedDict, Generic[Number, Text], total=False):
    tpot: Annotated[float | Number | None, PLAN["tpot"]]
    speed: Annotated[float | Number | None, PLAN["speed"]]
    input: Annotated[Length | Number | None, PLAN["input"]]
    output: Annotated[Length | Number | None, PLAN["output"]]
    weights: Annotated[Dtype | Text | None, ONE_WEIGHTS]
    kv: Annotated[KvDtype | Text, ONE_KV]
    mfu: Annotated[Share | Number, Option("SHARE", "Of peak compute in prefill.", default=0.5)]
    mbu: Annotated[Share | Number, Option("SHARE", "Of peak bandwidth in decode.", default=0.6)]
    overhead: Annotated[
        float | Number, number(1, 10), Option("X", "Factor on memory.", default=1.15)
    ]
    memory: Annotated[Bytes | Number | None, Option("SIZE", "Memory of a GPU, such as 141GB.")]
    parameters: Annotated[Parameters | Number | None, Option("N", "Parameters in all, such as 8B.")]
    active_parameters: Annotated[
        Parameters | Number | None, Option("N", "Active parameters per token.")
    ]
    layers: Annotated[Dimension | Number | None, Option("N", "Layers.")]
    hidden: Annotated[Dimension | Number | None, Option("N", "Hidden size.")]
    kv_bytes: Annotated[
        float | Number | None,
        number(1, 1e9),
        Option("N", "Bytes of KV cache a token, such as 144Ki."),
    ]


class NapkinOptions(_Napkin[Amount | None, str | None]):
    """Each is the command line's option of that name."""


ParsedNapkin = _Napkin[Never, Never]
