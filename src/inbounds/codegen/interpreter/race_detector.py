"""The race detector: interpreted threads that report data races and uses of unwritten memory."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from inbounds.codegen.interpreter import memory
from inbounds.codegen.interpreter.arithmetic import Rule
from inbounds.codegen.interpreter.clocks import NEVER, ThreadClock, ThreadId, Timeline
from inbounds.codegen.interpreter.hazards import AccessKind, MemoryAccess, UnwrittenUse
from inbounds.codegen.interpreter.memory import Origin, TaggedPointer
from inbounds.codegen.interpreter.shadow import Shadow
from inbounds.codegen.interpreter.thread import InterpretedThread, Walk
from inbounds.codegen.interpreter.unwritten import (
    InitialisationMap,
    Uninitialised,
    UninitialisedRead,
    apply,
    case,
    first_uninitialised,
)
from inbounds.ir.nodes import AnyCheck, Check, For, If, Node, Op, RangeCheck, Scope
from inbounds.ir.ops import ATOMICS, BLOCK_COLLECTIVES, Opcode
from inbounds.ir.types import Scalar

_KINDS = {
    Opcode.LOAD: AccessKind.READ,
    Opcode.STORE: AccessKind.WRITE,
    Opcode.ATOMIC: AccessKind.ATOMIC_WRITE,
    Opcode.COMPARE_EXCHANGE: AccessKind.ATOMIC_WRITE,
    Opcode.ATOMIC_LOAD: AccessKind.ATOMIC_READ,
    Opcode.ATOMIC_STORE: AccessKind.ATOMIC_WRITE,
}


class RaceDetector:
    """The detector's state for one launch. Arguments may overlap, so they share one shadow."""

    def __init__(self) -> None:
        self.timeline, self.arguments = Timeline(), Shadow()
        self.block = 0
        self.shadows: dict[Origin, Shadow | None] = {}
        self.scratch: dict[Origin, InitialisationMap] = {}
        # An uninitialised value that is only stored is reported when its block ends. If a missing barrier
        # caused it, the write shows up before then, and the race is the better report.
        self.deferred_use: UnwrittenUse | None = None

    def end_block(self) -> None:
        if self.deferred_use:
            raise self.deferred_use
        self.block += 1
        self.shadows.clear()
        self.scratch.clear()


