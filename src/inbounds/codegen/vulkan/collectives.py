"""Rewrites the collectives in terms of barriers, shared memory and, if the device has warps, subgroups.

What is left for subgroups is BALLOT, WARP_SYNC, a SHUFFLE of a u32 by index, and 32-bit integer sums.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from inbounds.codegen.vulkan.rewriter import Rewriter, Variable
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import PROVED, WARP_SIZE, Opcode
from inbounds.ir.tiles import bits_of
from inbounds.ir.types import UNSIGNED, Pointer, boolean, u32, u64

_TURNS = 3


class _Tally(NamedTuple):
    """Shared words into which each group of threads combines bits. A group has one for each turn."""

    words: ir.Value
    is_first: ir.Value
    turn: Variable


class Collectives(Rewriter):
    """The rewrite for a device whose subgroups are warps. Only tests give them a width other than 32."""

    def __init__(self, original: ir.Program, width: int = WARP_SIZE) -> None:
        super().__init__(original)
        self.width = width
        assert isinstance(original.geometry, ir.Grid)
        self.threads = original.geometry.threads
        self.prologue: ir.Region = []
        with self.inside(self.prologue):
            self.thread = self.position(Opcode.THREAD_ID)
            self.lane = self.op(Opcode.AND, self.thread, width - 1)
        self.tally = functools.cache(self.make_tally)

    def program(self) -> ir.Program:
        program = super().program()
        program.body.body[:0] = self.prologue
        return program

    def operation(self, op: ir.Op) -> None:
        if op.code not in ops.COLLECTIVES or op.code is Opcode.BARRIER:
            super().operation(op)
        elif op.code is Opcode.WARP_SYNC:
            self.warp_sync()
        else:
            self.copies[op.results[0]] = self.collective(op, *self.all(op.args))

    def collective(self, op: ir.Op, value: ir.Value, *others: ir.Value) -> ir.Value:
        operands = [self.cast(other, u32) for other in others]
        match op.code:
            case Opcode.BLOCK_ANY:
                return self.op(Opcode.NE, self.combine(self.cast(value, u32), self.threads), 0)
            case Opcode.BLOCK_BROADCAST:
                is_source, zero = self.op(Opcode.EQ, self.thread, *operands), ir.Const(u32, 0)
                return self.by_words(
                    value, lambda word: self.combine(self.select(is_source, word, zero), self.threads)
                )
            case Opcode.BALLOT:
                return self.ballot(value)
            case Opcode.SHUFFLE | Opcode.WARP_BROADCAST:
                return self.shuffle(op.attribute or "index", value, *operands)
        return self.sum(op.code, value)

    def by_words(self, value: ir.Value, move: Callable[[ir.Value], ir.Value]) -> ir.Value:
        """Moves a number of any type between threads, as one or two u32."""
        type = value.type
        if type is boolean:
            return self.op(Opcode.NE, move(self.cast(value, u32)), 0)
        bits = self.reinterpret(value, UNSIGNED[type.itemsize])
        moved = self.cast(move(self.cast(bits, u32)), bits.type)
        if bits.type is u64:
            high = self.cast(move(self.cast(self.op(Opcode.SHR, bits, 32), u32)), u64)
            moved = self.op(Opcode.OR, moved, self.op(Opcode.SHL, high, 32))
        return self.reinterpret(moved, type)

    def shuffle(self, mode: str, value: ir.Value, operand: ir.Value | int) -> ir.Value:
        if mode == "index":
            source = self.op(Opcode.AND, operand, ir.Const(u32, self.width - 1))
        else:
            code = {"xor": Opcode.XOR, "up": Opcode.SUB, "down": Opcode.ADD}[mode]
            source = self.op(code, self.lane, operand)
            source = self.select(self.op(Opcode.LT, source, self.width), source, self.lane)
        return self.by_words(value, lambda word: self.shuffle_word(word, source))

    def sum(self, code: Opcode, value: ir.Value) -> ir.Value:
        if value.type.is_integer and value.type.bits == 32:
            return self.op(code, value)
        return self.sum_by_shuffles(code, value)

    def sum_by_shuffles(self, code: Opcode, value: ir.Value) -> ir.Value:
        """A WARP_SUM or WARP_SCAN, in the order that the IR specifies."""
        distances = [1 << bit for bit in bits_of(self.width)]
        if code is Opcode.WARP_SUM:
            for distance in reversed(distances):
                value = self.op(Opcode.ADD, value, self.shuffle("xor", value, distance))
            return value
        for distance in distances:
            total = self.op(Opcode.ADD, value, self.shuffle("up", value, distance))
            value = self.select(self.op(Opcode.LT, self.lane, distance), value, total)
        return value

    def shuffle_word(self, word: ir.Value, source: ir.Value) -> ir.Value:
        return self.op(Opcode.SHUFFLE, word, source, attribute="index")

    def ballot(self, condition: ir.Value) -> ir.Value:
        return self.op(Opcode.BALLOT, condition, type=u32)

    def warp_sync(self) -> None:
        self.emit(Opcode.WARP_SYNC)

    def shared_words(self, count: int) -> ir.Value:
        return self.op(Opcode.SHARED, type=Pointer.SHARED, attribute=4 * count)

    def make_tally(self, size: int) -> _Tally:
        with self.inside(self.prologue):
            group = self.op(Opcode.FLOORDIV, self.thread, size)
            words = self.element(self.shared_words(_TURNS * self.threads // size), group, 4 * _TURNS)
            tally = _Tally(
                words, self.op(Opcode.EQ, self.op(Opcode.MOD, self.thread, size), 0), Variable(u32)
            )
            self.start_turn(tally, ir.Const(u32, 0))
            self.emit(Opcode.BARRIER)
        return tally

    def start_turn(self, tally: _Tally, turn: ir.Value) -> None:
        self.write(tally.turn, turn)
        with self.when(tally.is_first):
            self.store(self.element(tally.words, turn, 4), ir.Const(u32, 0))

    def combine(self, bits: ir.Value, size: int) -> ir.Value:
        """The or of a u32 over each `size` consecutive threads. It is one barrier, of the whole block.

        The next turn's word is cleared before that barrier. It was last read before the previous one.
        """
        tally = self.tally(size)
        turn = self.read(tally.turn)
        word, is_last = self.element(tally.words, turn, 4), self.op(Opcode.EQ, turn, _TURNS - 1)
        self.start_turn(tally, self.select(is_last, ir.Const(u32, 0), self.op(Opcode.ADD, turn, 1)))
        with self.when(self.op(Opcode.NE, bits, 0)):
            self.op(Opcode.ATOMIC, word, bits, type=u32, attribute="or")
        self.emit(Opcode.BARRIER)
        return self.load(word, u32)


class EmulatedCollectives(Collectives):
    """The rewrite for any device. The whole block must reach each warp operation together."""

    @functools.cached_property
    def lanes(self) -> ir.Value:
        """A shared word for each lane of the thread's warp."""
        with self.inside(self.prologue):
            return self.element(
                self.shared_words(self.threads), self.op(Opcode.SUB, self.thread, self.lane), 4
            )

    def sum(self, code: Opcode, value: ir.Value) -> ir.Value:
        return self.sum_by_shuffles(code, value)

    def shuffle_word(self, word: ir.Value, source: ir.Value) -> ir.Value:
        self.store(self.element(self.lanes, self.lane, 4), word)
        self.emit(Opcode.BARRIER)
        moved = self.load(self.element(self.lanes, source, 4), u32)
        self.emit(Opcode.BARRIER)
        return moved

    def ballot(self, condition: ir.Value) -> ir.Value:
        bit = self.op(Opcode.SHL, self.cast(condition, u32), self.lane, attribute=PROVED)
        return self.combine(bit, self.width)

    def warp_sync(self) -> None:
        self.emit(Opcode.BARRIER)
