"""How the indices of a `forall` are dealt to GPU threads.

They are numbered through the whole shape, so that short rows waste no thread. A block takes a run of them,
in one or more turns of FORALL_BLOCK.
"""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.checks.options import Options
from inbounds.codegen.cuda.faults import special
from inbounds.codegen.writer import Function, Operand
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import Code

# One access at a time from each thread is too few to fill the memory bus, so a short kernel gets several.
_TURNS = 4
_LONGEST = 160  # nodes


def turns_for(program: ir.Program, options: Options) -> int:
    nodes = list(ir.walk(program.body.body))
    is_plain = (
        len(nodes) <= _LONGEST
        and isinstance(program.body.body[-1], ir.Jump)
        and not any(isinstance(node, ir.Loop | ir.For) for node in nodes)
        and not program.ops(ops.ATOMICS | {Code.LOCAL})
    )
    is_wanted = options.optimise and options.opt_level > 0 and not options.sanitize
    return _TURNS if is_plain and is_wanted and isinstance(program.geometry, ir.Forall) else 1


def reciprocals(shape: Sequence[int]) -> list[int]:
    """The words that follow a `forall` kernel's parameters, one for each axis but the first.

    With the multiplier in the low half and the shift in the high one, `n * multiplier >> shift` is
    `n // extent` for every n below 2**31.
    """
    shifts = [31 + (extent - 1).bit_length() for extent in shape[1:]]
    return [shift << 32 | (1 << shift) // extent + 1 for shift, extent in zip(shifts, shape[1:], strict=True)]


class IndexSpace:
    def __init__(
        self, f: Function, shape: list[Operand], divisors: list[Operand], small: bool, turns: int
    ) -> None:
        self.f, self.divisors, self.small, self.turns = f, divisors, small, turns
        self.type = "i32" if small else "i64"
        self.shape = [f.resize(extent, self.type) for extent in shape]
        block, self.thread = (f.resize(special(f, register, 0), self.type) for register in ("ctaid", "tid"))
        self.start, self.total = f.binary("mul nuw nsw", block, ir.FORALL_BLOCK * turns), self.shape[0]
        for extent in self.shape[1:]:
            self.total = f.binary("mul", self.total, extent)

    def is_ragged(self) -> Operand:
        """Whether the shape ends within this block's run."""
        return self.f.compare(
            "ugt", self.f.binary("add", self.start, ir.FORALL_BLOCK * self.turns), self.total
        )

    def turn(self, number: Operand) -> tuple[Operand, list[Operand], Operand]:
        """Whether this thread has an index in a turn, that index, and its distance from the first turn's."""
        f = self.f
        distance = f.binary("mul nuw nsw", number, ir.FORALL_BLOCK)
        flat = f.binary(
            "add nuw nsw", f.binary("add nuw nsw", self.start, self.thread), f.resize(distance, self.type)
        )
        exists, index = f.compare("ult", flat, self.total), []
        for extent, divisor in zip(self.shape[:0:-1], self.divisors[::-1], strict=True):
            if self.small:
                product = f.binary("mul", f.resize(flat, "i64"), f.binary("and", divisor, 0xFFFFFFFF))
                outer = f.resize(f.binary("lshr", product, f.binary("lshr", divisor, 32)), self.type)
            else:
                outer = f.binary("udiv", flat, extent)
            index.append(f.binary("sub", flat, f.binary("mul", outer, extent)))
            flat = outer
        return (
            exists,
            [f.convert("zext nneg", coordinate, "i64") for coordinate in (flat, *index[::-1])],
            distance,
        )
