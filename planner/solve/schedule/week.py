"""The hours that a schedule pays for, and how they follow one another."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from planner.physics.arrays import FloatArray
from planner.spec.days import DAYS, WEEKDAYS
from planner.spec.scenario import HOURS
from planner.spec.units import HOUR


class Step(NamedTuple):
    """From one period to the next, so many times on a mean day."""

    before: int
    after: int
    times: float


@dataclass(frozen=True)
class Week:
    """A period is an hour of a weekday, or after those an hour of the weekend. A `weekday` of one
    rate is one period that lasts all day."""

    weekday: tuple[float, ...]
    weekend: tuple[float, ...] = ()
    startup_s: float = 0.0

    @property
    def rates(self) -> tuple[float, ...]:
        return self.weekday + self.weekend

    @property
    def peak(self) -> float:
        return max(self.rates)

    @property
    def mean_rate(self) -> float:
        return float(np.dot(self.rates, self.hours)) / HOURS

    @property
    def startup_hours(self) -> float:
        return self.startup_s / HOUR

    @cached_property
    def levels(self) -> list[float]:
        """The distinct rates above 0, rising."""
        return sorted(set(self.rates) - {0.0})

    @cached_property
    def hours(self) -> list[float]:
        """How long each period lasts on a mean day."""
        each, share = HOURS / len(self.weekday), (1 - WEEKDAYS / DAYS) * bool(self.weekend)
        return [each * (1 - share)] * len(self.weekday) + [each * share] * len(self.weekend)

    @cached_property
    def steps(self) -> list[Step]:
        last = len(self.weekday) - 1
        within = [p for p in range(len(self.rates) - 1) if p != last]
        steps = [Step(period, period + 1, self.hours[period]) for period in within]
        if not self.weekend:
            return [*steps, Step(last, 0, 1.0)] if last else []
        # Of the week's seven midnights, four lie between weekdays.
        end, saturday = len(self.rates) - 1, last + 1
        midnights = [(last, 0, 4), (last, saturday, 1), (end, saturday, 1), (end, 0, 1)]
        return [*steps, *(Step(before, after, n / DAYS) for before, after, n in midnights)]

    @cached_property
    def rented_hours(self) -> FloatArray:
        """For each level, the hours a day that a machine which only it and higher ones need is
        rented for, with its start-ups."""
        levels, rates = np.array(self.levels)[:, None], np.array(self.rates)
        is_needed = rates >= levels
        hours: FloatArray = is_needed @ np.array(self.hours)
        for before, after, times in self.steps:
            hours += (is_needed[:, after] & ~is_needed[:, before]) * times * self.startup_hours
        return hours

    def at_peak(self) -> "Week":
        return Week((self.peak,))
