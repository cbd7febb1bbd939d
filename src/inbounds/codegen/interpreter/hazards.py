"""What the race detector reports: data races, and uses of unwritten memory."""

from __future__ import annotations

import enum
from typing import NamedTuple

from inbounds.codegen.interpreter.clocks import ThreadId
from inbounds.support.location import Location


class AccessKind(enum.Enum):
    READ = "read"
    WRITE = "write"
    COPY = "unfinished copy"
    ATOMIC_READ = "atomic read"
    ATOMIC_WRITE = "atomic write"


class MemoryAccess(NamedTuple):
    """One access, as the race detector remembers it."""

    thread: ThreadId
    time: int
    kind: AccessKind
    where: Location


class Race(Exception):
    """Two accesses to a byte of `memory` that conflict, and that nothing orders."""

    def __init__(self, memory: str, access: MemoryAccess, earlier: MemoryAccess) -> None:
        self.memory, self.access, self.earlier = memory, access, earlier


class UnwrittenUse(Exception):
    """A value that `read` took from unwritten `memory` has an `effect`, such as "decides a branch"."""

    def __init__(
        self, memory: str, read: MemoryAccess, effect: str, thread: ThreadId, where: Location
    ) -> None:
        self.memory, self.read, self.effect, self.thread, self.where = memory, read, effect, thread, where
