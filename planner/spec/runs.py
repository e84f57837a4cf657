"""Measured serving runs."""

from typing import Annotated, Self

from pydantic import model_validator

from planner.spec.base import Spec
from planner.spec.choices import Dtype, Engine, KvDtype
from planner.spec.deployment import Ways
from planner.spec.units import number, share, whole

USUAL_DRAFT_TOKENS = (1, 2, 3)

Length = Annotated[float, number(1, 1e8)]
Measure = Annotated[float, number(1e-6, 1e10)]
NoneOrWays = Annotated[int, whole(0, 4096)]


class Observation(Spec):
    """One level of load on a server, and what its clients saw. `concurrency` is over all
    replicas, and lengths are uniform from (1 − `length_spread`) × length up to length."""

    input_tokens: Length
    output_tokens: Length
    length_spread: Annotated[float, share(0, 1)] = 0.0
    concurrency: Annotated[float, number(1e-3, 1e7)]
    accepted: Annotated[float, number(1, 17)] | None = None
    ttft_ms: Measure | None = None
    tpot_ms: Measure | None = None
    output_tok_s: Measure | None = None


class Benchmark(Observation):
    """An observation read from a benchmark tool's file. Lengths are means, with no spread."""

    tool: str
    place: str
    """The file, and the line or level within it."""
    engine: Engine | None = None
    """The server's, where the file shows it."""
    model: str | None = None
    """What the file calls the model: an id, a path, or any name that the server was given."""
    is_closed_loop: bool = True
    """False where requests came at a rate, and `concurrency` is the mean that was seen."""
    remarks: tuple[str, ...] = ()


class Run(Observation):
    """A row of a runs file. With a prefill pool, the layout is that of the decode pool."""

    model: str
    gpu: str
    engine: Engine
    weight_dtype: Dtype
    kv_dtype: KvDtype | None = None
    mtp: bool = False
    draft_tokens: Annotated[int, whole(0, 16)] | None = None
    tp: Ways = 1
    dp: Ways = 1
    ep: Ways = 1
    pp: Ways = 1
    replicas: Ways = 1
    prefill_tp: NoneOrWays = 0
    prefill_dp: NoneOrWays = 0
    prefill_ep: NoneOrWays = 0
    prefill_replicas: NoneOrWays = 0
    eager: bool = False
    """Whether the server ran without CUDA graphs."""
    num_prompts: Annotated[float, number(1, 1e12)] | None = None
    source: str | None = None
    """Who measured it."""
    exported: str | None = None
    """When, as a year and month."""

    @model_validator(mode="after")
    def _whole_prefill_pool(self) -> Self:
        pool = (self.prefill_tp, self.prefill_dp, self.prefill_ep, self.prefill_replicas)
        if any(pool) and not all(pool):
            raise ValueError("the four prefill_* columns must be all 0 or all above 0.")
        return self

    @model_validator(mode="after")
    def _enough_drafts(self) -> Self:
        drafts = (
            self.mtp * max(USUAL_DRAFT_TOKENS) if self.draft_tokens is None else self.draft_tokens
        )
        if self.accepted and self.accepted > drafts + 1:
            raise ValueError(f"{drafts} draft tokens cannot yield {self.accepted:g} tokens a step.")
        return self

    @property
    def is_split(self) -> bool:
        return self.prefill_replicas > 0

    @property
    def has_fixed_lengths(self) -> bool:
        """A length that is no whole number is the mean of several."""
        return self.length_spread == 0 and self.output_tokens % 1 == 0

    @property
    def gpus(self) -> int:
        prefill = self.prefill_tp * self.prefill_dp * self.prefill_replicas
        return self.tp * self.dp * self.pp * self.replicas + prefill
