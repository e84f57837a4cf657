"""A day's demand by the hour, for those who know only its total."""

from statistics import fmean
from typing import Literal

Shape = Literal["office"]
DAYS, WEEKDAYS = 7, 5

# An assumption, not a measurement. Each is a share of the busiest hour's rate, from midnight.
_SHARES: dict[Shape, tuple[float, ...]] = {
    "office": (*[0.05] * 6, 0.3, 0.3, 0.7, *[1.0] * 8, 0.7, 0.3, 0.3, *[0.05] * 4),
}
_IN_WORDS: dict[Shape, str] = {
    "office": (
        "the full rate from 09:00 to 17:00, 70% of it in the hour on either side, 30% in the two "
        "hours beyond those, and 5% from 20:00 to 06:00"
    ),
}


def shaped(shape: Shape, mean_rate: float) -> tuple[float, ...]:
    """The 24 rates, whose mean is `mean_rate`."""
    shares = _SHARES[shape]
    return tuple(mean_rate * share / fmean(shares) for share in shares)


def shape_note(shape: Shape) -> str:
    return (
        f"The day's total is shaped as {shape} hours: {_IN_WORDS[shape]}. The peak is "
        f"{max(shaped(shape, 1)):.2f} times the mean. Give your own curve with --hourly."
    )
