"""Shadow memory: the accesses that each byte has had, and whether a new access races with them."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from inbounds.codegen.interpreter.clocks import ThreadClock, VectorClock
from inbounds.codegen.interpreter.hazards import AccessKind, MemoryAccess, Race

# The latest access and those before it. Bytes that are accessed together share their chains.
Chain: TypeAlias = "tuple[MemoryAccess, Chain] | None"


class History(NamedTuple):
    """A byte's accesses since a plain write last changed it."""

    writes: Chain = None  # They all wrote one value, so a reader needs to follow only one.
    reads: Chain = None
    atomic_writes: Chain = None
    atomic_reads: Chain = None
    replaced: tuple[Chain, ...] = ()  # the history before, which each of `writes` must follow


_UNTOUCHED = History()


class Shadow:
    """The histories of some memory, by address, and what its atomic cells publish."""

    def __init__(self) -> None:
        self.histories: dict[int, History] = {}
        self.published: dict[int, VectorClock] = {}

    def note(
        self, name: str, span: range, access: MemoryAccess, clock: ThreadClock, changes: bool = True
    ) -> None:
        """Raises Race, or records the access. `changes` is false for a write of what is there already."""
        histories, before, after = self.histories, None, _UNTOUCHED
        for address in span:
            if (history := histories.get(address, _UNTOUCHED)) is not before:
                before, (after, conflict) = history, _extend(history, access, clock, changes)
                if conflict:
                    raise Race(name, access, conflict)
            histories[address] = after
        if access.kind is AccessKind.WRITE and self.published:
            for address in span:
                self.published.pop(address, None)

    def finish(self, span: range, write: MemoryAccess) -> None:
        """Replaces an unfinished copy. Any access since would have raced with it."""
        self.histories.update(dict.fromkeys(span, History((write, None))))


def _extend(
    history: History, access: MemoryAccess, clock: ThreadClock, changes: bool
) -> tuple[History, MemoryAccess | None]:
    """The history with one more access, and an earlier one that it races with."""
    writes, reads, atomic_writes, atomic_reads, replaced = history
    if access.kind is AccessKind.WRITE or access.kind is AccessKind.COPY:
        if changes or atomic_writes or not writes:
            return History((access, None), replaced=history[:4]), _unordered(clock, *history[:4])
        latest = writes[0]
        conflict = None if clock.follows(latest.thread, latest.time) else _unordered(clock, *replaced)
        return History(_add(access, writes, keep=True), reads, None, atomic_reads, replaced), conflict
    if access.kind is AccessKind.ATOMIC_WRITE:
        conflict = _unordered(clock, writes, reads)
        return History(writes, reads, _add(access, atomic_writes), atomic_reads, replaced), conflict
    conflict = writes[0] if writes and not _follows_any(clock, writes) else None
    if access.kind is AccessKind.ATOMIC_READ:
        return History(writes, reads, atomic_writes, _add(access, atomic_reads), replaced), conflict
    conflict = _unordered(clock, atomic_writes) or conflict
    return History(writes, _add(access, reads), atomic_writes, atomic_reads, replaced), conflict


def _add(access: MemoryAccess, chain: Chain, keep: bool = False) -> Chain:
    """Adds an access to a chain.

    It replaces the same thread's latest one, unless `keep` keeps an earlier one.
    """
    if chain and chain[0].thread is access.thread and not (keep and chain[0].time < access.time):
        return access, chain[1]
    return access, chain


def _unordered(clock: ThreadClock, *chains: Chain) -> MemoryAccess | None:
    for chain in chains:
        while chain:
            access, chain = chain
            if not clock.follows(access.thread, access.time):
                return access
    return None


def _follows_any(clock: ThreadClock, chain: Chain) -> bool:
    while chain:
        access, chain = chain
        if clock.follows(access.thread, access.time):
            return True
    return False
