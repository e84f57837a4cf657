"""Requests from a closed population: each person's next one waits for the last reply."""

from dataclasses import dataclass, field, fields
from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np

from planner.features.replay.conversations import Timetable
from planner.physics.arrays import FloatArray, IntArray
from planner.physics.people import People
from planner.readers.traces.trace import Trace
from planner.spec import wording
from planner.spec.errors import InputError

MAX_PEOPLE = 3_000_000


@dataclass(frozen=True)
class ClosedTrace(Trace):
    """`arrival` holds only for each person's first request. The others are a forecast."""

    following: IntArray = field(kw_only=True)
    """The same person's next request, or -1."""
    think: FloatArray = field(kw_only=True)
    """The seconds from each reply to that request."""


class Requests(NamedTuple):
    """In the order in which they would come, were every reply to take the same time."""

    timetable: Timetable
    following: IntArray
    think: FloatArray


def requests_of(
    people: People, turns: int, life: float, count: int, random: np.random.Generator
) -> Requests:
    """A reply takes `life` seconds. Each person starts a new conversation after so many `turns`."""
    number, think_time = people
    if number > MAX_PEOPLE:
        raise InputError(f"a replay can hold {MAX_PEOPLE:,} people. Plan a part of the demand.")
    # At the start some are still waiting for a reply, so that the rate is steady from there.
    is_waiting = random.random(number) * (life + think_time) < life
    due = random.exponential(think_time, number) + is_waiting * random.random(number) * life
    first_turns = random.integers(0, turns, number).tolist()
    coming = list(zip(due.tolist(), range(number), first_turns, [-1] * number, strict=True))
    heapify(coming)
    think, following, came = random.exponential(think_time, count), np.full(count, -1), []
    for request, pause in enumerate(think.tolist()):
        time, conversation, turn, previous = heappop(coming)
        came.append((time, conversation, turn))
        if previous >= 0:
            following[previous] = request
        if turn + 1 == turns:
            conversation, turn = number + request, -1
        heappush(coming, (time + life + pause, conversation, turn + 1, request))
    return Requests(Timetable(*map(np.array, zip(*came, strict=True))), following, think)


def closed(trace: Trace, people: People, requests: Requests) -> ClosedTrace:
    """The trace's lengths and prefixes, as the last of these requests."""
    earlier = len(requests.think) - len(trace)
    arrival = requests.timetable.arrival[earlier:]
    kept = {each.name: getattr(trace, each.name) for each in fields(Trace)}
    kept |= {"name": wording.people(people.number), "arrival": arrival - arrival[0]}
    return ClosedTrace(
        **kept,
        following=np.maximum(requests.following[earlier:] - earlier, -1),
        think=requests.think[earlier:],
    )
