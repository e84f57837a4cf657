"""A scenario with its names looked up: what the solver is given."""

from planner.spec.base import Spec
from planner.spec.choices import Basis, Dtype, Engine, KvDtype, Overlap
from planner.spec.gpu import Gpu, Quote
from planner.spec.model import Model
from planner.spec.plan import ServiceSummary


class Offer(Spec):
    """A GPU type that may be used. `quote` is where the price came from, if not from the user."""

    gpu: Gpu
    price: float | None
    quote: Quote | None = None
    stock: int | None = None


class Question(Spec):
    """One service in one pool."""

    service: ServiceSummary
    model: Model
    offers: tuple[Offer, ...]
    open_search: bool
    """Whether the GPU types are all the priced ones, rather than the user's pick."""
    basis: Basis
    engines: tuple[Engine, ...]
    weight_dtypes: tuple[Dtype, ...]
    kv_dtypes: tuple[KvDtype, ...]
    overlaps: tuple[Overlap, ...]
    notes: tuple[str, ...] = ()
    """Defaults that were applied and settings that were not."""
