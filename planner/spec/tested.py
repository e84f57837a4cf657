"""The layouts that someone has run: the rules and shapes of `tested.toml`."""

from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from planner.spec.choices import Engine, Role
from planner.spec.files import read_shipped

Lever = Literal["tp", "dp", "ep", "expert_tp", "pp", "balancer", "single-batch", "two-microbatch"]
"""`expert_tp` is EP over only some of a stage's GPUs."""
Link = Literal["none", "pcie", "scale-up", "network"]
"""What joins a replica's GPUs. It is "pcie" for cards with no scale-up link, in any node."""
ModelClass = Literal["dense", "moe"]
LEVERS: tuple[Lever, ...] = get_args(Lever)
LINKS: tuple[Link, ...] = get_args(Link)
EXTRAS: tuple[Lever, ...] = ("balancer", "single-batch", "two-microbatch")
"""A layout that ran with one of these levers also runs without it."""

SHIPPED = Path(__file__).with_name("tested.toml")


class Rule(NamedTuple):
    """An aggregated pool ran these levers together, with at most these ways, on prompts at least
    this long."""

    engine: Engine
    vendor: str
    link: Link
    levers: list[Lever]
    tp: int
    dp: int
    pp: int
    prompt: int
    two_nodes: bool
    """Whether the rule holds only on two nodes, for a model that is too large for one."""
    sources: list[str]


class Shape(NamedTuple):
    """A prefill or decode pool ran with exactly these ways."""

    engine: Engine
    generation: str
    role: Role
    model_class: ModelClass
    link: Link
    tp: int
    dp: int
    ep: int
    pp: int
    extras: list[Lever]
    sources: list[str]


@cache
def tested_rules() -> tuple[Rule, ...]:
    return tuple(Rule(*fields) for fields in read_shipped(SHIPPED)["rules"])


@cache
def tested_shapes() -> tuple[Shape, ...]:
    return tuple(Shape(*fields) for fields in read_shipped(SHIPPED)["shapes"])
