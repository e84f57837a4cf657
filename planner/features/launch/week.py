"""A schedule as each pool's replicas through a week, and as the windows that a cron can open."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from planner.features.schedule.answer import Hour, Schedule
from planner.spec.days import DAYS, WEEKDAYS
from planner.spec.errors import InputError
from planner.spec.scenario import HOURS

HOUR_MINUTES = 60
DAY_MINUTES = HOURS * HOUR_MINUTES
_WEEK_MINUTES = DAYS * DAY_MINUTES
# A HorizontalPodAutoscaler makes no change of a tenth or less.
_TOLERANCE_DIVISOR = 10


class Window(NamedTuple):
    """At least `replicas` run between two minutes, which count from Sunday's start, as in cron."""

    start: int
    end: int
    replicas: int


@dataclass(frozen=True)
class Floor:
    """The fewest replicas of one pool. `planned` has the schedule's, for each hour from Sunday."""

    planned: tuple[int, ...]
    lead_minutes: int
    """How long before its hour a rise begins. It is at most an hour."""

    @cached_property
    def hourly(self) -> list[int]:
        """A count that is too near a higher one for the autoscaler to move is raised to it."""
        raised, above = {}, self.most
        for count in sorted(set(self.planned), reverse=True):
            if (above - count) * _TOLERANCE_DIVISOR > above:
                above = count
            raised[count] = above
        return [raised[count] for count in self.planned]

    @cached_property
    def _by_minute(self) -> list[int]:
        on_time = [count for count in self.hourly for _ in range(HOUR_MINUTES)]
        early = on_time[self.lead_minutes :] + on_time[: self.lead_minutes]
        return list(map(max, on_time, early))

    @cached_property
    def least(self) -> int:
        return min(self._by_minute)

    @property
    def most(self) -> int:
        return max(self.planned)

    def windows(self) -> Iterator[Window]:
        """They nest, a higher count within a lower, so that no change rests on two triggers."""
        # From a low point, so that no window is cut in two.
        first = self._by_minute.index(self.least)
        counts = self._by_minute[first:] + self._by_minute[:first]
        for level in sorted(set(counts) - {self.least}):
            start = first
            for is_open, group in groupby(counts, key=level.__le__):
                span = list(group)
                if is_open and min(span) == level:
                    yield Window(start % _WEEK_MINUTES, (start + len(span)) % _WEEK_MINUTES, level)
                start += len(span)


def hours_of(schedule: Schedule) -> list[Hour]:
    """The week's hours, from Sunday's start."""
    weekend = schedule.weekend_hours or schedule.hours
    return [*weekend, *schedule.hours * WEEKDAYS, *weekend]


def varies(schedule: Schedule) -> bool:
    """Whether any hour has other replicas than the peak."""
    assert schedule.peak is not None
    peak = [pool.replicas for pool in schedule.peak.pools]
    return any([pool.replicas for pool in hour.pools] != peak for hour in hours_of(schedule))


def floors(schedule: Schedule) -> list[Floor]:
    """One for each of the peak's pools."""
    assert schedule.peak is not None
    hours, lead = hours_of(schedule), math.ceil(schedule.startup_s / 60)
    found = []
    for index, pool in enumerate(schedule.peak.pools):
        shifts = [hour.pools[index] if hour.pools else None for hour in hours]
        # A pod's limit for each node cannot change with the hour.
        if any(shift and shift.spare_replicas != pool.spare_replicas for shift in shifts):
            raise InputError("its hours differ in their spare replicas. Make the schedule again.")
        found.append(Floor(tuple(shift.replicas if shift else 0 for shift in shifts), lead))
    return found
