"""The work that one step holds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from planner.physics.arrays import Number


@dataclass(frozen=True)
class Load:
    """One step of the busiest DP rank: sequences that decode, and a chunk of prompts."""

    sequences: Number = 0
    context: Number = 0
    positions: Number = 1
    """Tokens of each decoding sequence: one, plus the drafts that the step verifies."""
    prompt_tokens: Number = 0
    prompt_length: Number = 1
    prompt_start: Number = 0
    """The tokens of a prompt that are already in the cache. The step computes some of the rest."""
    prompt_reach: Number = 1
    """Long prompts hold more of the tokens, so a token's prompt is this many times the mean."""
    prompt_share: Number = 1
    """The mean rank's prompt tokens over the busiest rank's."""
    tower_flops: tuple[Number, Number] | None = None
    """Of products and of attention, for each token of a prompt that has images."""
    balanced: bool = False
    """Whether routing is perfectly even."""
    eager: Number = False
    """Whether the step runs outside a CUDA graph even with no prompt."""

    @cached_property
    def decode_tokens(self) -> Number:
        return self.sequences * self.positions

    @cached_property
    def tokens(self) -> Number:
        return self.decode_tokens + self.prompt_tokens

    @cached_property
    def mean_tokens(self) -> Number:
        """Tokens of the mean rank, which is what the experts see of each."""
        return self.decode_tokens + self.prompt_tokens * self.prompt_share

    @cached_property
    def has_prompt(self) -> bool:
        return bool(np.any(self.prompt_tokens))

    def split(self, microbatches: Number) -> Self:
        """One of equal microbatches. A sequence that decodes cannot be cut."""
        sequences = np.maximum(self.sequences / microbatches, np.minimum(self.sequences, 1))
        return replace(self, sequences=sequences, prompt_tokens=self.prompt_tokens / microbatches)
