"""A cloud: the GPU instances that it sells, their fabrics and their dated prices."""

from pydantic import Field

from planner.spec.answer import Answer
from planner.spec.base import FrozenDict, Map, Spec
from planner.spec.choices import Fabric
from planner.spec.gpu import Gpu

_BITS_A_BYTE = 8


class CloudInstance(Spec):
    """One instance type. Prices are dollars an hour for the whole instance."""

    gpu: str
    gpus: int
    fabric: Fabric | None = None
    """What joins two of them. None where there is no RDMA, or none is known to work."""
    fabric_gbit_s: float | None = None
    """For each GPU. Where it is not known, the GPU file's rate stands in."""
    nics: int | None = None
    """The RDMA devices that Kubernetes can hand to its pods, where that is known."""
    node_type: str | None = None
    """The value of its cloud's node label, where that is not its name."""
    host_memory_gib: int | None = None
    price: float | None = None
    reserved_price: float | None = None
    """With a year's commitment."""
    date: str | None = None
    region: str | None = None
    by_reservation: bool = False
    minimum: int = 1
    multiple: int = 1
    """They are rented at least `minimum` at a time, and in multiples, as a rack is."""
    by_rack: bool = False
    """It is part of a rack, and the least that can be rented is not known."""

    @property
    def must_be_named(self) -> bool:
        """True if it needs a contract or a minimum order, so a search takes it only by name."""
        return self.by_reservation or self.by_rack or self.minimum > 1

    def with_its_fabric(self, gpu: Gpu) -> Gpu:
        """The GPU as it is in this instance, a whole node."""
        if self.fabric is None:
            return gpu.model_copy(update={"nic_gb_s": None})
        rate = self.fabric_gbit_s / _BITS_A_BYTE if self.fabric_gbit_s else gpu.nic_gb_s
        return gpu.model_copy(update={"fabric": self.fabric, "nic_gb_s": rate})


class Kubernetes(Spec):
    """How a pod on a cloud's own Kubernetes picks an instance, and gets its RDMA NICs."""

    node_label: str
    rdma_resource: str
    """With "{nic}" in it, each NIC is a resource of its own, numbered from 0."""
    rdma_is_shared: bool = False
    """Whether one unit gives a pod all of its node's NICs, which other pods may have too."""
    annotations: Map[str, str] = Field(default_factory=FrozenDict)
    """Those of a pod with NICs. "{attachments}" stands for each NIC's `attachment`."""
    attachment: str = ""
    needs: str | None = None
    """What must be set up for that, as a phrase that follows "needs"."""


class Cloud(Answer):
    name: str
    title: str
    aliases: tuple[str, ...] = ()
    instances: Map[str, CloudInstance]
    kubernetes: Kubernetes | None = None
    sources: tuple[str, ...]
