"""The unit of times that are plain numbers."""

from planner.physics.arrays import FloatArray
from planner.readers.traces.columns import squashed, unit_in
from planner.spec.errors import InputError

EPOCH_SECONDS = (9e8, 4.2e9)
"""From 1998 to 2103."""
_SPREADSHEET_DAYS = (40_000, 55_000)


def seconds_in_unit(times: FloatArray, title: str, place: str, *, usual: float | None) -> float:
    """By the column's name, else by the size of an epoch value, else the format's `usual` one."""
    if unit := unit_in(title):
        return unit
    first, last = float(times.min()), float(times.max())
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        if EPOCH_SECONDS[0] <= first * unit and last * unit <= EPOCH_SECONDS[1]:
            return unit
    name, others = squashed(title), ("ms", "milliseconds")
    is_fractional = bool((times % 1).any())
    if is_fractional and _SPREADSHEET_DAYS[0] < first <= last < min(
        first + 62, _SPREADSHEET_DAYS[1]
    ):
        others = "days", "a spreadsheet's days"
    elif last < 1e8 and (usual or is_fractional):
        return usual or 1.0
    raise InputError(
        f'"{title}" runs from {first:.15g} to {last:.15g}, which may be seconds or {others[1]}. '
        f'Call it "{name}_s" or "{name}_{others[0]}".',
        place=place,
    )
