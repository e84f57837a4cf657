"""One rank's cached prefixes: blocks in use, idle ones in LRU order, and the host's copies."""

from collections import OrderedDict
from collections.abc import Sequence


class PrefixCache:
    """An LRU prefix cache with optional offloading. Sizes are in blocks."""

    def __init__(self, host_room: float) -> None:
        self._users: dict[int, int] = {}
        self._idle: OrderedDict[int, None] = OrderedDict()
        self._host: OrderedDict[int, None] = OrderedDict()
        self._host_room = host_room

    def match(self, blocks: Sequence[int]) -> tuple[int, int]:
        """Count the leading blocks that are cached, and those of them that are only on the host."""
        copied = 0
        for found, block in enumerate(blocks):
            if block not in self._idle and block not in self._users:
                if block not in self._host:
                    return found, copied
                copied += 1
        return len(blocks), copied

    def hold(self, blocks: Sequence[int]) -> None:
        for block in blocks:
            self._idle.pop(block, None)
            self._users[block] = self._users.get(block, 0) + 1
        self._write_through(blocks)

    def release(self, blocks: Sequence[int]) -> None:
        """Make blocks idle, last first: a sequence's start is useful without its end."""
        for block in reversed(blocks):
            if others := self._users.pop(block) - 1:
                self._users[block] = others
            else:
                self._idle[block] = None
        self._write_through(blocks)

    def shrink(self, room: float) -> None:
        """Evict idle blocks until they fit in `room`, which the running requests leave."""
        while len(self._idle) > max(room, 0):
            self._idle.popitem(last=False)

    def _write_through(self, blocks: Sequence[int]) -> None:
        if not self._host_room:
            return
        for block in reversed(blocks):
            self._host[block] = None
            self._host.move_to_end(block)
        while len(self._host) > self._host_room:
            self._host.popitem(last=False)
