"""The inputs of an engine's `launch` module, and the interface that it implements."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Protocol, cast

from planner.engines.launching.checkpoints import Weights
from planner.engines.launching.memory import MemorySettings
from planner.engines.launching.words import EVERY_ADDRESS, THIS_MACHINE, flags
from planner.engines.support import rows_launched
from planner.physics.arrays import one
from planner.physics.layouts import Layouts
from planner.physics.prefix_cache import host_bytes
from planner.physics.reuse import follows_prefixes, match_threshold
from planner.physics.serving import Requests
from planner.spec.choices import Engine, Role
from planner.spec.gpu import Gpu
from planner.spec.launch import Process
from planner.spec.model import Model
from planner.spec.pool import Pool
from planner.spec.support import Feature, Row

_LEAST_BUFFER_TOKENS = 128
_LEAST_LOAD_GAP = 4
FIRST_PORT = 8000
START_SECONDS = 3600
"""How long a router waits for its servers, which may have weights to download."""


@dataclass(frozen=True)
class Server:
    """The settings that all replicas of a pool share."""

    name: str
    """Unique in the plan, and safe in a file's name."""
    pool: Pool
    layouts: Layouts
    weights: Weights
    memory: MemorySettings
    caches_prefixes: bool
    kv_crosses: bool = True
    """Whether its KV cache goes to, or comes from, another machine."""
    routes_prefixes: bool = False
    """Whether its prefix cache hit rate depends on which replica or DP rank a request reaches."""
    is_scraped: bool = False
    """Whether an autoscaler reads its gauges."""

    @property
    def flags(self) -> dict[str, object]:
        """The flags that the engine's support table, the KV cache and the checkpoint require."""
        return self._from_rows("flags") | {**self.memory.flags, **self.weights.flags}

    @property
    def env(self) -> dict[str, str]:
        listed = self._from_rows("env")
        return {name: str(value) for name, value in listed.items()} | {**self.memory.env}

    @property
    def config(self) -> dict[str, object]:
        return self._from_rows("config")

    @cached_property
    def rows(self) -> dict[Feature, Row]:
        return rows_launched(
            self.layouts,
            self.pool.role,
            kv_crosses=self.kv_crosses,
            routes_prefixes=self.routes_prefixes,
        )

    @property
    def follows_prefixes(self) -> bool:
        """Whether the engine's router sends nearly every turn to the rank that has its prefix."""
        return bool(follows_prefixes(self.layouts, self.pool.workload)[0])

    @property
    def _load_gap(self) -> int:
        """The imbalance in running requests at which the router prefers load to a prefix hit.

        It is four standard deviations, which random arrivals seldom reach.
        """
        by_chance = math.ceil(4 * math.sqrt(self.pool.batch)) if self.follows_prefixes else 0
        return max(by_chance, _LEAST_LOAD_GAP)

    @property
    def has_given_hits(self) -> bool:
        """Whether the hit rate was given by --prefix-hit, and not derived from the routing."""
        load = self.pool.workload
        return not (load.conversation or load.reuse or load.needs_routing)

    @property
    def router_flags(self) -> dict[str, object]:
        """The router's flags for prefix-aware routing."""
        return self._from_rows("router")

    @property
    def needs(self) -> list[str]:
        """The software that its commands take, beyond the engine's published build."""
        return list(dict.fromkeys(row.needs for row in self.rows.values() if row.needs))

    def _from_rows(self, column: str) -> dict[str, object]:
        """Merge one column of the support table's rows, filling in placeholders such as {dp}."""
        pool, tokens = self.pool, max(self.decode_tokens, _LEAST_BUFFER_TOKENS)
        experts = max((layer.experts for layer in self.model.expert_layers), default=0)
        # DeepEP needs the tokens of all ranks to be a multiple of 4.
        buffer = tokens + -tokens % 4
        figures = {
            "{buffer_tokens}": buffer,
            "{dispatch_tokens}": buffer if pool.role == "decode" else self.chunk_tokens,
            "{redundant_experts}": pool.redundant_experts,
            "{expert_slots}": experts + pool.redundant_experts,
            "{dp}": pool.dp,
            "{match_threshold}": round(match_threshold(pool.workload) or 0, 3),
            "{load_gap}": self._load_gap,
        }

        def filled(value: object) -> object:
            if isinstance(value, dict):
                return {key: filled(inner) for key, inner in value.items()}
            return figures.get(str(value), value)

        return {k: filled(v) for row in self.rows.values() for k, v in getattr(row, column).items()}

    @property
    def model(self) -> Model:
        return self.layouts.model

    @property
    def gpu(self) -> Gpu:
        return self.layouts.gpus[0]

    @property
    def stage_gpus(self) -> int:
        return int(self.layouts.stage_gpus[0])

    @property
    def size(self) -> int:
        return int(self.layouts.size[0])

    @property
    def batch(self) -> int:
        """The maximum batch of one DP rank. `pool.batch` is the batch that the plan expects."""
        return self.memory.batch or self.pool.batch

    @property
    def spans_a_rack(self) -> bool:
        """Whether the plan counts on a scale-up link between a replica's nodes."""
        return min(self.size, self.gpu.island) > self.gpu.gpus_per_node

    @property
    def chunk_tokens(self) -> int:
        return int(self.layouts.step_tokens(self.pool.role)[0])

    @property
    def decode_tokens(self) -> int:
        """The tokens in one DP rank's decode step at the maximum batch, draft tokens included."""
        return self.batch * (self.pool.draft_tokens + 1)

    @property
    def prompt_tokens(self) -> int:
        """The tokens of one prompt that miss the prefix cache."""
        return int(replace(Requests.of(self.pool.workload), prefix_hit=self.pool.prefix_hit).fresh)

    @property
    def host_bytes(self) -> float:
        """The host memory for KV cache offloading, per GPU."""
        return one(host_bytes(self.layouts, self.pool.workload))

    @property
    def has_graphs(self) -> bool:
        return all(row.graphs for row in self.rows.values())

    @property
    def uses_all_to_all(self) -> bool:
        return bool(self.layouts.uses_all_to_all[0])


