"""What a page needs to put a chart's plans at prices that its reader types.

Every cost of a plan is its bill for an hour times a figure that no price changes. So the page
only adds up the bill, multiplies, and compares.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from planner.report import words

Style = Literal["dollars", "hourly"]
WORDS_FOR = {"dollars": words.dollars, "hourly": words.hourly}


@dataclass(frozen=True)
class Amount:
    """Dollars: one figure, or the two ends of a range."""

    values: Sequence[float]
    style: Style = "dollars"

    def __str__(self) -> str:
        return words.between(self.values, WORDS_FOR[self.style])


@dataclass(frozen=True)
class Price:
    """An input field on the page, in dollars per GPU-hour."""

    name: str
    planned: str


@dataclass(frozen=True)
class Charge:
    """A line of a bill. `price` is its place in `Pricing.prices`."""

    price: int
    gpus: int
    """Those paid for, with the idle ones of an instance."""
    planned_per_hour: float


@dataclass(frozen=True)
class Candidate:
    """A plan. Its amounts are those of a bill of one dollar an hour."""

    name: str
    charges: Sequence[Charge]
    cost_per_dollar: float
    """Multiplied by the hourly bill, it gives the objective that plans are ranked by."""
    pace: float
    """Speed, or 1 / TTFT: higher is faster on either axis."""
    meets_target: bool
    bill: Sequence[tuple[Amount, str]]
    """Figures with their units, the chief one first."""
    series: str
    x: float
    heights: Mapping[str, tuple[Amount, Amount]]
    """The value and the range in each view that is in dollars, by its button."""
    label: Sequence[str]
    rows: Sequence[Sequence[str | Amount]]
    """In the table that `follows_prices`."""


@dataclass(frozen=True)
class Pricing:
    prices: Sequence[Price]
    candidates: Sequence[Candidate]
    """The page's own answer comes first, and so wins a tie."""
    verdict: str
    """What the winner is, as in "Cheapest at 50 tok/s"."""
    compared: int = 0
    """The index in `Candidate.bill` of the figure by which two plans are compared."""
    budget: float | None = None
    """In dollars an hour."""
