"""The happens-before order of a launch's accesses, by vector clocks.

Threads run one at a time, so a single counter dates every access. A `VectorClock` maps a block, a warp or a
thread to a time, and is ordered after all of that group's accesses before that time. A barrier thus adds one
entry for its group, not one for each thread.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from inbounds.ir.ops import WARP_SIZE

Group = tuple[int, ...]  # a block; a block and a warp; or a block, a warp and a lane
VectorClock = Mapping[Group, int]  # never changed once made, so that threads can share one

NEVER = 1 << 62  # the time of an access that is still under way, which nothing follows


class ThreadId(NamedTuple):
    """Identifies a thread by the three groups that it is in."""

    block: Group
    warp: Group
    lane: Group

    @staticmethod
    def of(block: int, thread: int) -> ThreadId:
        warp, lane = divmod(thread, WARP_SIZE)
        return ThreadId((block,), (block, warp), (block, warp, lane))

    @property
    def position(self) -> tuple[int, int]:
        block, warp, lane = self.lane
        return block, warp * WARP_SIZE + lane


def join(clocks: Iterable[VectorClock]) -> VectorClock:
    """The least clock that is no earlier than any of these."""
    distinct = sorted({id(each): each for each in clocks if each}.values(), key=len)
    if len(distinct) < 2:
        return distinct[0] if distinct else {}
    joined = dict(distinct.pop())
    for clock in distinct:
        joined.update({group: time for group, time in clock.items() if time > joined.get(group, 0)})
    return joined


class Timeline:
    """A launch's counter, and the collectives at which threads are waiting."""

    def __init__(self) -> None:
        self.now = 0
        self.waiting: dict[Group, list[ThreadClock]] = {}

    def tick(self) -> int:
        """A time later than every access so far, and no later than any to come."""
        self.now += 1
        return self.now


class ThreadClock:
    """One thread's place in the order.

    A relaxed atomic orders nothing by itself. After a fence, it publishes the clock `fenced`. Before a fence,
    it collects what others published in `seen`, and the fence acquires that. A barrier may stand between the
    fence and the atomic, which then belong to different threads.
    """

    def __init__(self, timeline: Timeline, thread: ThreadId) -> None:
        self.timeline, self.thread = timeline, thread
        self.known: VectorClock = {}
        self.fenced: VectorClock = {}
        self.seen: VectorClock = {}
        self.is_waiting = False

    def follows(self, thread: ThreadId, time: int) -> bool:
        """Whether what `thread` did at `time` happens before this thread's next access."""
        if thread is self.thread:
            return time < NEVER
        reached = self.known.get
        return (
            time < reached(thread.block, 0)
            or time < reached(thread.warp, 0)
            or time < reached(thread.lane, 0)
        )

    def release(self) -> VectorClock:
        return {**self.known, self.thread.lane: self.timeline.tick()}

    def acquire(self, published: VectorClock) -> None:
        self.known = join((self.known, published))

    def update(self, published: VectorClock) -> VectorClock:
        """A relaxed read and write of a cell. Gives what the cell publishes afterwards."""
        self.seen = join((self.seen, published))
        return join((published, self.fenced))

    def fence(self) -> None:
        self.acquire(self.seen)
        self.fenced, self.seen = self.release(), {}

    def arrive(self, group: Group) -> None:
        self.timeline.waiting.setdefault(group, []).append(self)
        self.is_waiting = True

    def leave(self, group: Group) -> None:
        """Orders the group's threads after each other. The first to leave does it for all."""
        if not self.is_waiting:
            return
        clocks = self.timeline.waiting.pop(group)
        # The group's new entry covers those of its own warps and lanes.
        known = {
            other: time
            for other, time in join(clock.known for clock in clocks).items()
            if other[: len(group)] != group
        }
        known[group] = self.timeline.tick()
        fenced, seen = join(clock.fenced for clock in clocks), join(clock.seen for clock in clocks)
        for clock in clocks:
            clock.known, clock.fenced, clock.seen, clock.is_waiting = known, fenced, seen, False
