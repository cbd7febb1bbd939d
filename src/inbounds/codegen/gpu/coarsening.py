"""How the indices of a `forall` are dealt to GPU threads.

They are numbered through the whole shape, so that short rows waste no thread. A thread may have several
turns: FORALL_BLOCK indices apart, or, where there are rows, one below the other, since they share neighbours.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from inbounds.checks.options import CompileOptions
from inbounds.codegen.cuda.faults import special
from inbounds.codegen.gpu.stencils import Stencil, find_stencil
from inbounds.codegen.writer import Function, Operand, word
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.types import Pointer

# One access at a time from each thread is too few to fill the memory bus, so a short kernel gets several.
_TURNS = 4
_LONGEST = 160  # nodes
# Most of a stencil's loads hit the cache, so it needs more turns for as many bytes on the bus, without
# losing threads. The assembler spills rather than load late, so that is only for one whose loads all fit.
_STENCIL_TURNS = 8
_STENCIL_REGISTERS = 40
_REGISTERS_PER_ARRAY = 7  # for its addresses
_LONGEST_STENCIL = 48  # nodes
_COSTLY = frozenset({Opcode.DIV, Opcode.FLOORDIV, Opcode.MOD, Opcode.MATH})


class Deal(NamedTuple):
    turns: int
    max_registers: int | None
    stencil: Stencil | None = None


def deal_for(program: ir.Program, options: CompileOptions) -> Deal:
    nodes = list(ir.walk(program.body.body))
    is_plain = (
        len(nodes) <= _LONGEST
        and isinstance(program.body.body[-1], ir.Jump)
        and not any(isinstance(node, ir.Loop | ir.For) for node in nodes)
        and not program.ops(ops.ATOMICS | {Opcode.LOCAL})
    )
    is_wanted = options.optimise and options.opt_level > 0 and not options.sanitize
    if not (is_plain and is_wanted and isinstance(program.geometry, ir.Forall)):
        return Deal(1, options.max_registers)
    stencil = find_stencil(program, _STENCIL_TURNS)
    if stencil and not options.max_registers and _is_light(program, stencil):
        return Deal(_STENCIL_TURNS, _STENCIL_REGISTERS, stencil)
    return Deal(_TURNS, options.max_registers, find_stencil(program, _TURNS))


def _is_light(program: ir.Program, stencil: Stencil) -> bool:
    arrays = {op.args[0] for op in program.ops({Opcode.ELEMENT}) if isinstance(op.args[0], ir.Parameter)}
    types = {result.type for node in program.body.body for result in node.results}
    return (
        stencil.loaded + _REGISTERS_PER_ARRAY * len(arrays) <= _STENCIL_REGISTERS
        and len(program.body.body) <= _LONGEST_STENCIL
        and [len(store.args[1:]) for store in program.ops({Opcode.STORE})] == [1]
        and not program.ops(_COSTLY)
        and all(isinstance(type, Pointer) or type.itemsize <= 4 for type in types)
    )


def reciprocals(shape: Sequence[int]) -> list[int]:
    """The words that follow a `forall` kernel's parameters, one for each axis but the first.

    With the multiplier in the low half and the shift in the high one, `n * multiplier >> shift` is
    `n // extent` for every n below 2**31.
    """
    shifts = [31 + (extent - 1).bit_length() for extent in shape[1:]]
    return [shift << 32 | (1 << shift) // extent + 1 for shift, extent in zip(shifts, shape[1:], strict=True)]


class Turn(NamedTuple):
    coordinates: list[Operand]
    distance: Operand
    """From the number of the block's first index plus the thread's own, to this index's number."""


