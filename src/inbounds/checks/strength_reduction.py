"""Strength reduction: uses the prover's ranges to make integer arithmetic cheaper."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from inbounds.checks.prover import Findings
from inbounds.checks.ranges import Range
from inbounds.ir import nodes as ir
from inbounds.ir.copier import Copier
from inbounds.ir.folding import constant
from inbounds.ir.ops import COMPARISONS, IDENTITIES, PROVED, Opcode
from inbounds.ir.types import i32, i64, u32, u64

# The low half of these results depends only on the low halves of the operands.
_MODULAR = {Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.AND, Opcode.OR, Opcode.XOR}
_ORDERED = {Opcode.MIN, Opcode.MAX, Opcode.FLOORDIV, Opcode.MOD}


class StrengthReducer(Copier):
    """Marks arithmetic that cannot wrap, and uses unsigned division where no operand is negative.

    If `narrows` is set, each i64 is also computed in 32 bits, and a use takes the 32-bit version if the value
    fits. Dead-code elimination then removes whichever version is unused.
    """

    def __init__(self, original: ir.Program, findings: Findings, optimises: bool, narrows: bool) -> None:
        super().__init__(original)
        self.operands, self.ranges = (findings.operands, findings.values) if optimises else ({}, {})
        self.narrows = narrows and optimises
        self.low_halves: dict[ir.Value, ir.Value] = {}  # The i32 version of each copied i64.
        # For a copied i64 that is a product, its i32 factor and its constant factor.
        self.scaled: dict[ir.Value, tuple[ir.Value, ir.Value]] = {}
        self.origins: dict[ir.Value, ir.Value] = {}  # The original start of each loop that now counts from 0.

    def low(self, value: ir.Value) -> ir.Value:
        """The low 32 bits of a value's copy."""
        copy = self.get(value)
        return self.low_halves.get(copy) or self.cast(copy, i32)

    def widened(self, short: ir.Value) -> ir.Value:
        wide = self.cast(short, i64)
        self.low_halves[wide] = short
        return wide

    def is_short(self, value: ir.Value, *known: Range | None) -> bool:
        """Whether `value` is an i64 to compute in 32 bits, because all the given ranges fit an i32."""
        return self.narrows and value.type is i64 and all(range and range.fits(i32) for range in known)

    def range_of(self, value: ir.Value) -> Range | None:
        """The range that a value has at every one of its uses, if one is known."""
        if isinstance(value, ir.Parameter):
            return value.bounds and Range(*value.bounds)
        return Range(value.value, value.value) if isinstance(value, ir.Const) else self.ranges.get(value)

    def operation(self, op: ir.Op) -> None:
        known, code = self.operands.get(op), op.code
        if known and (result := self.reduced(op, known)):
            self.copies[op.results[0]] = result
        elif code in IDENTITIES and self.is_short(op.results[0], self.ranges.get(op.results[0])):
            self.copies[op.results[0]] = self.widened(self.op(code, type=i32, attribute=op.attribute))
        elif code is Opcode.SELECT and self.is_short(op.results[0], self.ranges.get(op.results[0])):
            chosen = self.select(self.get(op.args[0]), *map(self.low, op.args[1:]))
            self.copies[op.results[0]] = self.widened(chosen)
        else:
            super().operation(op)

    def reduced(self, op: ir.Op, known: Sequence[Range]) -> ir.Value | None:
        """Emits a cheaper equivalent of an operation and gives its result, or None if there is none."""
        code, first, result = op.code, op.args[0], op.results[0]
        if code is Opcode.ELEMENT:
            index, stride = (self.shortest(*pair) for pair in zip(op.args[1:], known, strict=True))
            if index.type is i32 and stride in self.scaled:
                elements, stride = self.scaled[stride]
                index = self.op(Opcode.MUL_WIDE, index, elements, type=i64)
            return self.op(code, self.get(first), index, stride)
        if code in COMPARISONS:
            return self.op(code, *map(self.low, op.args)) if self.is_short(first, *known) else None
        if code is Opcode.CAST:
            return self.conversion(first, result, known[0])
        if code in _MODULAR:
            return self.modular(op, known)
        if code in (Opcode.SHL, Opcode.SHR):
            return self.shift(op, known)
        if code in (Opcode.FLOORDIV, Opcode.MOD) and known[0].low >= 0 and known[1].low >= 0:
            fits = known[0].fits(u32) and known[1].fits(u32)
            args = map(self.low, op.args) if fits else self.all(op.args)
            unsigned = self.op(code, *(self.cast(arg, u32 if fits else u64) for arg in args))
            if self.is_short(result, known[2]):
                return self.widened(self.cast(unsigned, i32))
            return self.cast(unsigned, result.type)
        if code in _ORDERED and self.is_short(first, *known):
            return self.widened(self.op(code, *map(self.low, op.args)))
        return None

    def shortest(self, value: ir.Value, known: Range) -> ir.Value:
        return self.low(value) if self.is_short(value, known) else self.get(value)

    def conversion(self, source: ir.Value, result: ir.Value, known: Range) -> ir.Value | None:
        type = result.type
        if not self.narrows:
            return None
        if type is i64:
            short = self.cast(self.get(source), i32)
            wide = self.cast(short if known.fits(i32) else self.get(source), i64)
            self.low_halves[wide] = short
            return wide
        if source.type is i64 and (known.fits(i32) or (type.is_integer and type.bits <= 32)):
            return self.cast(self.low(source), type)
        return None

    def modular(self, op: ir.Op, known: Sequence[Range]) -> ir.Value:
        code, type = op.code, op.results[0].type

        def marked(is_exact: bool) -> str | None:
            return PROVED if is_exact and code in (Opcode.ADD, Opcode.SUB, Opcode.MUL) else None

        if not (self.narrows and type is i64):
            return self.op(code, *self.all(op.args), attribute=marked(known[2].fits(type)))
        short = self.op(code, *map(self.low, op.args), attribute=marked(all(r.fits(i32) for r in known)))
        if known[2].fits(i32):
            return self.widened(short)
        args = [self.shortest(*pair) for pair in zip(op.args, known, strict=False)]
        if code is Opcode.MUL and all(arg.type is i32 for arg in args):
            wide = self.op(Opcode.MUL_WIDE, *args, type=i64)
            if constants := [arg for arg in args if isinstance(arg, ir.Const)]:
                self.scaled[wide] = args[args[0] is constants[0]], constants[0]
        else:
            wide = self.op(
                code, *(self.cast(arg, i64) for arg in args), attribute=marked(known[2].fits(type))
            )
        return self.paired(wide, short)

    def paired(self, wide: ir.Value, short: ir.Value) -> ir.Value:
        # If folding gave an older value, that value is also visible where `short` is not.
        if self.region and wide in self.region[-1].results:
            self.low_halves[wide] = short
        return wide

    def shift(self, op: ir.Op, known: Sequence[Range]) -> ir.Value:
        code, (value, count), (own, counts, exact) = op.code, op.args, known
        by = self.low(count) if counts.fits(i32) else self.get(count)

        def shifted(operand: ir.Value) -> ir.Value:
            in_range = counts.low >= 0 and counts.high < operand.type.bits and constant(by) is None
            return self.op(code, operand, by, attribute=PROVED if in_range else None)

        if self.is_short(value, exact, own if code is Opcode.SHR else exact):
            return self.widened(shifted(self.low(value)))
        if self.is_short(value) and code is Opcode.SHL:
            short = shifted(self.low(value))
            return self.paired(shifted(self.get(value)), short)
        return shifted(self.get(value))

    def range_check(self, check: ir.RangeCheck, lower: bool, upper: bool) -> ir.RangeCheck:
        args, known = self.all(check.args), self.operands.get(check)
        if known and self.is_short(check.args[0], *known):
            args[:2] = map(self.low, check.args[:2])
        for position, value in enumerate(check.reported, 2):
            if self.is_short(value, known[0] if known and value is check.args[0] else self.range_of(value)):
                args[position] = self.low(value)
        return dataclasses.replace(check, args=args, lower=lower, upper=upper)

    def empty_copy(self, node: ir.Construct) -> ir.Construct:
        made = super().empty_copy(node)
        if isinstance(made, ir.For) and (known := self.operands.get(node)):
            start, stop, step = known
            if trip_count := _fixed_trip_count(start, stop, step):
                # A loop such as `range(thread_id(), 1024, 256)` can be unrolled once it counts from 0.
                first = self.shortest(node.args[0], Range(start.low, stop.high + step.high))
                made.index = ir.Value(first.type)
                made.args[:3] = (ir.Const(first.type, n) for n in (0, trip_count * step.low, step.low))
                made.exact, self.origins[made.index] = True, first
                return made
            furthest = Range(stop.low + 1 + min(step.low, 0), stop.high - 1 + max(step.high, 0))
            if self.is_short(made.index, *known):
                made.index, made.args[:3] = ir.Value(i32), map(self.low, node.args[:3])
            made.exact = step.low >= 0 and furthest.fits(made.index.type)
        return made

    def receiver(self, value: ir.Value) -> ir.Value:
        return ir.Value(i32 if self.is_short(value, self.ranges.get(value)) else value.type)

    def passed(self, values: Sequence[ir.Value], receivers: Sequence[ir.Value]) -> list[ir.Value]:
        pairs = zip(values, receivers, strict=True)
        return [self.get(value) if value.type is to.type else self.low(value) for value, to in pairs]

    def received(self, values: Sequence[ir.Value], receivers: Sequence[ir.Value]) -> None:
        for value, receiver in zip(values, receivers, strict=True):
            if receiver in self.origins:
                receiver = self.op(Opcode.ADD, self.origins[receiver], receiver, attribute=PROVED)
            self.copies[value] = receiver if receiver.type is value.type else self.widened(receiver)


def _fixed_trip_count(start: Range, stop: Range, step: Range) -> int:
    """The number of iterations of a loop whose start varies too little to change it, or 0."""
    if not (0 <= start.low < start.high and 1 < step.low == step.high and stop.high + step.high <= i32.max):
        return 0
    least, most = len(range(start.high, stop.low, step.low)), len(range(start.low, stop.high, step.low))
    return least if least == most else 0
