"""Values over time, as columns of text on a linear axis from zero."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal

import numpy as np
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from planner.physics.arrays import FloatArray
from planner.report.words import figure

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_ASCII_EIGHTHS = " ....::##"
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


@dataclass(frozen=True)
class Sparkline:
    """`values` are of equal steps of time that fill `seconds`. Where a column holds several,
    it shows their greatest or their mean. `top` fixes the axis, as for a share."""

    title: str
    values: Sequence[float] | FloatArray
    seconds: float
    label: Callable[[float], str] = figure
    merge: Literal["max", "mean"] = "max"
    top: float | None = None
    rows: int = 6

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        # One margin for all, so that plots of one period line up.
        margin = 8
        columns = self._columns(max(options.max_width - margin - 4, 10))
        top = max(self.top or 0, float(columns.max())) or 1.0
        eighths = np.rint(columns / top * self.rows * 8).astype(int)
        eighths[(columns > 0) & (eighths == 0)] = 1
        blocks = _ASCII_EIGHTHS if options.ascii_only else _EIGHTHS
        yield Text(f"  {self.title}", "dim")
        for row in reversed(range(self.rows)):
            label = self.label(top) if row == self.rows - 1 else ""
            cells = "".join(blocks[level] for level in np.clip(eighths - row * 8, 0, 8))
            edge = f"{label:>{margin}} {'┤' if label else '│'}"
            yield Text.assemble((edge, "dim"), (cells, "cyan"), no_wrap=True)
        ticks = _ticks(self.seconds, len(columns))
        rule = "".join("┬" if column in ticks else "─" for column in range(len(columns)))
        yield Text(f"{0:{margin}} └{rule}", "dim", no_wrap=True)
        times = ""
        for column, label in ticks.items():
            start = min(margin + 2 + column - len(label) // 2, options.max_width - len(label))
            times = times.ljust(start) + label
        yield Text(times, "dim", no_wrap=True)

    def _columns(self, width: int) -> FloatArray:
        values = np.nan_to_num(np.asarray(self.values, float), posinf=0, neginf=0)
        if not values.size:
            return np.zeros(width)
        # Where columns outnumber values, starts repeat, and `reduceat` repeats the value.
        starts = np.arange(width) * len(values) // width
        if self.merge == "max":
            return np.maximum.reduceat(values, starts)
        sizes = np.maximum(np.diff(starts, append=len(values)), 1)
        return np.asarray(np.add.reduceat(values, starts) / sizes)


def _ticks(seconds: float, width: int) -> dict[int, str]:
    """Round times by column, with room for their labels."""
    if seconds <= 0:
        return {0: "0"}
    name, unit = next(((n, u) for n, u in _UNITS if seconds >= 3 * u), ("ms", 1e-3))
    span = seconds / unit
    steps = (digit * 10.0**power for power in count(-3) for digit in (1, 2, 5))
    step = next(step for step in steps if step / span * width >= 9)
    times = (i * step for i in range(int(span / step) + 1))
    return {min(int(t / span * width), width - 1): f"{t:g} {name}" if t else "0" for t in times}
