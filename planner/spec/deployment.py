"""One replica's settings, and the figures that the equations give for them."""

from typing import Annotated, Literal

from pydantic import Field

from planner.spec.answer import Answer
from planner.spec.base import Map, Spec
from planner.spec.choices import CacheSplit, Dtype, Engine, Evidence, KvDtype, Overlap, Role
from planner.spec.notes import NoteText
from planner.spec.units import Count, Figure, Fraction, Gpus, Positive, Signed, loaded, whole
from planner.spec.workload import Workload

MAX_DRAFT_TOKENS = 16

Ways = Annotated[int, whole(1, 4096)]
Month = Annotated[str, Field(pattern=r"^\d{4}-(0[1-9]|1[0-2])$")]
ChunkTokens = Annotated[int, whole(64, 10_000_000)]


class Deployment(Spec):
    """How one engine instance runs. `batch` is the sequences of one DP rank."""

    gpu: str
    cloud: str | None = None
    role: Role = "both"
    engine: Engine = "vllm"
    tp: Ways = 1
    dp: Ways = 1
    ep: Ways = 1
    pp: Ways = 1
    batch: Annotated[int, whole(1, 1_000_000)] = 1
    weight_dtype: Dtype
    kv_dtype: KvDtype = "bf16"
    overlap: Overlap = "none"
    redundant_experts: Annotated[int, whole(0, 65_536)] = 0
    draft_tokens: Annotated[int, whole(0, MAX_DRAFT_TOKENS)] = 0
    chunk_tokens: ChunkTokens | None = None
    """The most tokens that a DP rank takes in a step. An answer always has it."""
    cache_split: CacheSplit = "fitted"

    @property
    def gpu_key(self) -> tuple[str, str | None]:
        return self.gpu, self.cloud

    @property
    def ways(self) -> str:
        """The layout as it is spoken of, such as "DP8 EP8"."""
        ways = {"TP": self.tp, "DP": self.dp, "EP": self.ep, "PP": self.pp}
        return " ".join(f"{name}{n}" for name, n in ways.items() if n > 1) or "1 GPU"

    @property
    def deployment(self) -> "Deployment":
        """The settings alone, without the figures that an answer adds."""
        return Deployment(**{name: getattr(self, name) for name in Deployment.model_fields})


class Memory(Spec):
    """The fullest GPU's memory. What the engine keeps from the cache is `overhead_gib`."""

    total_gib: Figure
    used_gib: Figure
    weights_gib: Figure
    overhead_gib: Signed
    kv_gib: Figure
    kv_room_gib: Signed
    kv_bytes_per_token: Figure
    kv_tokens: Count
    max_batch: Count
    loading_gib: Figure = 0.0
    """The peak while the weights load. It is far above them where they are quantised then."""


Range = tuple[Figure, Figure]
"""The least and the most between which 80% of measurements are expected."""


class Replica(Deployment):
    """A deployment at full load. A figure that its role does not have is None."""

    model: str
    model_title: str
    gpu_title: str
    gpus_per_replica: Gpus
    workload: Workload
    accepted: Annotated[float, loaded(1, MAX_DRAFT_TOKENS + 1)]
    fits: bool
    speed: Figure | None
    tpot_ms: Figure | None
    ttft_ms: Figure | None
    prefill_ms: Figure
    """The part of the TTFT that is spent on prefill."""
    prefix_hit: Fraction = 0.0
    """The share of prompt tokens found in the prefix cache. It is 0 in a decode pool."""
    host_hit: Fraction = 0.0
    """Of all prompt tokens, the share that it copies from host memory."""
    tokens_per_s_per_gpu: Figure
    requests_per_s_per_replica: Positive
    memory: Memory
    time_ms: Map[str, Signed]
    """The parts of the TPOT; for a prefill pool, those of the TTFT."""
    link_load: Map[str, Figure]
    """The share of time that the scale-up link and the network are busy."""
    ranges: Map[str, Range]
    """For each of `speed`, `tpot_ms`, `ttft_ms` and `tokens_per_s_per_gpu` that it has."""
    evidence: Evidence | None = None
    """How much measured data backs the prediction, if known. It sets the width of `ranges`."""
    evidence_runs: Count = 0
    evidence_period: tuple[Month, Month] | None = None
    """The runs behind `evidence`, and their first and last month. A calibration's have none."""
    unmeasured: tuple[str, ...]
    """What no fitted run has: any of GPU, model, vendor, architecture and regime."""
    remarks: tuple[str, ...] = ()
    """Where these times go beyond what was measured."""


class Activity(Spec):
    """One operator of a layer, on the GPU or on its links."""

    operator: str
    lane: Literal["compute", "links"]
    start_us: float
    end_us: float


class Timeline(Spec):
    """One of the model's most common layers, in a step that holds only this pool's phase."""

    kind: str
    layers: int
    total_layers: int
    microbatches: int
    duration_us: float
    link_us: float
    hidden_us: float
    activities: tuple[Activity, ...]


class Estimate(Replica, Answer):
    """One given deployment."""

    timeline: Timeline
    assumptions: tuple[NoteText, ...]
