"""The IR builder, which appends nodes to a region."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from inbounds.ir.folding import constant, fold
from inbounds.ir.nodes import Check, Const, Op, RangeCheck, Region, Site, Value
from inbounds.ir.ops import COMPARISONS, Opcode
from inbounds.ir.types import NARROW_FLOATS, Scalar, Type, bf16, boolean, f32, f64, i64, u64
from inbounds.support.location import Location


class Builder:
    """Emits into `region`, at the source position `where`, folding constants on the way."""

    def __init__(self, region: Region, where: Location) -> None:
        self.region = region
        self.where = where

    @contextlib.contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        outer, self.region = self.region, region
        try:
            yield
        finally:
            self.region = outer

    def emit(
        self, code: Opcode, args: Sequence[Value] = (), types: Sequence[Type] = (), attribute: Any = None
    ) -> list[Value]:
        results = [Value(type) for type in types]
        self.region.append(Op(list(args), results, self.where, code, attribute))
        return list(results)

    def op(self, code: Opcode, *args: Value | int, type: Type | None = None, attribute: Any = None) -> Value:
        """An operation with one result. Plain integers take the type of the first operand that has one."""
        first = next((arg.type for arg in args if isinstance(arg, Value)), i64)
        values = [arg if isinstance(arg, Value) else Const(first, arg) for arg in args]
        result = type or (boolean if code in COMPARISONS else first)
        return fold(code, values, result) or self.emit(code, values, [result], attribute)[0]

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.op(Opcode.SELECT, condition, if_true, if_false, type=if_true.type)

    def negate(self, condition: Value) -> Value:
        return self.op(Opcode.XOR, condition, 1)

    def cast(self, value: Value, to: Scalar) -> Value:
        """Converts a number to any other type, in the steps that CAST allows."""
        source = value.type
        if source is to:
            return value
        if isinstance(value, Const):
            return Const(to, value.value)
        if source in NARROW_FLOATS and to is not f32:
            return self.cast(self.cast(value, f32), to)
        if to is boolean:
            return self.op(Opcode.NE, value if source.bits >= 32 else self.cast(value, i64), 0)
        if to is bf16 and source in (i64, u64):
            value = self._rounded_to_odd(value)
        if to in NARROW_FLOATS and not source.is_float:
            # An integer that f32 would round is far beyond 8-bit floats.
            value = self.cast(value, f32 if source.bits <= 16 or to.bits == 8 else f64)
        return self.op(Opcode.CAST, value, type=to)

    def _rounded_to_odd(self, value: Value) -> Value:
        """An integer that fits a double and rounds to any shorter float as `value` does."""
        sticky = self.op(Opcode.ADD, self.op(Opcode.AND, value, 0x7FF), 0x7FF)
        cut = self.op(Opcode.AND, self.op(Opcode.OR, value, sticky), ~0x7FF)
        top = self.op(Opcode.SHR, value, 53)
        fits = self.op(Opcode.EQ, top, self.op(Opcode.SHR, top, 11))
        return self.select(fits, value, cut)

    def check(self, condition: Value, site: Site, reported: Sequence[Value] = ()) -> None:
        assert all(value.type in (i64, u64) for value in reported)
        if constant(condition) != 1:
            self.region.append(Check([condition, *reported], [], self.where, site))

    def check_range(
        self, index: Value, limit: Value, site: Site, reported: Sequence[Value], inclusive: bool = False
    ) -> None:
        self.region.append(RangeCheck([index, limit, *reported], [], self.where, site, inclusive))
