"""An accelerator: its data sheet, its links and its dated prices."""

import datetime
import re
from difflib import get_close_matches
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from planner.spec.answer import Answer
from planner.spec.base import FormatVersion, FrozenDict, Keyword, Map, Name, Spec
from planner.spec.choices import Basis, Dtype, Fabric
from planner.spec.errors import listed, shortened, unknown
from planner.spec.units import Price, number, whole

# No accelerator with more TFLOPS than this has a memory of fewer GB/s.
_FASTEST_TB_S = 30
# Ada cards have GDDR memory, and Hopper cards HBM.
_FASTEST_ADA_GB_S = 1500

Rate = Annotated[float, number(0.01, 1e7)]
Count = Annotated[int, whole(1, 100_000)]


# A name close to one of these is taken for a slip. Any other is hardware that no engine lists.
_ARCHITECTURES = ("volta", "turing", "ampere", "ada", "hopper", "blackwell", "blackwell-sm120")


def _not_misspelt(name: str) -> str:
    if name not in _ARCHITECTURES and get_close_matches(name, _ARCHITECTURES, cutoff=0.8):
        raise ValueError(unknown("architecture", name, _ARCHITECTURES))
    return name


_LABEL_WORD = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
_LABEL = rf"([a-z0-9]([a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_LABEL_WORD}={_LABEL_WORD}"


def _valid_labels(labels: dict[str, str]) -> dict[str, str]:
    for pair in map("=".join, labels.items()):
        if not re.fullmatch(_LABEL, pair, re.ASCII):
            raise ValueError(
                f'"{shortened(pair)}" is not a Kubernetes label. A name or a value has at most 63 '
                "letters, digits, dots, hyphens and underscores."
            )
    return labels


def _as_text(day: object) -> object:
    """TOML takes a date without quotes."""
    return f"{day:%Y-%m-%d}" if isinstance(day, datetime.date) else day


class Tflops(Spec):
    """Dense peak rates. Weights of a dtype with no rate are computed in BF16."""

    bf16: Rate
    fp8: Rate | None = None
    fp4: Rate | None = None
    int8: Rate | None = None


class Quote(Spec):
    """Dollars per GPU-hour on one basis."""

    usd_per_hour: Price
    date: Annotated[str, BeforeValidator(_as_text)] | None = None
    quotes: Count | None = None
    source: str | None = None


class Alias(Spec):
    """A name that price lists give a GPU. Clouds use one name for several cards, so it may hold
    only on instance types that match one of `instances` and none of `unless`: shell patterns."""

    name: str
    instances: tuple[str, ...] = ("*",)
    unless: tuple[str, ...] = ()


_BARE_NAME = BeforeValidator(lambda v: {"name": v} if isinstance(v, str) else v)


class Gpu(Answer):
    """One accelerator. Link rates are one way and per GPU."""

    format: FormatVersion = 1
    name: Name
    title: str
    aliases: tuple[Annotated[Alias, _BARE_NAME], ...] = ()
    node_labels: Annotated[Map[str, str], AfterValidator(_valid_labels)] = Field(
        default_factory=FrozenDict
    )
    """Kubernetes labels, any one of which marks its nodes. Manifests select by the first."""
    vendor: Keyword
    architecture: Annotated[Keyword, AfterValidator(_not_misspelt)] | None = None
    consumer: bool = False
    """A card whose licence keeps it out of data centres. Only a search that names it has it."""
    retired: bool = False
    """One that the engines' published builds leave out. It too must be named."""
    memory_mib: Annotated[float, number(1024, 1e8)]
    hbm_gb_s: Rate
    tflops: Tflops
    tdp_w: Rate | None = None
    gpus_per_node: Annotated[int, whole(1, 1024)] = 8
    instance_sizes: Annotated[tuple[Count, ...], Field(max_length=16)] = ()
    """The GPU counts in which it is sold. With none, it comes in any count."""
    fabric_sizes: Annotated[tuple[Count, ...], Field(max_length=16)] | None = None
    """Those of them that have an RDMA fabric. Left out, a node with a NIC rate has one."""
    fabric: Fabric = "rdma"
    cloud: Name | None = None
    """Set on the copy that a cloud sells, which has that cloud's fabric."""
    scale_up_domain: Count = 1
    scale_up_link: str | None = None
    scale_up_gb_s: Rate
    scale_up_mesh: bool = False
    """Whether the scale-up rate is the sum over direct links to each peer, with no switch."""
    nic_gb_s: Rate | None = None
    host_gb_s: Rate = 50
    """The rate of a copy from host memory. The default is that of PCIe 5."""
    host_memory_gb: Rate | None = None
    """That of a whole node."""
    shares_host_memory: bool = False
    prices: Map[Basis, Quote] = Field(default_factory=FrozenDict)
    sources: tuple[str, ...] = ()
    notes: str | None = None

    @model_validator(mode="after")
    def _bandwidth_is_in_gb(self) -> Self:
        if self.hbm_gb_s < _FASTEST_TB_S < self.tflops.bf16:
            cause = f"hbm_gb_s is in GB/s, and {self.hbm_gb_s:g} looks like TB/s."
            raise ValueError(f"{cause} Write {self.hbm_gb_s * 1000:g}.")
        return self

    @model_validator(mode="after")
    def _instances_tile_a_node(self) -> Self:
        node = self.gpus_per_node
        for size in (size for size in self.instance_sizes if size not in self.tiling_sizes):
            sizes = listed(map(str, self.tiling_sizes), "or")
            raise ValueError(f"instance_sizes has {size}. With {node} GPUs a node, use {sizes}.")
        for size in (size for size in self.fabric_sizes or () if size != node):
            raise ValueError(f"fabric_sizes has {size}. Only a whole node of {node} has a fabric.")
        return self

    @property
    def key(self) -> tuple[str, str | None]:
        """Tells apart the copies of one type that several clouds sell."""
        return self.name, self.cloud

    @property
    def node_fabric(self) -> Fabric | None:
        """What joins its nodes, if anything does."""
        return self.fabric if self.nic_gb_s or self.island > self.gpus_per_node else None

    @property
    def island(self) -> int:
        """GPUs that reach each other without the network."""
        return max(self.scale_up_domain, self.gpus_per_node)

    @property
    def generation(self) -> str:
        """Its architecture. Where a file gives none, the one that its vendor and rates suggest."""
        if self.architecture or self.vendor not in ("nvidia", "amd"):
            return self.architecture or self.vendor
        if self.on_rocm:
            return "cdna4" if self.tflops.fp4 else "cdna3"
        has_nvlink = self.scale_up_domain > 1
        if self.tflops.fp4:
            return "blackwell" if has_nvlink else "blackwell-sm120"
        if self.tflops.fp8:
            return "hopper" if has_nvlink or self.hbm_gb_s > _FASTEST_ADA_GB_S else "ada"
        return "ampere"

    @property
    def on_rocm(self) -> bool:
        return self.vendor == "amd"

    @property
    def tiling_sizes(self) -> tuple[int, ...]:
        """The GPU counts of the instances that replicas can tile."""
        node = self.gpus_per_node
        return (*(n for n in range(1, node) if n.bit_count() == 1 and node % n == 0), node)

    def speedup(self, dtype: Dtype, *, absent: float) -> float:
        """The peak rate in `dtype` over that in BF16, or `absent` if it has none."""
        rate: float | None = getattr(self.tflops, dtype, None)
        return rate / self.tflops.bf16 if rate else absent

    def math_dtype(self, weights: Dtype) -> Dtype:
        """The dtype in which this GPU multiplies such weights."""
        return weights if getattr(self.tflops, weights, None) else "bf16"
