"""Constant folding of integer operations."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from inbounds.ir.nodes import Const, Value
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Scalar, Type

_BINARY: dict[Opcode, Callable[[int, int], int]] = {
    Opcode.ADD: operator.add,
    Opcode.SUB: operator.sub,
    Opcode.MUL: operator.mul,
    Opcode.FLOORDIV: operator.floordiv,
    Opcode.MOD: operator.mod,
    Opcode.MIN: min,
    Opcode.MAX: max,
    Opcode.AND: operator.and_,
    Opcode.OR: operator.or_,
    Opcode.XOR: operator.xor,
    Opcode.SHL: lambda value, count: value << count if 0 <= count < 64 else 0,
    Opcode.SHR: lambda value, count: value >> (count if 0 <= count < 64 else 64),
    Opcode.EQ: operator.eq,
    Opcode.NE: operator.ne,
    Opcode.LT: operator.lt,
    Opcode.LE: operator.le,
}
# The right operand that leaves the left one as it is.
_NEUTRAL = {Opcode.MUL: 1, Opcode.FLOORDIV: 1} | dict.fromkeys(
    (Opcode.ADD, Opcode.SUB, Opcode.OR, Opcode.XOR, Opcode.SHL, Opcode.SHR, Opcode.ELEMENT), 0
)
_COMMUTATIVE = {Opcode.ADD, Opcode.MUL, Opcode.AND, Opcode.OR, Opcode.XOR}


def constant(value: Value) -> int | None:
    """The value of an integer or bool constant."""
    return int(value.value) if isinstance(value, Const) and not value.type.is_float else None


def fold(code: Opcode, args: Sequence[Value], result: Type) -> Value | None:
    """A constant or an operand that the operation is sure to equal, or None if it must be emitted."""
    if code is Opcode.CAST:
        assert isinstance(result, Scalar)
        if args[0].type is result:
            return args[0]
        return Const(result, args[0].value) if isinstance(args[0], Const) else None
    if code is Opcode.SELECT:
        if (condition := constant(args[0])) is not None:
            return args[1] if condition else args[2]
        return args[1] if args[1] is args[2] else None
    if code not in _BINARY and code is not Opcode.ELEMENT:
        return None
    kept, left, right = args[0], constant(args[0]), constant(args[1])
    if left is not None and right is not None:
        assert isinstance(result, Scalar)
        by_zero = right == 0 and code in (Opcode.FLOORDIV, Opcode.MOD)
        return None if by_zero else Const(result, _BINARY[code](left, right))
    if left is not None and code in _COMMUTATIVE:
        kept, right = args[1], left
    if right is None:
        return None
    if code is Opcode.AND:
        return Const(kept.type, 0) if right == 0 else kept if right == kept.type.wrap(-1) else None
    return kept if _NEUTRAL.get(code) == right else None
