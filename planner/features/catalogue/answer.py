"""What `list` and `show` give: entries and traces, with the figures that follow from them."""

from planner.spec.answer import Answer
from planner.spec.base import Map, Spec
from planner.spec.cloud import Cloud
from planner.spec.gpu import Gpu
from planner.spec.model import Model


class ModelFacts(Model, Answer):
    """A model with its sizes. Cache figures are 16-bit and unsharded."""

    parameters: int
    active_parameters: int
    weights_gib: float
    checkpoint_gib: float
    """Including the MTP layers and the vision or audio encoders."""
    kv_bytes_per_token: int
    """What each token of a long context adds."""
    fixed_bytes_per_sequence: int
    """Sliding windows and recurrent state, which do not grow with the context."""


class Catalogue(Answer):
    """Everything that ships with the planner."""

    models: tuple[ModelFacts, ...]
    gpus: tuple[Gpu, ...]
    clouds: tuple[Cloud, ...]
    scenarios: tuple[str, ...]


class Spread(Spec):
    """Lengths in tokens. Each percentile is the length of one of the requests."""

    mean: float
    min: int
    p50: int
    p90: int
    p99: int
    max: int


class TraceFacts(Answer):
    """Rates are requests a second, and times are seconds, both after `scale`."""

    name: str
    scale: float
    requests: int
    duration_s: float
    rate: float
    peak_rate_10s: float | None
    peak_rate_minute: float | None
    peak_rate_hour: float | None
    """Of whole windows counted from the first request. None where the trace is shorter, or
    has totals of longer periods."""
    input: Spread
    output: Spread
    prefix_reuse: float | None
    """The share of input tokens that are cached, if the file says."""
    skipped: Map[str, int]
    """Rows that are no request, by the reason."""
    doubt: str | None = None
    """What was guessed in reading it, such as the unit of its times."""
    warnings: tuple[str, ...] = ()
    """What was pooled, made up or left unused."""
    rates: tuple[float, ...]
    """In equal steps of time from the first request to the last."""


class TokenFacts(Answer):
    """A usage report that counts no requests. Its fields are as in `TraceFacts`."""

    name: str
    scale: float
    duration_s: float
    input_tok_s: float
    output_tok_s: float
    prefix_reuse: float | None
    skipped: Map[str, int]
    doubt: str | None = None
    warnings: tuple[str, ...] = ()
    output_rates: tuple[float, ...]
    """Output tokens a second, in equal steps of time."""
