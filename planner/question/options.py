"""The options of `plan`: one row each, for its flag, its keyword, its key in a scenario, its input
to `whatif` and its line in the docs. `table` says how to read a row."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Generic, Literal, Never, TypedDict, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from planner.question import parsers
from planner.question.table import ByGpu, Files, Number, Option, Several, Spread, Text, rows
from planner.spec import catalogue
from planner.spec.base import Name, one_of, one_or_more, split_commas
from planner.spec.catalogue import Reference
from planner.spec.choices import BASES, Aim, Arrangement, Dtype, Engine, KvDtype, Overlap, Space
from planner.spec.days import Shape
from planner.spec.deployment import MAX_DRAFT_TOKENS, ChunkTokens, Ways
from planner.spec.model import Source
from planner.spec.periods import dollars_an_hour, per_second
from planner.spec.replay import Percentile
from planner.spec.scenario import (
    MAX_RATE,
    MAX_REQUESTS,
    MAX_SPARES,
    MAX_SPEED,
    MAX_USERS,
    MIN_RATE,
    MIN_SPEED,
    USUAL_ERROR,
    Margins,
)
from planner.spec.traffic import Length, Scale, TracePath
from planner.spec.units import (
    MAX_GPUS,
    MAX_TOKENS,
    BytesOrNone,
    GpuCount,
    Price,
    Share,
    Tokens,
    duration,
    kilowatts,
    number,
    or_zero,
    period,
    share,
    whole,
    whole_or_auto,
)
from planner.spec.workload import (
    DEFAULT_IMAGE_SIZE,
    DEFAULT_INPUT,
    DEFAULT_OUTPUT,
    DEFAULT_THINK_TIME,
    MAX_IMAGES,
    MAX_TURNS,
    MOST_CACHED,
)

Amount = float | str
"""A number, or text such as "4k", "500ms" or "$3.20". Bare times are seconds."""
Names = str | Sequence[str]
"""One name, several in a list, or several joined by commas."""

SECTIONS = (
    START := "Start with",
    TRAFFIC := "Traffic",
    PRICES := "Prices",
    LIMITS := "Limits",
    DEPLOYMENT := "Deployment",
    LAYOUTS := "Layouts",
    MARGINS := "Margins",
    SOLVING := "Solving",
    OUTPUT := "Output",
)

MAX_CHOICES = 100

RATES = ("rate", "conversations")
"""The demands that come to a rate, which the shape of a day can spread."""
ONGOING = (*RATES, "people", "users")
"""The demands of a service that keeps running."""
DEMANDS = (*ONGOING, "requests")
"""These exclude each other."""


_CloudName = Annotated[str, AfterValidator(lambda name: catalogue.find_cloud(name).name)]
_Choice = TypeVar("_Choice")
_SOME = Field(min_length=1, max_length=MAX_CHOICES, fail_fast=True)
AnyOf = Annotated[tuple[_Choice, ...], _SOME, BeforeValidator(one_or_more)]
"""The values that the solver may choose from."""


class _OfService(TypedDict, Generic[Number, Text, Several, Spread, Files], total=False):
    speed: Annotated[
        float | Number | None,
        number(MIN_SPEED, MAX_SPEED),
        Option("TOK/S", "Speed SLO: output tokens a second for each user.", START),
    ]
    tpot: Annotated[
        float | Number | None,
        duration(bare_below=1),
        Option("TIME", "TPOT SLO, such as 50ms: 1 / --speed.", TRAFFIC, is_ceiling=True),
    ]
    ttft: Annotated[
        float | Number | None,
        duration(bare_below=100),
        Option("TIME", "TTFT SLO (time to first token), such as 2s.", START, is_ceiling=True),
    ]
    rate: Annotated[
        float | Number | None,
        per_second(MIN_RATE, MAX_RATE),
        Option("REQ/S", "Demand, in requests a second; or as 2M/day.", START),
    ]
    conversations: Annotated[
        float | Number | None,
        per_second(MIN_RATE, MAX_RATE, needs_period=True),
        Option("N/DAY", "Demand, as 300k/day, each of --turns requests.", TRAFFIC),
    ]
    people: Annotated[
        int | Number | None,
        whole(1, MAX_USERS),
        Option("N", "Demand, in people at work at once, who think between requests.", TRAFFIC),
    ]
    users: Annotated[
        int | Number | None,
        whole(1, MAX_USERS),
        Option("N", "Demand, in concurrent requests. For humans, give --people.", TRAFFIC),
    ]
    requests: Annotated[
        int | Number | None,
        whole(1, MAX_REQUESTS),
        Option("N", "A batch job of N requests, for the least total bill.", TRAFFIC),
    ]
    deadline: Annotated[
        float | Number | None,
        period(),
        Option("TIME", "For the job, start-up included, such as 8h.", TRAFFIC, is_ceiling=True),
    ]
    input: Annotated[
        Length | Spread | None,
        Option("TOKENS", "Prompt: 4k, or p50=800,p99=7k.", TRAFFIC, unset=f"{DEFAULT_INPUT}"),
    ]
    output: Annotated[
        Length | Spread | None,
        Option("TOKENS", "Reply: 1k, or mean=300,sd=200.", TRAFFIC, unset=f"{DEFAULT_OUTPUT}"),
    ]
    context: Annotated[
        Tokens | Number | None,
        Option("TOKENS", "Mean while decoding.", TRAFFIC, unset="input + output/2"),
    ]
    max_length: Annotated[
        Tokens | Number | None,
        Option("TOKENS", "The context limit: the cache must hold one such request.", TRAFFIC),
    ]
    trace: Annotated[
        TracePath | Files | None,
        Option("FILE", "Take the rate and lengths from a request log.", TRAFFIC),
    ]
    trace_model: Annotated[
        str | None,
        Option("NAME", "Take only this model's rows of the log.", TRAFFIC, unset="all, pooled"),
    ]
    scale: Annotated[
        Scale | Number | None,
        Option("N", "The trace's requests arrive N times as fast.", TRAFFIC, unset="1"),
    ]
    prefix_hit: Annotated[
        float | Number | None,
        share(0, MOST_CACHED),
        Option("SHARE", "Prefix cache hit rate, in input tokens.", TRAFFIC, unset="0"),
    ]
    turns: Annotated[
        int | Number | None,
        whole(1, MAX_TURNS),
        Option("N", "Requests per conversation.", TRAFFIC, unset="1"),
    ]
    think_time: Annotated[
        float | Number | None,
        or_zero(duration(bare_below=math.inf)),
        Option(
            "TIME", "From a reply to the next request.", TRAFFIC, unset=f"{DEFAULT_THINK_TIME:g}s"
        ),
    ]
    shared_prefix: Annotated[
        int | Number | None,
        whole(0, MAX_TOKENS),
        Option("TOKENS", "The start that all prompts have in common.", TRAFFIC, unset="0"),
    ]
    offload: Annotated[
        BytesOrNone | Number | None,
        Option(
            "SIZE",
            "Host memory per node for KV offloading: 500GiB.",
            LIMITS,
            unset="0",
            is_ceiling=True,
        ),
    ]
    images: Annotated[
        int | Number | None,
        whole(0, MAX_IMAGES),
        Option("N", "Images per prompt, on top of --input.", TRAFFIC, unset="0"),
    ]
    image_size: Annotated[
        str | Text | None,
        BeforeValidator(parsers.pixels),
        Option("WxH", "In pixels.", TRAFFIC, unset=DEFAULT_IMAGE_SIZE),
    ]
    text_only: Annotated[
        bool | None, Option("", "Do not load the vision and audio encoders.", DEPLOYMENT)
    ]
    engine: Annotated[
        AnyOf[Engine] | Several | None,
        Option("A,B", "vllm, sglang, trtllm or custom.", DEPLOYMENT, unset="vllm,sglang"),
    ]
    weights: Annotated[
        AnyOf[Dtype] | Several | None,
        Option("A,B", "bf16, fp8, int8, fp4 or int4.", DEPLOYMENT, unset="as published"),
    ]
    kv: Annotated[
        AnyOf[KvDtype] | Several,
        Option("A,B", "KV cache dtype: bf16, fp8 or fp4.", DEPLOYMENT, default=("bf16", "fp8")),
    ]
    role: Annotated[
        Arrangement | Text | None,
        Option(
            "NAME",
            "both (aggregated), split (disaggregated), or decode or prefill alone.",
            DEPLOYMENT,
            unset="the cheaper of both and split",
        ),
    ]
    overlap: Annotated[
        AnyOf[Overlap] | Several | None,
        Option("A,B", "none, single-batch or two-microbatch.", DEPLOYMENT, unset="the best"),
    ]
    chunk_tokens: Annotated[
        AnyOf[ChunkTokens] | Several | None,
        Option("A,B", "Token budget per step, if aggregated.", DEPLOYMENT, unset="2Ki,8Ki,16Ki"),
    ]
    draft: Annotated[
        str | Files | None,
        BeforeValidator(parsers.reference),
        Option("MODEL", "An EAGLE-3 draft's config or id.", DEPLOYMENT, unset="the model's own"),
    ]
    draft_tokens: Annotated[
        int | Literal["auto"] | Number | None,
        whole_or_auto(MAX_DRAFT_TOKENS),
        Option("N", "Speculative decoding: draft tokens, or auto.", DEPLOYMENT, unset="0"),
    ]
    accepted: Annotated[
        float | Number | None,
        number(1, MAX_DRAFT_TOKENS + 1),
        Option(
            "TOKENS",
            "Acceptance length: mean tokens per step, the bonus token included.",
            DEPLOYMENT,
            unset="as measured for the model, or as fitted",
        ),
    ]
    tp: Annotated[
        AnyOf[Ways] | Several | None,
        Option("A,B", "Allow only these tensor-parallel sizes.", LAYOUTS),
    ]
    dp: Annotated[
        AnyOf[Ways] | Several | None,
        Option("A,B", "Allow only these DP attention sizes.", LAYOUTS),
    ]
    ep: Annotated[
        AnyOf[Ways] | Several | None,
        Option("A,B", "Allow only these expert-parallel sizes.", LAYOUTS),
    ]
    pp: Annotated[
        AnyOf[Ways] | Several | None,
        Option("A,B", "Allow only these pipeline-parallel sizes.", LAYOUTS),
    ]
    spares: Annotated[
        int | Number,
        whole(0, MAX_SPARES),
        Option("N", "The SLOs hold after any N machines are lost.", MARGINS, default=0),
    ]


class _OfSettings(TypedDict, Generic[Number, Text, Several, Files], total=False):
    cloud: Annotated[
        AnyOf[_CloudName] | Several | None,
        Option(
            "A,B",
            "Plan on this cloud's instances and prices: aws, gcp, azure... See planner list.",
            START,
            unset="median prices across clouds",
            complete=(catalogue.clouds,),
        ),
    ]
    prices: Annotated[
        tuple[str, ...] | Files,
        _SOME,
        BeforeValidator(parsers.paths),
        Option(
            "BASIS",
            "on-demand, on-demand-low, reserved, owned, or CSV files.",
            PRICES,
            default=("on-demand",),
            complete=BASES,
        ),
    ]
    whole_instances: Annotated[
        bool | None,
        Option("", "Pay for whole instances; or else for any count of GPUs.", PRICES, unset="on"),
    ]
    spot: Annotated[bool | None, Option("", "Use the price files' spot prices.", PRICES)]
    region: Annotated[
        tuple[str, ...] | Several | None,
        BeforeValidator(split_commas),
        Option("A,B", "Regions of SkyPilot's price files.", PRICES),
    ]
    max_gpus: Annotated[
        GpuCount | Number | None,
        Option("N", "The most GPUs in the whole plan.", LIMITS, is_ceiling=True),
    ]
    budget: Annotated[
        float | Number | None,
        dollars_an_hour(1e9),
        Option("USD", "The most dollars an hour; or as 3000/month.", LIMITS, is_ceiling=True),
    ]
    power: Annotated[
        float | Number | None,
        kilowatts(),
        Option("KW", "The most that the GPUs may draw, such as 40kW.", LIMITS, is_ceiling=True),
    ]
    mix: Annotated[
        bool | None,
        Option("", "Several GPU types for one service.", DEPLOYMENT, unset="with a stock"),
    ]
    layouts: Annotated[
        Space | Text,
        Option("SET", "tested: kinds that someone has run. Or all.", LAYOUTS, default="tested"),
    ]
    within: Annotated[
        float | Number | None,
        share(0, 1),
        Option(
            "SHARE",
            "With no demand: the lowest bill this near the least cost per token.",
            LAYOUTS,
            unset=f"{USUAL_ERROR}",
        ),
    ]
    confidence: Annotated[
        float | Number | None,
        share(0.5, 0.99),
        Option("SHARE", "The chance that each SLO holds, such as 0.9.", MARGINS, unset="0.5"),
    ]
    headroom: Annotated[
        float | Number,
        share(0.01, 0.99),
        Option("SHARE", "Capacity kept spare at --rate.", MARGINS, default=Margins().headroom),
    ]
    link_load: Annotated[
        Share | Number,
        Option("SHARE", "The highest utilisation of a link.", MARGINS, default=Margins().link_load),
    ]
    time_limit: Annotated[
        float | Number,
        duration(bare_below=math.inf),
        Option("TIME", "For the solver's search.", SOLVING, default=60.0, unset="60s"),
    ]


class _OfGpu(TypedDict, Generic[ByGpu], total=False):
    price: Annotated[
        Price | ByGpu | None,
        Option("GPU=USD", "Yours per GPU-hour: h100=2.1,h200=2.6.", START, unset="from --prices"),
    ]
    stock: Annotated[
        int | ByGpu | None,
        whole(0, MAX_GPUS),
        Option("GPU=N", "The most of a type, owned included.", LIMITS, is_ceiling=True),
    ]
    owned: Annotated[
        int | ByGpu | None,
        whole(0, MAX_GPUS),
        Option("GPU=N", "GPUs that you own: h200=16.", PRICES),
    ]
    owned_price: Annotated[
        float | ByGpu | None,
        BeforeValidator(parsers.price_or_free),
        Option("GPU=USD", "An owned GPU's cost per hour.", PRICES, unset="the catalogue's"),
    ]


class _OfRun(TypedDict, total=False):
    """Options that name files or entries. The code that reads those validates them."""

    gpu: Annotated[
        Reference | Sequence[Reference] | None,
        Option(
            "A,B",
            "GPU names or files, or instances such as p5.48xlarge.",
            START,
            unset="all with a price",
            complete=(catalogue.gpus,),
        ),
    ]
    service: Annotated[str | None, Option("NAME", "Only this service of the scenario.", SOLVING)]
    calibration: Annotated[
        Reference | None, Option("FILE", "A file written by calibrate.", SOLVING)
    ]
    kernels: Annotated[
        Reference | None,
        Option("DIR", "Time decode from the measured kernel tables in this folder.", SOLVING),
    ]


class PlanOptions(
    _OfService[
        Amount | None,
        str | None,
        Amount | Sequence[Amount] | None,
        Amount | Mapping[str, Amount],
        Reference,
    ],
    _OfSettings[Amount | None, str | None, Names, Reference | Sequence[Reference] | None],
    _OfGpu[Mapping[str, Amount] | str],
    _OfRun,
):
    """Each is the command line's option of that name, and overrides a scenario file."""


