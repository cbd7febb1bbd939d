"""Maps the indices of a `forall` to GPU threads.

Indices are numbered through the whole shape, so that short rows waste no thread. A coarsened thread has
several of them, its *items*. They lie FORALL_BLOCK indices apart or, if the shape has rows, one below the
other, because vertical neighbours share loads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from inbounds.codegen.writer import FunctionBuilder, Operand, word
from inbounds.ir import nodes as ir
from inbounds.ir.ops import WARP_SIZE, Opcode


class WorkItem(NamedTuple):
    """One index of a `forall`."""

    coordinates: list[Operand]
    distance: Operand
    """The index's flat number, minus the sum of the block's first flat number and the thread's number."""


class IndexSpace:
    """Emits the code that finds a thread's items. `divisors` are the words of `coarsening.reciprocals`.

    A block does the work of `rounds` blocks in turn, and this is the code of its round `round`.
    """

    def __init__(
        self,
        f: FunctionBuilder,
        position: Callable[[Opcode, int], Operand],
        shape: list[Operand],
        divisors: list[Operand],
        small: bool,
        items_per_thread: int,
        rounds: int = 1,
        round: Operand | int = 0,
    ) -> None:
        self.f, self.divisors, self.small, self.items_per_thread = f, divisors, small, items_per_thread
        self.type = "i32" if small else "i64"
        self.shape = [f.resize(extent, self.type) for extent in shape]
        self.total = functools.reduce(functools.partial(f.binary, "mul"), self.shape)
        block, thread = (
            f.resize(position(code, 0), self.type) for code in (Opcode.BLOCK_ID, Opcode.THREAD_ID)
        )
        indices = ir.FORALL_BLOCK * items_per_thread
        self.origin = self.sum(f.binary("mul nuw nsw", block, indices * rounds), thread)
        self.block, self.thread = block, thread
        block = self.sum(f.binary("mul nuw nsw", block, rounds), round)
        self.own = self.sum(f.binary("mul nuw nsw", block, indices), thread)
        self.first, self.step = self.own, word(ir.FORALL_BLOCK, self.type)
        self.stacked: tuple[Operand, Operand] | None = None
        last = self.sum(self.own, ir.FORALL_BLOCK * (items_per_thread - 1))
        self.has_every_item = f.compare("ult", last, self.total)
        if len(shape) > 1 and items_per_thread > 1:
            self.stack(self.sum(f.binary("mul nuw nsw", block, ir.FORALL_BLOCK), thread))

    def sum(self, a: Operand, b: Operand | int) -> Operand:
        return self.f.binary("add nuw nsw", a, b)

    def stack(self, thread: Operand) -> None:
        """Gives a thread one column of consecutive rows, if rows are at least a warp wide.

        The threads of the last rows, which are too few for that, each take a run of consecutive indices
        instead.
        """
        f, width = self.f, self.shape[-1]
        group, column = self.split(thread, len(self.shape) - 1)
        self.stacked = f.binary("mul nuw nsw", group, self.items_per_thread), column
        is_wide = f.compare("uge", width, WARP_SIZE)
        last_row = self.sum(self.stacked[0], self.items_per_thread - 1)
        rows = functools.reduce(functools.partial(f.binary, "mul"), self.shape[:-1])
        self.has_every_item = f.binary("and", is_wide, f.compare("ult", last_row, rows))
        self.first = f.select(is_wide, f.binary("mul nuw nsw", thread, self.items_per_thread), self.first)
        self.step = f.select(is_wide, word(1, self.type), self.step)

    def require_rows_up_to(self, limit: Operand) -> None:
        """Sends a thread to the path that runs items one by one, if it has a row beyond the limit."""
        assert self.stacked
        f, last_row = self.f, self.sum(self.stacked[0], self.items_per_thread - 1)
        is_within = f.compare("sle", f.resize(last_row, limit.type), limit)
        self.has_every_item = f.binary("and", self.has_every_item, is_within)

    def split(self, flat: Operand, axis: int) -> tuple[Operand, Operand]:
        """The quotient and the remainder by an extent."""
        f, extent, divisor = self.f, self.shape[axis], self.divisors[axis - 1]
        if self.small:
            product = f.binary("mul", f.resize(flat, "i64"), f.binary("and", divisor, 0xFFFFFFFF))
            outer = f.resize(f.binary("lshr", product, f.binary("lshr", divisor, 32)), self.type)
        else:
            outer = f.binary("udiv", flat, extent)
        return outer, f.binary("sub", flat, f.binary("mul", outer, extent))

    def locate(self, flat: Operand, outer: Operand, inner: list[Operand]) -> WorkItem:
        for axis in range(len(self.shape) - len(inner) - 1, 0, -1):
            outer, coordinate = self.split(outer, axis)
            inner = [coordinate, *inner]
        coordinates = [self.f.convert("zext nneg", coordinate, "i64") for coordinate in (outer, *inner)]
        return WorkItem(coordinates, self.f.binary("sub", flat, self.origin))

    def all_items(self) -> Iterator[WorkItem]:
        """The items of a thread for which `has_every_item` holds."""
        for number in range(self.items_per_thread):
            if self.stacked:
                row, column = self.sum(self.stacked[0], number), self.stacked[1]
                yield self.locate(self.sum(self.f.binary("mul", row, self.shape[-1]), column), row, [column])
            else:
                flat = self.sum(self.own, number * ir.FORALL_BLOCK)
                yield self.locate(flat, flat, [])

    def group(self, width: int) -> tuple[Operand, WorkItem]:
        """For a thread that takes `width` consecutive indices: whether they all exist, and the first."""
        f = self.f
        flat = f.binary(
            "mul nuw nsw", self.sum(f.binary("mul nuw nsw", self.block, ir.FORALL_BLOCK), self.thread), width
        )
        return f.compare("ule", self.sum(flat, width), self.total), self.locate(flat, flat, [])

    def is_whole_block(self, width: int) -> Operand:
        """Whether all the groups of the thread's block exist."""
        end = self.f.binary("mul nuw nsw", self.sum(self.block, 1), ir.FORALL_BLOCK * width)
        return self.f.compare("ule", end, self.total)

    def single_item(self, number: Operand) -> WorkItem:
        """One item of any other thread. The thread returns here if that item is past the end."""
        flat = self.sum(self.first, self.f.binary("mul nuw nsw", number, self.step))
        with self.f.unless(self.f.compare("ult", flat, self.total)):
            self.f.do("ret void")
        return self.locate(flat, flat, [])
