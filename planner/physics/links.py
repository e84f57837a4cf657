"""The time of one transfer: latency plus bytes over bandwidth, scale-up and network apart."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, IntArray, Number
from planner.physics.coefficients import Coefficients
from planner.physics.layouts import Layouts
from planner.physics.load import Load
from planner.physics.matrices import ACTIVATION_BYTES
from planner.spec.units import GIGA


@dataclass(frozen=True)
class Transfer:
    """Seconds from start to end, and the seconds for which each link carries bytes."""

    time: Number = 0
    scale_up: Number = 0
    network: Number = 0

    def __add__(self, other: Self) -> "Transfer":
        return Transfer(
            self.time + other.time, self.scale_up + other.scale_up, self.network + other.network
        )

    def __mul__(self, times: Number) -> "Transfer":
        return Transfer(self.time * times, self.scale_up * times, self.network * times)


def ring_bytes(size: Number, gpus: Number) -> Number:
    """What each GPU sends to gather or scatter `size` bytes around a ring."""
    return size * (1 - 1 / gpus)


class Links:
    """Transfer times between the GPUs of each layout."""

    def __init__(self, layouts: Layouts, coefficients: Coefficients, stack: Number = 1) -> None:
        """`stack` is the factor of the vendor's software on a collective's latency."""
        self._layouts, self._c = layouts, coefficients
        self._scale_up: FloatArray = layouts.per_gpu(lambda g: g.scale_up_gb_s) * GIGA
        self._over_pcie = over_pcie = layouts.per_gpu(lambda g: g.scale_up_domain == 1)
        self._scale_up *= np.where(
            over_pcie, coefficients["link_pcie"], coefficients["link_scale_up"]
        )
        # No valid layout leaves its island without a NIC, so that rate is then never used.
        self._network = layouts.per_gpu(lambda g: g.nic_gb_s or np.inf) * GIGA
        self._network *= coefficients["link_network"]
        self._is_mesh: BoolArray = layouts.per_gpu(lambda g: g.scale_up_mesh)
        self._latency = coefficients["all_reduce_latency"] * stack
        self._latency = self._latency * np.where(over_pcie, coefficients["pcie_latency"], 1)
        self._token_bytes = layouts.model.hidden * ACTIVATION_BYTES

    def all_reduce(self, tokens: Number, gpus: IntArray) -> Transfer:
        """A reduce-scatter and an all-gather."""
        return self._ring(2 * tokens * self._token_bytes, gpus)

    def all_gather(self, tokens: Number, value_bytes: Number) -> Transfer:
        """Every GPU of a stage gets all `tokens`; the reduce-scatter back costs the same."""
        layouts = self._layouts
        return self._ring(tokens * layouts.model.routed_width * value_bytes, layouts.stage_gpus)

    def all_to_all(self, load: Load, top_k: int, value_bytes: Number) -> Transfer:
        """Decode sends a copy of a token to each expert; prefill sends one to each island."""
        layouts = self._layouts
        gpus = layouts.stage_gpus
        near = np.minimum(layouts.island, gpus)
        copy = layouts.model.routed_width * value_bytes / layouts.tp
        far = load.decode_tokens * top_k * (1 - near / gpus)
        local = load.decode_tokens * top_k * (near - 1) / gpus
        if load.has_prompt:
            far = far + load.prompt_tokens * (gpus / near - 1) * (1 - (1 - near / gpus) ** top_k)
            # Each copy is handed on, inside its island, to the GPUs that hold its experts.
            holders = gpus * (1 - (1 - 1 / gpus) ** top_k)
            local = local + load.prompt_tokens * holders * (near - 1) / near
        scale_up, network = local * copy / self._among(near), far * copy / self._network
        return Transfer(self._one_way_latency + np.maximum(scale_up, network), scale_up, network)

    def pipeline_hop(self, tokens: Number) -> Transfer:
        """Each GPU sends its slice of the activations to the next stage."""
        layouts = self._layouts
        sent = tokens * self._token_bytes / layouts.tp
        return self._send(sent, 2, layouts.size > layouts.island, self._latency)

    def cache_transfer(self, sent: Number) -> Transfer:
        """A prompt's cache, from or to another pool: over the network where there is one."""
        return self._send(sent, 2, np.isfinite(self._network), 0)

    def _ring(self, size: Number, gpus: IntArray) -> Transfer:
        """A ring runs at the speed of its slowest link."""
        latency = self._latency * np.sqrt(np.log2(gpus)) * self._crowding(gpus)
        return self._send(ring_bytes(size, gpus), gpus, gpus > self._layouts.island, latency)

    def _send(self, sent: Number, gpus: Number, far: BoolArray, latency: Number) -> Transfer:
        scale_up = ~far * sent / self._among(gpus)
        network = far * sent / self._network
        time = latency + far * self._one_way_latency + scale_up + network
        return Transfer(time, scale_up, network)

    def _among(self, gpus: Number) -> FloatArray:
        """The scale-up rate within a group. In a mesh, only the links to its members count."""
        rate = self._scale_up / self._crowding(gpus)
        if not self._is_mesh.any():
            return rate
        peers = np.maximum(self._layouts.island - 1, 1)
        used = np.where(self._is_mesh, np.clip(gpus - 1, 1, peers) / peers, 1)
        return np.asarray(rate * used)

    def _crowding(self, gpus: Number) -> Number:
        """With no switch between them, more cards than a pair get in each other's way."""
        if not self._over_pcie.any():
            return 1
        pairs = np.maximum(np.minimum(gpus, self._layouts.island) / 2, 1)
        return np.where(self._over_pcie, pairs ** self._c["pcie_sharing"], 1)

    @property
    def _one_way_latency(self) -> Number:
        return self._c["all_to_all_latency"] / 2