class InstrumentedThread(InterpretedThread):
    """A thread that records each access, and follows uninitialised values to where they have an effect."""

    def __init__(self, detector: RaceDetector, number: int, *others: Any) -> None:
        super().__init__(number, *others)
        self.detector, self.thread = detector, ThreadId.of(detector.block, number)
        self.clock = ThreadClock(detector.timeline, self.thread)
        self.copies: list[list[tuple[Op, Origin, range]]] = [[]]  # groups under way; the last is still open

    def run(self, body: Scope) -> Walk:
        walk, result = super().run(body), None
        while True:
            try:
                arrival = walk.send(result)
            except StopIteration:
                return None
            code = arrival.op.code
            if code in (Opcode.BLOCK_BROADCAST, Opcode.WARP_BROADCAST):
                self._require(arrival.op, "chooses the source of a broadcast", arrival.operands[1])
            if code in BLOCK_COLLECTIVES or code is Opcode.WARP_SYNC:
                group = self.thread.warp if code is Opcode.WARP_SYNC else self.thread.block
                self.clock.arrive(group)
                result = yield arrival
                self.clock.leave(group)
            else:
                result = yield arrival

    def note_read(self, op: Op, pointer: TaggedPointer, size: int) -> None:
        span, access = _span(pointer, size), self._access(op, AccessKind.READ)
        self._note(pointer, span, access)
        if (scratch := self.detector.scratch.get(pointer.origin)) and scratch.has_uninitialised(span):
            self._defer(op, "is an operand", scratch.source(span) or (pointer.origin.name, access))

    def note_copy(self, op: Op, pointer: TaggedPointer, size: int) -> None:
        span = _span(pointer, size)
        self._note(pointer, span, MemoryAccess(self.thread, NEVER, AccessKind.COPY, op.where))
        self.detector.scratch[pointer.origin].mark_initialised(span)
        self.copies[-1].append((op, pointer.origin, span))

    def _await_copies(self, most_left: int) -> None:
        while len(self.copies) - 1 > most_left:
            for op, origin, span in self.copies.pop(0):
                if shadow := self.detector.shadows[origin]:
                    shadow.finish(span, self._access(op, AccessKind.WRITE))

    def _access(self, op: Op, kind: AccessKind) -> MemoryAccess:
        return MemoryAccess(self.thread, self.detector.timeline.now, kind, op.where)

    def _note(self, pointer: TaggedPointer, span: range, access: MemoryAccess, changes: bool = True) -> None:
        """Records an access in its shadow. Tables and local arrays cannot race, and have none."""
        origin = pointer.origin
        shadow = self.detector.shadows.get(origin, self.detector.arguments) if origin.writable else None
        if shadow:
            shadow.note(origin.name, span, access, self.clock, changes)

    def _apply(self, rule: Rule, operands: list[Any]) -> Any:
        return apply(rule, operands)

    def _perform(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        if op.code in _KINDS:
            return self._access_memory(op, operands)
        if op.code is Opcode.BREAKPOINT:  # To look at an unwritten value is not to use it.
            operands = [case(operand, 0) for operand in operands]
        elif op.code is Opcode.FENCE:
            self.clock.fence()
        elif op.code is Opcode.COMMIT_COPIES:
            self.copies.append([])
        elif op.code is Opcode.AWAIT_COPIES and op.attribute is not None:
            self._await_copies(op.attribute)
        self._require(op, "is an operand", *operands)
        results = super()._perform(op, operands)
        if (
            op.code in (Opcode.SHARED, Opcode.LOCAL)
            and (origin := results[0].origin) not in self.detector.scratch
        ):
            self.detector.scratch[origin] = InitialisationMap(results[0].address, op.attribute)
            self.detector.shadows[origin] = Shadow() if op.code is Opcode.SHARED else None
        return results

    def _access_memory(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        """Makes a load, a store or an atomic, and notes it."""
        pointer, kind = operands[0], _KINDS[op.code]
        self._require(op, "decides an address", pointer)
        span = _span(pointer, _size(op))
        if not pointer.origin.covers(span.start, len(span)):
            return super()._perform(op, operands)  # The plain interpreter refuses this access.
        before = None if kind is AccessKind.READ else ctypes.string_at(span.start, len(span))
        results = self._transfer(op, operands, span, kind)
        changes = before is not None and before != ctypes.string_at(span.start, len(span))
        if op.code is Opcode.COMPARE_EXCHANGE and not changes:
            kind = AccessKind.ATOMIC_READ
        self._note(pointer, span, self._access(op, kind), changes)
        if op.code in ATOMICS:
            self._order(op, pointer)
        return results

    def _order(self, op: Op, pointer: TaggedPointer) -> None:
        shadow = self.detector.shadows.get(pointer.origin) or self.detector.arguments
        published = shadow.published.get(pointer.address, {})
        if op.code is Opcode.ATOMIC_LOAD:
            self.clock.acquire(published)
        elif op.code is Opcode.ATOMIC_STORE:
            shadow.published[pointer.address] = self.clock.release()
        elif published := self.clock.update(published):
            shadow.published[pointer.address] = published

    def _transfer(self, op: Op, operands: list[Any], span: range, kind: AccessKind) -> Sequence[Any]:
        """Performs an access, and propagates which values and bytes are uninitialised."""
        access, origin, uninitialised = (
            memory.ACCESSES[op.code],
            operands[0].origin,
            first_uninitialised(operands),
        )
        scratch = self.detector.scratch.get(origin)
        if scratch is None:
            if uninitialised is not None:
                self._defer(op, f"is stored in {origin.name}", uninitialised.source)
                operands = [case(operand, 0) for operand in operands]
            return access(op, *operands)
        if uninitialised is None and not op.results:
            scratch.mark_initialised(span)
        if uninitialised is None and not scratch.has_uninitialised(span):
            return access(op, *operands)
        source = scratch.source(span) if uninitialised is None else uninitialised.source
        source = source or (origin.name, self._access(op, kind))
        results, contents = scratch.perform(functools.partial(access, op), operands, span, source)
        if kind in (AccessKind.WRITE, AccessKind.ATOMIC_WRITE):
            scratch.store(span, contents, source)
        return results

    def _defer(self, op: Op, effect: str, source: UninitialisedRead) -> None:
        self.detector.deferred_use = self.detector.deferred_use or UnwrittenUse(
            *source, effect, self.thread, op.where
        )

    def _require(self, node: Node, effect: str, *values: Any) -> None:
        for value in values:
            if type(value) is Uninitialised:
                raise UnwrittenUse(*value.source, effect, self.thread, node.where)

    def _check(self, check: Check, holds: int, *reported: int) -> None:
        self._require(check, "decides whether a check fails", holds)
        super()._check(check, holds, *reported)

    def _range_check(self, check: RangeCheck, index: Any, limit: Any, *reported: int) -> None:
        if type(index) is Uninitialised or type(limit) is Uninitialised:
            self._require(check, "decides an index", index, limit)
        super()._range_check(check, index, limit, *reported)

    def _fail(self, check: AnyCheck, reported: tuple[int, ...]) -> None:
        super()._fail(check, tuple(case(value, 0) for value in reported))

    def _if(self, branch: If, condition: int) -> Walk:
        self._require(branch, "decides a branch", condition)
        return super()._if(branch, condition)

    def _for(self, loop: For, start: int, stop: int, step: int, *initial: Any) -> Walk:
        self._require(loop, "decides a loop's range", start, stop, step)
        return super()._for(loop, start, stop, step, *initial)


def _span(pointer: TaggedPointer, size: int) -> range:
    return range(pointer.address, pointer.address + size)


def _size(op: Op) -> int:
    values = op.results or op.args[1:]
    type = values[0].type
    return len(values) * type.itemsize if isinstance(type, Scalar) else 8
