"""How much of their prompts requests find again in an LRU cache, by its size.

Such a cache keeps whatever was used within some characteristic time (Che's approximation). Each
such time gives a size and a hit rate, and so a point of the curve.
"""

from dataclasses import dataclass

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray
from planner.physics.layouts import Layouts, has_no_table, of_first_row
from planner.spec.workload import Conversation, Reuse, Workload

REPLY_SPEED = 10.0
"""Tokens a second. A prefill pool must keep a conversation while its reply is written, which may be
this slowly. Were it the speed SLO, a looser SLO could cost more."""

_LEAST_NEW = 0.1
# Real turns differ in length, so a threshold needs room between their matches.
_LEAST_MATCH_RATIO = 2
# Unrelated conversations still open with the same few words.
_COMMON_TOKENS = 20
_THINK_TIMES = np.concatenate([[0], np.geomspace(0.01, 30, 96)])


@dataclass(frozen=True)
class Turns:
    """Tokens. Each prompt is the last one, what is `kept` of its reply, and `new` ones."""

    count: int
    shared: int
    new: float
    kept: float

    @classmethod
    def of(cls, conversation: Conversation, input: int, output: int) -> "Turns":
        """Those whose mean prompt is `input`. If whole replies would overfill it, a part of each
        is kept, as when reasoning is dropped."""
        n, unshared = conversation.turns, input - conversation.shared_prefix
        kept = min(output, (1 - _LEAST_NEW) * unshared * 2 / (n - 1)) if n > 1 else output
        return cls(n, conversation.shared_prefix, (2 * unshared - (n - 1) * kept) / (n + 1), kept)

    def prompt_sd(self, between: float) -> float:
        """Of all turns' prompts, where conversations' mean prompts differ by the sd `between`."""
        mean = self.new + (self.count - 1) / 2 * (self.new + self.kept)
        within = (self.new + self.kept) ** 2 * (self.count**2 - 1) / 12
        return float(np.sqrt(between**2 + within * (1 + (between / mean) ** 2)))

    @property
    def last_prompt(self) -> float:
        return self.shared + self.count * self.new + (self.count - 1) * self.kept


def reuse_of(workload: Workload) -> Reuse | None:
    """None where the hit rate is given, or the pool takes no prompts."""
    if workload.role == "decode":
        return None
    if workload.conversation is None:
        return workload.reuse
    input, think = workload.input, workload.conversation.think_time
    turns = Turns.of(workload.conversation, input, workload.output)
    sees_replies = workload.role != "prefill"
    away = 0 if sees_replies else workload.output / REPLY_SPEED
    # Of what the mean request leaves behind, the next turn reads a part and nothing reads the rest.
    left = input - turns.shared + workload.output * sees_replies
    last = (turns.last_prompt - turns.shared + turns.kept * sees_replies) / turns.count
    read = input - turns.shared + turns.kept * sees_replies - last
    kept_for, returned = away + think * _THINK_TIMES, -np.expm1(-_THINK_TIMES)
    held = read * (away + think * returned) + (left - read) * kept_for
    return curve(held / input, (turns.shared + read * returned) / input)


def curve(seconds: FloatArray, hits: FloatArray) -> Reuse:
    return Reuse(seconds=tuple(seconds.tolist()), hits=tuple(hits.clip(0, 1).tolist()))


def follows_prefixes(layouts: Layouts, workload: Workload) -> BoolArray:
    """Whether the engine's router sends a request to the rank that has its prefix."""
    is_distinct = match_threshold(workload) is not None
    follows = of_first_row(
        layouts, "prefix_routing", workload.role, lambda row: is_distinct or not row.by_threshold, 0
    )
    return np.asarray(has_no_table(layouts) | (follows > 0))


def match_threshold(workload: Workload) -> float | None:
    """The share of a prompt that a router has seen, above a first turn's and below a second's.

    None if there is no such share: after a long system prompt, or with short questions and long
    replies, a second turn matches no better than a first.
    """
    if workload.conversation:
        turns = Turns.of(workload.conversation, workload.input, workload.output)
        shared = max(turns.shared, _COMMON_TOKENS)
        opening = shared + turns.new
        first, second = shared / opening, opening / (opening + turns.kept + turns.new)
    elif workload.reuse:
        first, second = workload.reuse.hits[0], workload.reuse.hits[-1]
    else:
        return None
    return (first + second) / 2 if second > _LEAST_MATCH_RATIO * first else None