@dataclass(frozen=True)
class Site:
    """Where one replica runs: on whole nodes, or from `first_gpu` of one."""

    nodes: tuple[int, ...]
    hosts: tuple[str, ...]
    first_gpu: int = 0
    shared_gpus: range = range(0)
    """The GPUs of all the service's replicas, where prefill and decode share a machine."""
    leader: str | None = None
    """The first node's DNS name, where the other nodes cannot know its address."""
    worker_rank: str | None = None
    """A variable that holds each worker node's rank, where all workers run one command."""
    is_contained: bool = False
    """Whether it runs on a container's private network, where only published ports are open."""

    def bound(self, node: int = 0) -> str:
        """The address on which that node's server listens."""
        return EVERY_ADDRESS if self.is_contained else self.hosts[node]

    def inner_env(self, server: Server, variable: str, node: int = 0) -> dict[str, str]:
        """The environment that keeps an engine's internal sockets off public interfaces.

        `variable` is the one from which the engine reads its host address.
        """
        if self.is_contained:
            return {}
        if len(self.nodes) > 1:
            return {variable: self.hosts[node]}
        address = {variable: self.hosts[0] if server.kv_crosses else THIS_MACHINE}
        libraries = ("GLOO", "NCCL") if server.size > 1 else ("GLOO",)
        return address | {f"{library}_SOCKET_IFNAME": "lo" for library in libraries}

    @property
    def head(self) -> str:
        return self.leader or self.hosts[0]

    def rank(self, node: int) -> int | str:
        return self.worker_rank if node and self.worker_rank else node

    @property
    def port(self) -> int:
        return FIRST_PORT + self.first_gpu

    @property
    def address(self) -> str:
        return f"{self.hosts[0]}:{self.port}"

    @property
    def url(self) -> str:
        return f"http://{self.address}"


@dataclass(frozen=True)
class Discovery:
    """The labels by which a router finds each role's pods, whose addresses change."""

    namespace: str
    labels: Mapping[Role, Mapping[str, str]]

    @property
    def flags(self) -> list[str]:
        where = {
            "--service-discovery": True,
            "--service-discovery-namespace": self.namespace,
            "--service-discovery-port": FIRST_PORT,
        }
        words = list(flags(where))
        for role, labels in self.labels.items():
            words.append("--selector" if role == "both" else f"--{role}-selector")
            words += map("=".join, labels.items())
        return words


@dataclass(frozen=True)
class Front:
    """A service's router, and the replicas of each role behind it."""

    name: str
    host: str
    """The address on which it listens."""
    port: int
    metrics_port: int
    both: Sequence[Site]
    prefill: Sequence[Site]
    decode: Sequence[Site]
    caches_prefixes: bool
    is_uneven: bool
    """Whether replicas of one role differ in capacity, so that round robin would overload some."""
    prefix_flags: Mapping[str, object]
    """The flags for prefix-aware routing, from the engine's support table."""
    discovery: Discovery | None = None

    @property
    def flags(self) -> tuple[str, ...]:
        """The flags that vLLM's and SGLang's routers share; one is a fork of the other."""
        settings = {
            "--policy": "power_of_two" if self.is_uneven else "round_robin",
            **self.prefix_flags,
            "--worker-startup-timeout-secs": START_SECONDS,
            "--host": self.host,
            "--port": self.port,
            # A cluster's Prometheus scrapes the pod.
            "--prometheus-host": self.host if self.discovery else THIS_MACHINE,
            "--prometheus-port": self.metrics_port,
        }
        return flags(settings)


@dataclass(frozen=True)
class Traffic:
    """A closed loop of requests of fixed lengths. `input` includes the shared `prefix`."""

    url: str
    checkpoint: str
    input: int
    prefix: int
    output: int
    concurrency: int
    requests: int
    result: str
    remote_code: bool = False


class Launcher(Protocol):
    """What the `launch` module of each engine's package provides."""

    VERSION: str

    def processes(self, server: Server, site: Site) -> Iterator[Process]:
        """One replica's processes, by node rank. Flags that differ between them come last."""

    def launcher(self, server: Server, site: Site) -> tuple[str, ...]:
        """The command prefix, such as srun, that spreads a process over the replica's nodes."""

    def router(self, front: Front) -> Process | None:
        """The router's process, or None if the engine has no router for such replicas."""

    def remembers_prefixes(self, front: Front) -> bool:
        """Whether that router has a record of where prefixes are, which a second one would lack."""

    def pod_annotations(self, server: Server, site: Site) -> dict[str, str]:
        """What a router that discovers pods cannot learn from their labels."""

    def benchmark(self, traffic: Traffic) -> tuple[str, ...]:
        """The command of a benchmark client whose result `calibrate` reads."""

    def notes(self, server: Server) -> Iterator[str]:
        """Where the commands depart from the plan, or need more than the engine."""


def launcher_of(engine: Engine) -> Launcher:
    return cast(Launcher, import_module(f"planner.engines.{engine}.launch"))