class Service(_OfService[Never, Never, Never, Never, Never]):
    """A model, its traffic, its SLOs, and the choices that the solver may make for it."""

    name: Name | None
    model: Annotated[str, Option(is_required=True)]
    checkpoint: Source | None
    checkpoint_weights: Dtype | None
    percentile: Annotated[
        Percentile | None,
        Option(
            "N",
            "Size by replay, so that the SLOs hold at this percentile, such as 99.",
            MARGINS,
            unset="90 with a --trace",
        ),
    ]
    hourly: Annotated[
        tuple[float, ...] | Shape | None,
        BeforeValidator(parsers.day),
        Option(
            "DAY",
            "office, to shape a daily total; 24 req/s from midnight; or a CSV of hour and rate.",
        ),
    ]
    weekend: Annotated[
        float | None,
        share(0, 100),
        Option(
            "SHARE", "Saturday's and Sunday's demand over a weekday's.", unset="1, or the log's"
        ),
    ]
    timezone: Annotated[
        str | None,
        BeforeValidator(parsers.timezone),
        Option("ZONE", "That of the hours: Europe/Paris.", unset="this machine's, or the log's"),
    ]


class Settings(_OfSettings[Never, Never, Never, Never]):
    """What holds for the whole plan."""


class GpuTerms(_OfGpu[Never], total=False):
    """What one GPU type costs this user, and how many there are."""

    instance_gpus: GpuCount | None
    reserved_price: Annotated[
        Price | None, Option("GPU=USD", "Per GPU-hour, paid all day.", unset="all on demand")
    ]


