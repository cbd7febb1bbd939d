"""Rewrites each check as a branch that records the fault and stops the thread."""

from __future__ import annotations

import functools

from inbounds.codegen.vulkan import header, interface
from inbounds.codegen.vulkan.rewriter import RELAXED, Rewriter, Stop, Variable
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import Opcode
from inbounds.ir.types import UNSIGNED, Pointer, i64, u32, u64

_POLL_EVERY = 256  # iterations of a loop that may be waiting for a thread that has faulted


class RecordedFaults(Rewriter):
    """The part of the entry pass that leaves no check."""

    exit: ir.Scope
    """The kernel's body."""
    index: ir.Value | None = None
    """Under `forall`, the flat index for which code is being made."""

    def __init__(self, original: ir.Program) -> None:
        super().__init__(original)
        self.sites: dict[ir.Node, int] = {check: number for number, check in enumerate(original.checks())}
        self.waiting_loops = {
            loop
            for loop in ir.walk(original.body.body)
            if self.sites and isinstance(loop, ir.Loop)
            if any(isinstance(node, ir.Op) and node.code in ops.ATOMICS for node in ir.walk(loop.body))
        }
        self.recorder = functools.cache(self.build_recorder)

    def copy_check(self, check: ir.AnyCheck) -> None:
        with self.when(self.fails(check)):
            thread = self.index or self.position(Opcode.THREAD_ID)
            words = [ir.Const(i64, self.sites[check]), thread, *self.all(check.reported)]
            self.call(self.recorder(len(words)), *(self.cast(word, i64) for word in words))
            self.stop()

    def fails(self, check: ir.AnyCheck) -> ir.Value:
        if isinstance(check, ir.Check):
            return self.negate(self.get(check.args[0]))
        index, limit = self.all(check.args[:2])
        if not check.upper:
            return self.op(Opcode.LT, index, 0)
        # The limit is never negative, so one unsigned comparison tests both sides.
        index, limit = (self.cast(value, UNSIGNED[index.type.itemsize]) for value in (index, limit))
        return self.op(Opcode.LT if check.inclusive else Opcode.LE, limit, index)

    def stop(self) -> None:
        self.region.append(Stop([], [], self.where, self.exit))

    def construct(self, node: ir.Construct) -> None:
        """Makes a loop that may wait for another block stop once the launch has faulted."""
        if node not in self.waiting_loops:
            return super().construct(node)
        trips = Variable(u32)
        self.write(trips, ir.Const(u32, 0))
        super().construct(node)
        body, poll = self.targets[node].regions[0], ir.Region()
        with self.inside(poll):
            count = self.op(Opcode.ADD, self.read(trips), 1)
            self.write(trips, count)
            with self.when(self.op(Opcode.EQ, self.op(Opcode.AND, count, _POLL_EVERY - 1), 0)):
                place = self.element(header.FAULT_STATE, interface.FAULTED_LAUNCH, 8)
                faulted = self.op(Opcode.ATOMIC_LOAD, place, type=u32, attribute=RELAXED)
                with self.when(self.op(Opcode.EQ, faulted, self.cast(header.LAUNCH_NUMBER, u32))):
                    self.stop()
        body[:0] = poll

    def build_recorder(self, count: int) -> ir.Program:
        """The routine that claims and writes the record. It takes the site, the thread and the values."""
        parameters = [ir.Parameter(i64, f"word {number}", ir.Role.SCALAR) for number in range(count)]
        with self.inside([]), self.scope() as body:
            state, launch = header.FAULT_STATE, header.LAUNCH_NUMBER
            if self.waiting_loops:
                place = self.element(state, interface.FAULTED_LAUNCH, 8)
                self.emit(Opcode.ATOMIC_STORE, [place, self.cast(launch, u32)], attribute=RELAXED)
            place = self.element(state, interface.CLAIMED, 8)
            claimed = self.op(Opcode.ATOMIC, place, ir.Const(u32, 1), type=u32, attribute="exchange")
            with self.when(self.op(Opcode.EQ, claimed, 0)):
                record = self.load(self.element(state, interface.RECORD_ADDRESS, 8), Pointer.GLOBAL)
                for at, word in enumerate([parameters[0], self.flat_block(), *parameters[1:]]):
                    self.store(self.element(record, interface.RECORD + at, 8), word)
                self.emit(Opcode.FENCE)
                self.store(self.element(record, interface.LAUNCH, 8), launch)
        return ir.Program("record_fault", self.original.geometry, parameters, body)

    def flat_block(self) -> ir.Value:
        flat: ir.Value = ir.Const(u64, 0)
        for axis in (2, 1, 0) if isinstance(self.original.geometry, ir.Grid) else ():
            scaled = self.op(Opcode.MUL, flat, self.cast(header.GRID[axis], u64))
            flat = self.op(Opcode.ADD, scaled, self.cast(header.block_id(self, axis), u64))
        return flat
