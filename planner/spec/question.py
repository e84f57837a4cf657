"""A scenario with its names looked up: what the solver is given."""

from typing import Self

from planner.spec.base import Spec
from planner.spec.calibration import Calibration
from planner.spec.choices import (
    Arrangement,
    Basis,
    Dtype,
    Engine,
    Fabric,
    KvDtype,
    Overlap,
    Role,
    Space,
)
from planner.spec.deployment import Deployment
from planner.spec.gpu import Gpu, Quote
from planner.spec.model import Model
from planner.spec.notes import NoteText
from planner.spec.service import ServiceSummary


class Instance(Spec):
    """A machine that is rented whole. `gpus` divides its type's GPUs per node."""

    name: str
    gpus: int
    usd_per_hour: float
    is_named: bool = True
    """False where `name` only gives its size."""
    region: str | None = None
    fabric: Fabric | None = None
    """What joins it to others. Only a whole node has one."""
    minimum: int = 1
    multiple: int = 1
    """They are rented at least `minimum` at a time, and in multiples."""
    terms: str | None = None
    """What it takes to rent it, where that is more than an account."""
    reserved_usd_per_hour: float | None = None
    """Its cloud's price with a year's commitment."""
    by_the_hour: bool = True
    """False if it is had only by a reservation, and so is paid for all day."""


class Offer(Spec):
    """A GPU type that may be used. `quote` is where the price came from, if not from the user."""

    gpu: Gpu
    price: float | None
    quote: Quote | None = None
    stock: int | None = None
    instances: tuple[Instance, ...] = ()
    """If there are any, GPUs come only in these, and `price` is the least that one GPU costs."""
    owned: int = 0
    """Of the stock, the GPUs that cost `owned_price`."""
    owned_price: float = 0.0
    """It may be 0, and so may `price` where all the stock is owned."""
    reserved: Quote | float | None = None
    """For a GPU that is paid for all day: its source's quote, or the user's price an hour."""

    @property
    def reserved_price(self) -> float | None:
        return self.reserved.usd_per_hour if isinstance(self.reserved, Quote) else self.reserved

    @property
    def least_price(self) -> float:
        """The lowest price of a GPU of this type. With no price it is 1, so GPUs are counted."""
        rented = 1.0 if self.price is None else self.price
        return min(rented, self.owned_price) if self.owned else rented

    @property
    def is_plain(self) -> bool:
        """True if every GPU costs the same: none is owned, and there are no instances."""
        return not (self.owned or self.instances)

    @property
    def largest_order(self) -> int:
        """The GPUs of its largest instance, times the fewest of those that can be rented."""
        return max((size.gpus * size.minimum for size in self.instances), default=1)

    def in_any_count(self) -> Self:
        return self.model_copy(update={"instances": ()})


class PriceFiles(Spec):
    """The user's price files, and how they were read."""

    names: tuple[str, ...]
    spot: bool = False
    regions: tuple[str, ...] = ()
    skipped: str | None = None
    """What in them was not used, in words."""


class CloudPrices(Spec):
    """The clouds whose instances may be rented, by their titles."""

    titles: tuple[str, ...]
    reserved: bool = False


PriceSource = PriceFiles | CloudPrices | Basis


