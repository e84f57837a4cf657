"""The shortlist with every batch timed exactly, cut into pieces that straight lines can follow."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, IntArray
from planner.solve.candidates import Candidates, Spans, points_of


@dataclass(frozen=True)
class Pieces:
    """`points` are spans of one batch. Piece i is the run of them that begins at `starts[i]`."""

    points: Spans
    starts: IntArray

    @classmethod
    def of(cls, candidates: Candidates, spans: Spans) -> Self:
        points, starts = points_of(spans)
        return cls(candidates.timed(points), starts)

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def widths(self) -> IntArray:
        return np.diff(self.starts, append=len(self.points))

    def holding(self, point: int) -> int:
        return int(np.searchsorted(self.starts, point, side="right")) - 1

    def least(self, values: FloatArray) -> FloatArray:
        """Each piece's least value, of one for each point."""
        return np.minimum.reduceat(values, self.starts)

    def lines_below(self, values: IntArray) -> tuple[IntArray, IntArray]:
        """Each piece's value at its first batch and slope, for a line that is never too high.

        The line touches the lower end of the piece, so it is exact for a piece of one batch.
        """
        ends = self.starts + self.widths - 1
        rising = values[self.starts] <= values[ends]
        anchor = np.where(rising, self.starts, ends)
        anchors = np.repeat(anchor, self.widths)
        distance = np.abs(np.arange(len(values)) - anchors)
        rises = (values - values[anchors]) // np.maximum(distance, 1)
        rises[distance == 0] = rises.max()
        rise = np.minimum.reduceat(rises, self.starts) * (self.widths > 1)
        return values[anchor] + rise * (anchor - self.starts), np.where(rising, rise, -rise)

    def isolate(self, point: int) -> Self:
        """Make `point` a piece by itself, and halve what is left on each side of it."""
        piece = self.holding(point)
        start, stop = self.starts[piece], self.starts[piece] + self.widths[piece]
        cuts = np.array([(start + point) // 2, point, point + 1, (point + 1 + stop) // 2])
        return type(self)(self.points, np.union1d(self.starts, cuts[cuts < stop]))

    def keep(self, pieces: BoolArray) -> Self:
        widths = self.widths[pieces]
        return type(self)(self.points[np.repeat(pieces, self.widths)], np.cumsum(widths) - widths)
