"""Generate multi-turn conversations as a trace, with the prefix blocks of each request."""

from dataclasses import replace
from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.physics.reuse import Turns
from planner.readers.traces.prefixes import MAX_BLOCKS
from planner.readers.traces.trace import Prefixes, Trace
from planner.spec.errors import InputError
from planner.spec.workload import Conversation, Workload

_BLOCKS_OF_A_REQUEST = 64
# Warm the caches with this many think times of earlier turns; hardly anyone returns later.
_EARLIER = 5
_IDS_OF_EACH = 2**24


class Timetable(NamedTuple):
    """Each request's time, its conversation, and its turn from 0."""

    arrival: FloatArray
    conversation: IntArray
    turn: IntArray


def with_warm_up(count: int, conversation: Conversation, rate: float, life: float) -> int:
    """The requests to generate, so that `count` of them come after the caches are warm."""
    earlier = int(rate * (life + _EARLIER * conversation.think_time) * (conversation.turns > 1)) + 1
    if (earlier + count) * _BLOCKS_OF_A_REQUEST > MAX_BLOCKS / 4:
        cause = f"these conversations take {earlier + count:,} requests, too many to replay."
        raise InputError(f"{cause} Plan a part of the demand.")
    return earlier + count


def in_conversations(requests: Trace, workload: Workload, timetable: Timetable) -> Trace:
    """Turn independent requests into the last turns of the timetable, whose earlier ones only warm
    the caches. Each conversation is scaled by the length of one of the prompts."""
    conversation, count = workload.conversation, len(requests)
    assert conversation is not None
    arrival, whose, turn = timetable
    earlier = len(arrival) - count
    turns = Turns.of(conversation, workload.input, workload.output)
    output = np.resize(requests.output, earlier + count)
    size = np.maximum(requests.input[whose % count] - turns.shared, 1)
    size = size / size.mean()
    history = size * (turns.new + turn * (turns.new + turns.kept))
    # The part of each reply that the next turn's prompt repeats.
    kept = size * turns.kept

    block = max((workload.input + workload.output) // _BLOCKS_OF_A_REQUEST, 1)
    shared, read, ends = (
        np.rint(np.minimum(turns.shared + tokens, workload.longest) / block).astype(np.int64)
        for tokens in (0 * history, history + kept, history + np.maximum(kept, output))
    )
    row = np.repeat(np.arange(len(ends)), ends)
    place = np.arange(len(row)) - np.repeat(np.cumsum(ends) - ends, ends)
    # The part of a reply that the next prompt drops belongs to its request alone.
    owner = np.where(place < read[row], whose[row] + 1, -row - 1) * (place >= shared[row])
    return replace(
        requests,
        name="random conversations",
        arrival=arrival[earlier:] - arrival[earlier],
        input=np.maximum(np.rint(turns.shared + history), 1).astype(np.int64)[earlier:],
        output=output[earlier:],
        prefixes=Prefixes(
            block, owner * _IDS_OF_EACH + place, np.cumsum(ends), earlier, _IDS_OF_EACH
        ),
    )


def steady_stream(
    conversation: Conversation, rate: float, life: float, count: int, random: np.random.Generator
) -> Timetable:
    """Conversations start at random. Turns are `life` seconds and a think time apart."""
    turns, think = conversation.turns, conversation.think_time
    # By Little's law, this many conversations are between two turns when the trace starts.
    live = round(rate * (life + think) * (turns - 1) / turns)
    is_replying = random.random(live) * (life + think) < life
    due = random.exponential(think, live) + is_replying * random.random(live) * life
    starts = np.cumsum(random.exponential(turns / rate, count))
    next_turn = [*random.integers(1, max(turns, 2), live).tolist(), *[0] * count]
    times = [*due.tolist(), *starts.tolist()]
    coming = list(zip(times, range(live + count), next_turn, strict=True))
    heapify(coming)
    came = []
    for gap in (life + random.exponential(think, count)).tolist():
        time, whose, turn = heappop(coming)
        came.append((time, whose, turn))
        if turn + 1 < turns:
            heappush(coming, (time + gap, whose, turn + 1))
    return Timetable(*map(np.array, zip(*came, strict=True)))