class Question(Spec):
    """One service. The services of a fleet have the same offers."""

    service: ServiceSummary
    model: Model
    offers: tuple[Offer, ...]
    open_search: bool
    """Whether the GPU types are all the priced ones, rather than the user's pick."""
    basis: PriceSource
    engines: tuple[Engine, ...]
    weight_dtypes: tuple[Dtype, ...]
    kv_dtypes: tuple[KvDtype, ...]
    overlaps: tuple[Overlap, ...]
    arrangements: tuple[Arrangement, ...]
    draft_tokens: tuple[int, ...] = (0,)
    chunk_tokens: tuple[int, ...] = ()
    """The token budgets per step to choose from, if not the usual ones."""
    tp: tuple[int, ...] = ()
    dp: tuple[int, ...] = ()
    ep: tuple[int, ...] = ()
    pp: tuple[int, ...] = ()
    """The parallel sizes to choose from. Empty allows any."""
    layouts: Space = "all"
    largest_replica: int | None = None
    """Narrows the space, for a search that will not lift the limit on GPUs."""
    was_widened: bool = False
    within: float = 0.0
    """With no demand, how much more than the least a token may cost, for a lower bill."""
    keeps_it_small: bool = False
    """With no demand: whether a plan that fits one rack is preferred even beyond `within`."""
    acceptance: float | None = None
    """The acceptance rate of a draft token, given those before it; None for the default."""
    hourly: tuple[float, ...] = ()
    """The day's rates, where the service has them. Its own rate is then their peak."""
    correction: Calibration | None = None
    """The scenario's own calibration, which holds unless another is given."""
    time_limit: float = 60.0
    mix: bool | None = None
    """Whether a service may run on several GPU types; None for wherever GPUs are limited."""
    one_type_a_phase: bool = False
    """For searches that size each phase as one pool. Prefill and decode may still differ."""
    presolve: bool = True
    """Whether pools that cannot be in an optimum are dropped before CP-SAT chooses the plan."""
    tries_other_options: bool = False
    """Whether to plan again with each option that might save much. It takes several searches."""
    notes: tuple[NoteText, ...] = ()
    """Defaults that were applied and settings that were not."""

    @property
    def mixes(self) -> bool:
        """Whether a service may use several GPU types. By default it may if any stock is
        limited."""
        is_limited = any(offer.stock is not None or offer.owned for offer in self.offers)
        return len(self.offers) > 1 and (is_limited if self.mix is None else self.mix)

    def offer_of(self, pool: Deployment) -> Offer:
        return next(offer for offer in self.offers if offer.gpu.key == pool.gpu_key)

    @property
    def pins(self) -> str:
        """The parallel sizes that the user fixed, as flags."""
        given = {ways: getattr(self, ways) for ways in ("tp", "dp", "ep", "pp")}
        return " ".join(f"--{w} {','.join(map(str, sizes))}" for w, sizes in given.items() if sizes)

    @property
    def is_phase(self) -> bool:
        """Whether this is about one of a service's disaggregated pools."""
        return self.arrangements == ("split",) and self.service.workload.role != "both"

    def phase(self, role: Role) -> Self:
        """The question of one of the service's disaggregated pools."""
        workload = self.service.workload
        changes: dict[str, object] = {"role": role}
        if role == "prefill":
            changes |= {
                "context": workload.input,
                "longest": workload.longest_input or workload.input,
            }
        else:
            changes["offload"] = None
        service = self.service.model_copy(update={"workload": workload.model_copy(update=changes)})
        # Widening adds no disaggregated layouts, unless disaggregation is what was asked for.
        whole = self if self.arrangements == ("split",) else self.unwidened()
        return whole.model_copy(
            update={"service": service, "arrangements": ("split",), "chunk_tokens": ()}
        )

    def of_pool(self, role: Role) -> Self:
        return self if role == self.service.workload.role else self.phase(role)

    def widened(self) -> Self:
        if self.layouts == "all":
            return self
        return self.model_copy(update={"layouts": "all", "was_widened": True})

    def unwidened(self) -> Self:
        """With the layouts that the user asked for."""
        if not self.was_widened:
            return self
        return self.model_copy(update={"layouts": "tested", "was_widened": False})

    def at_peak(self, peak: float) -> Self:
        """Sized for so many times its log's mean rate."""
        traffic = self.service.traffic and self.service.traffic.model_copy(update={"peak": peak})
        mean = self.service.mean_rate
        question = self.with_targets(rate=mean and mean * peak)
        service = question.service.model_copy(update={"traffic": traffic})
        return question.model_copy(update={"service": service})

    def with_targets(self, **changes: object) -> Self:
        targets = self.service.targets.model_copy(update=changes)
        service = self.service.model_copy(update={"targets": targets})
        return self.model_copy(update={"service": service})
