"""Integer operations whose result is known without running them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from inbounds.ir.nodes import Const, Value
from inbounds.ir.ops import Code
from inbounds.ir.types import Scalar, Type

_BINARY: dict[Code, Callable[[int, int], int]] = {
    Code.ADD: operator.add,
    Code.SUB: operator.sub,
    Code.MUL: operator.mul,
    Code.FLOORDIV: operator.floordiv,
    Code.MOD: operator.mod,
    Code.MIN: min,
    Code.MAX: max,
    Code.AND: operator.and_,
    Code.OR: operator.or_,
    Code.XOR: operator.xor,
    Code.SHL: lambda value, count: value << count if 0 <= count < 64 else 0,
    Code.SHR: lambda value, count: value >> (count if 0 <= count < 64 else 64),
    Code.EQ: operator.eq,
    Code.NE: operator.ne,
    Code.LT: operator.lt,
    Code.LE: operator.le,
}
# The right operand that leaves the left one as it is.
_NEUTRAL = {Code.MUL: 1, Code.FLOORDIV: 1} | dict.fromkeys(
    (Code.ADD, Code.SUB, Code.OR, Code.XOR, Code.SHL, Code.SHR, Code.ELEMENT), 0
)
_COMMUTATIVE = {Code.ADD, Code.MUL, Code.AND, Code.OR, Code.XOR}


def constant(value: Value) -> int | None:
    """The value of an integer or bool constant."""
    return int(value.value) if isinstance(value, Const) and not value.type.is_float else None


def fold(code: Code, args: Sequence[Value], result: Type) -> Value | None:
    """A value that the operation is sure to equal, if one is at hand."""
    if code is Code.CAST:
        assert isinstance(result, Scalar)
        if args[0].type is result:
            return args[0]
        return Const(result, args[0].value) if isinstance(args[0], Const) else None
    if code is Code.SELECT:
        if (condition := constant(args[0])) is not None:
            return args[1] if condition else args[2]
        return args[1] if args[1] is args[2] else None
    if code not in _BINARY and code is not Code.ELEMENT:
        return None
    kept, left, right = args[0], constant(args[0]), constant(args[1])
    if left is not None and right is not None:
        assert isinstance(result, Scalar)
        by_zero = right == 0 and code in (Code.FLOORDIV, Code.MOD)
        return None if by_zero else Const(result, _BINARY[code](left, right))
    if left is not None and code in _COMMUTATIVE:
        kept, right = args[1], left
    if right is None:
        return None
    if code is Code.AND:
        return Const(kept.type, 0) if right == 0 else kept if right == kept.type.wrap(-1) else None
    return kept if _NEUTRAL.get(code) == right else None
