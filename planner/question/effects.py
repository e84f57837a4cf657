"""Notes for options that have no effect, so that none is silently ignored.

A limit that does not bind, or a choice that the solver does not take, needs no note.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from planner.engines.sglang.memory import has_several_pools
from planner.physics.reuse import reuse_of
from planner.question.timing import bears_on
from planner.spec.choices import Aim, Engine
from planner.spec.errors import flag
from planner.spec.model import Model
from planner.spec.notes import Notice
from planner.spec.question import Offer
from planner.spec.workload import Workload

Sought = Aim | Literal["day"] | None
"""What a command finds, if not the cheapest plan for the question as it stands."""


def no_effect(option: str, where: str, *, in_file: bool = False) -> Notice:
    """`where` completes "has no effect", and gives the reason or the way out."""
    if in_file:
        return Notice(f"The scenario's {option} has no effect {where}.", "no_effect")
    return Notice(f"{flag(option)} has no effect {where}.", "no_effect", option)


def unused(options: Mapping[str, object], names: Iterable[str], where: str) -> list[str]:
    """A note for each of the `names` that was given."""
    return [no_effect(name, where) for name in names if options.get(name) is not None]


def must_be_said(note: str) -> bool:
    """True for a note that is shown even where assumptions are not, as in a launch script."""
    return Notice.of(note).kind != "assumption"


def only_about(notes: Iterable[str], typed: Collection[str]) -> list[str]:
    """Drop "no effect" notes on options that a command set itself, and the user did not type."""
    notices = map(Notice.of, notes)
    return [n for n in notices if n.kind != "no_effect" or n.option in (None, *typed)]


@dataclass(frozen=True)
class Asked:
    """One service's options and scenario keys, with the question that was made of them."""

    keys: Mapping[str, Any]
    model: Model
    workload: Workload
    engines: Sequence[Engine]
    drafts: bool
    offers: Sequence[Offer] = ()
    sought: Sought = None

    def has(self, *names: str) -> bool:
        return any(self.keys.get(name) for name in names)

    @property
    def role(self) -> str:
        return self.workload.role

    @property
    def has_turns(self) -> bool:
        return bool((self.keys["turns"] or 1) > 1)

    @property
    def demand(self) -> str | None:
        if self.sought in ("rate", "users", "people"):
            return self.sought
        given = (name for name in ("requests", "people", "users", "rate") if self.has(name))
        return next(given, "rate" if self.has("trace") else None)


class _Rule(NamedTuple):
    options: str
    where: str
    holds: Callable[[Asked], object]


ON_USERS = "on users, except in a disaggregated prefill pool"
_ON_DECODE = "on the figures of a decode pool, which takes no prompts"
_ON_PREFILL = "on a prefill pool, which does not decode"
_GIVEN_HITS = "where the hit rate is given"

# The first that holds gives an option's note. Turns also set the longest prompt and a job's length.
_RULES = (
    _Rule("speed tpot accepted", _ON_PREFILL, lambda a: a.role == "prefill"),
    _Rule("output", _ON_PREFILL, lambda a: a.role == "prefill" and not a.has_turns),
    _Rule(
        "context",
        "on a prefill pool, whose context is its --input",
        lambda a: a.role == "prefill" and a.has("input"),
    ),
    _Rule("ttft prefix_hit offload", _ON_DECODE, lambda a: a.role == "decode"),
    _Rule("think_time", "with one turn", lambda a: not (a.has_turns or a.has("people"))),
    _Rule(
        "think_time", _ON_DECODE, lambda a: a.role == "decode" and not a.has("requests", "people")
    ),
    _Rule("shared_prefix", _ON_DECODE, lambda a: a.role == "decode" and not a.has_turns),
    _Rule(
        "think_time",
        _GIVEN_HITS,
        lambda a: not (reuse_of(a.workload) or a.has("requests", "people")),
    ),
    _Rule(
        "shared_prefix", _GIVEN_HITS, lambda a: a.keys["prefix_hit"] is not None and not a.has_turns
    ),
    _Rule("offload", _GIVEN_HITS, lambda a: a.has("offload") and not reuse_of(a.workload)),
    _Rule(
        "scale",
        "where the trace does not set the rate",
        lambda a: (a.has("requests") or a.sought == "rate") and not a.workload.reuse,
    ),
    _Rule("image_size", "with no images", lambda a: not a.workload.images),
    _Rule(
        "text_only",
        "on a model that has no vision or audio encoder",
        lambda a: not a.model.multimodal,
    ),
    _Rule(
        "draft_tokens",
        "on a model that has no multi-token prediction layers. Give it a --draft",
        lambda a: a.has("draft_tokens") and not a.model.can_draft,
    ),
    _Rule("draft accepted", "without speculative decoding", lambda a: not a.drafts),
    _Rule(
        "chunk_tokens",
        "on disaggregated pools: it is the token budget of an aggregated pool",
        lambda a: a.keys["role"] == "split",
    ),
    _Rule("balanced", "on a model that has no experts", lambda a: not a.model.expert_layers),
    _Rule(
        "cache_split",
        "here: only SGLang splits its cache, for sliding windows or recurrent states",
        lambda a: "sglang" not in a.engines or not has_several_pools(a.model),
    ),
    _Rule(
        "layouts", "on a custom engine, which no run limits", lambda a: {*a.engines} == {"custom"}
    ),
    _Rule(
        "calibration",
        "on an engine that it was not fitted to, as it has only speed-ups",
        lambda a: not bears_on(a.keys["calibration"], a.engines),
    ),
    _Rule("within", "with a demand, for which the plan is the cheapest", lambda a: a.demand),
    _Rule("headroom", "on a batch job", lambda a: a.demand == "requests"),
    _Rule("headroom", "on a plan with no demand. Give --rate", lambda a: not a.demand),
    _Rule(
        "headroom",
        ON_USERS,
        lambda a: a.demand == "users" and a.keys["role"] != "split",
    ),
    _Rule("mix", "with one GPU type", lambda a: len({o.gpu.name for o in a.offers}) == 1),
    _Rule(
        "mix",
        "on an aggregated pool with no demand",
        lambda a: a.demand in (None, "requests") and a.keys["role"] not in (None, "split"),
    ),
    _Rule(
        "whole_instances",
        "where no GPU type is sold in known sizes",
        lambda a: not any(offer.instances for offer in a.offers),
    ),
    _Rule(
        "prices spot region",
        "where every GPU type has a price of your own",
        lambda a: all(offer.price and not offer.quote for offer in a.offers),
    ),
    _Rule("owned_price", "where none is owned", lambda a: not any(o.owned for o in a.offers)),
    _Rule(
        "price",
        "where all the stock is owned. Set its cost with --owned-price",
        lambda a: all(offer.owned and offer.owned == offer.stock for offer in a.offers),
    ),
    _Rule("reserved_price", "here: only schedule reserves GPUs", lambda a: a.sought != "day"),
)


def unused_notes(
    asked: Asked, options: Mapping[str, object], in_file: Collection[str] = ()
) -> Iterator[str]:
    """For those of the `options`, and of the keys `in_file`, that have no effect."""
    given = (name for name, value in options.items() if value is not None)
    typed = {name for name in given if asked.keys.get(name) is not False}
    left = typed | set(in_file)
    for rule in _RULES:
        if (names := [name for name in rule.options.split() if name in left]) and rule.holds(asked):
            left -= set(names)
            yield from (no_effect(name, rule.where, in_file=name not in typed) for name in names)