class IndexSpace:
    def __init__(
        self, f: Function, shape: list[Operand], divisors: list[Operand], small: bool, turns: int
    ) -> None:
        self.f, self.divisors, self.small, self.turns = f, divisors, small, turns
        self.type = "i32" if small else "i64"
        self.shape = [f.resize(extent, self.type) for extent in shape]
        self.total = functools.reduce(functools.partial(f.binary, "mul"), self.shape)
        block, thread = (f.resize(special(f, register, 0), self.type) for register in ("ctaid", "tid"))
        self.own = self.sum(f.binary("mul nuw nsw", block, ir.FORALL_BLOCK * turns), thread)
        self.first, self.step = self.own, word(ir.FORALL_BLOCK, self.type)
        self.stacked: tuple[Operand, Operand] | None = None
        last = self.sum(self.own, ir.FORALL_BLOCK * (turns - 1))
        self.has_every_turn = f.compare("ult", last, self.total)
        if len(shape) > 1 and turns > 1:
            self.stack(self.sum(f.binary("mul nuw nsw", block, ir.FORALL_BLOCK), thread))

    def sum(self, a: Operand, b: Operand | int) -> Operand:
        return self.f.binary("add nuw nsw", a, b)

    def stack(self, thread: Operand) -> None:
        """Gives a thread one column of a few rows. Those of the last rows, if too few, go to it in a run."""
        f, width = self.f, self.shape[-1]
        group, column = self.split(thread, len(self.shape) - 1)
        self.stacked = f.binary("mul nuw nsw", group, self.turns), column
        is_wide = f.compare("uge", width, WARP_SIZE)
        last_row = self.sum(self.stacked[0], self.turns - 1)
        rows = functools.reduce(functools.partial(f.binary, "mul"), self.shape[:-1])
        self.has_every_turn = f.binary("and", is_wide, f.compare("ult", last_row, rows))
        self.first = f.select(is_wide, f.binary("mul nuw nsw", thread, self.turns), self.first)
        self.step = f.select(is_wide, word(1, self.type), self.step)

    def require_rows_up_to(self, limit: Operand) -> None:
        """Leaves a thread to take its turns alone if it has a row beyond the limit."""
        assert self.stacked
        f, last_row = self.f, self.sum(self.stacked[0], self.turns - 1)
        is_within = f.compare("sle", f.resize(last_row, limit.type), limit)
        self.has_every_turn = f.binary("and", self.has_every_turn, is_within)

    def split(self, flat: Operand, axis: int) -> tuple[Operand, Operand]:
        """The quotient and the remainder by an extent."""
        f, extent, divisor = self.f, self.shape[axis], self.divisors[axis - 1]
        if self.small:
            product = f.binary("mul", f.resize(flat, "i64"), f.binary("and", divisor, 0xFFFFFFFF))
            outer = f.resize(f.binary("lshr", product, f.binary("lshr", divisor, 32)), self.type)
        else:
            outer = f.binary("udiv", flat, extent)
        return outer, f.binary("sub", flat, f.binary("mul", outer, extent))

    def locate(self, flat: Operand, outer: Operand, inner: list[Operand]) -> Turn:
        for axis in range(len(self.shape) - len(inner) - 1, 0, -1):
            outer, coordinate = self.split(outer, axis)
            inner = [coordinate, *inner]
        coordinates = [self.f.convert("zext nneg", coordinate, "i64") for coordinate in (outer, *inner)]
        return Turn(coordinates, self.f.binary("sub", flat, self.own))

    def together(self) -> Iterator[Turn]:
        """The turns of a thread that has every one."""
        for number in range(self.turns):
            if self.stacked:
                row, column = self.sum(self.stacked[0], number), self.stacked[1]
                yield self.locate(self.sum(self.f.binary("mul", row, self.shape[-1]), column), row, [column])
            else:
                flat = self.sum(self.own, number * ir.FORALL_BLOCK)
                yield self.locate(flat, flat, [])

    def alone(self, number: Operand) -> Turn:
        """A turn of any other thread, which ends here if it does not have it."""
        flat = self.sum(self.first, self.f.binary("mul nuw nsw", number, self.step))
        with self.f.unless(self.f.compare("ult", flat, self.total)):
            self.f.do("ret void")
        return self.locate(flat, flat, [])