class Aims(TypedDict):
    """What `plan` and `launch` can look for, other than the cheapest plan for the mean."""

    percentile: Annotated[float | None, rows(Service)["percentile"]]
    maximize: Annotated[
        Aim | None,
        one_of("figure", Aim),
        Option("NAME", "rate, people, users or speed: the most within the limits.", LIMITS),
    ]


SERVICE, SETTINGS = rows(_OfService, "service"), rows(_OfSettings, "settings")
GPU_TERMS, AIMS = rows(GpuTerms, "gpu"), rows(Aims)
PLAN = SERVICE | rows(_OfRun) | SETTINGS | rows(_OfGpu, "gpu")

API_PRICE = Option(
    "IN,OUT",
    "Rent, or pay an API? Its dollars per million tokens: 0.27,1.10, and perhaps a third for "
    "cached input. Or FILE.json:NAME, in LiteLLM's price list.",
    PRICES,
)
AXIS = Option("NAME", "speed or ttft.", unset="speed", complete=("speed", "ttft"))
SEED = Option(
    "N", "Repeats what is drawn at random.", default=0, kind=Annotated[int, whole(0, 2**32)]
)
# For the commands that take one deployment, where `plan` takes choices.
ONE_GPU = Option(
    "NAME", "A catalogue name or a GPU file.", complete=(catalogue.gpus,), names_files=True
)
ONE_WEIGHTS = PLAN["weights"].but(metavar="DTYPE", kind=Dtype)
ONE_KV = PLAN["kv"].but(metavar="DTYPE", kind=KvDtype, default="bf16")
