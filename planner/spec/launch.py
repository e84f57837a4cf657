"""The commands that start a plan's servers, and those that test them."""

from pydantic import Field

from planner.spec.answer import Answer
from planner.spec.base import FrozenDict, Map, Spec
from planner.spec.choices import Engine, Role
from planner.spec.plan import Plan


def placeholder(variable: str) -> str:
    """How one of a launch's `variables` appears in an argument, a value or a file."""
    return "${" + variable + "}"


class Process(Spec):
    """A program to run. `files` are the texts, by name, that it reads from its folder."""

    argv: tuple[str, ...]
    env: Map[str, str] = Field(default_factory=FrozenDict)
    files: Map[str, str] = Field(default_factory=FrozenDict)


class Command(Process):
    """An engine's server: one replica, or the part of one that a node holds."""

    engine: Engine
    role: Role
    service: str
    pool: int
    """The position in the plan's pools."""
    pool_name: str
    """Distinct, and only of small letters, digits and hyphens. Files and notes bear it."""
    replica: int
    replicas: int
    node: int
    node_rank: int
    nodes_per_replica: int
    port: int
    launcher: tuple[str, ...] = ()
    """What goes before `argv` where one command starts a replica on all of its nodes."""


class Router(Process):
    """An endpoint in front of a service's replicas. With spares, several nodes have one."""

    service: str
    node: int
    port: int
    follows_prefixes: bool = False
    """Whether it remembers where prefixes went, so that one router must get all requests."""


class LoadTest(Process):
    """A benchmark at the plan's lengths and full batch."""

    service: str
    pools: tuple[int, ...]
    concurrency: int
    prefix_tokens: int
    result: str
    calibrate: tuple[str, ...] | None
    """The command that fits the model to `result`; None where `calibrate` cannot describe it."""


class Node(Spec):
    """A machine, of whose GPUs the plan uses the first `gpus`."""

    gpu: str
    gpus: int
    instance: str | None = None
    """The `kind` of its line of the plan's rentals; None for GPUs that come in any count."""
    cloud: str | None = None


class Launch(Answer):
    """How to run a plan. Where the plan has no pools, `reason` says why and all else is empty."""

    commands: tuple[Command, ...] = ()
    routers: tuple[Router, ...] = ()
    front_doors: tuple[Router, ...] = ()
    """With `listen`, each service's proxy that checks the API key."""
    benchmarks: tuple[LoadTest, ...] = ()
    nodes: tuple[Node, ...] = ()
    variables: Map[str, str] = Field(default_factory=FrozenDict)
    """What the user must fill in, by the name that stands for it as `${NAME}`."""
    versions: Map[Engine, str] = Field(default_factory=FrozenDict)
    notes: tuple[str, ...] = ()
    text: str | None = None
    """What `planner launch` prints: the script, or a manifest's YAML."""
    reason: str | None = None
    plan: Plan
