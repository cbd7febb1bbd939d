"""What each arithmetic operation computes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from inbounds.codegen.interpreter import libm, numbers
from inbounds.codegen.interpreter.errors import InvalidProgramError
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Scalar

Rule = Callable[..., Any]


def _nonzero(divisor: int) -> int:
    if divisor == 0:
        raise InvalidProgramError("no check stopped a division by zero")
    return divisor


def _byte_permute(low: int, high: int, selector: int) -> int:
    source = (high << 32 | low).to_bytes(8, "little")
    return int.from_bytes(bytes(source[selector >> 4 * k & 7] for k in range(4)), "little")


_ANY_TYPE: dict[Opcode, Rule] = {
    Opcode.EQ: lambda a, b: 1 if a == b else 0,
    Opcode.NE: lambda a, b: 1 if a != b else 0,
    Opcode.LT: lambda a, b: 1 if a < b else 0,
    Opcode.LE: lambda a, b: 1 if a <= b else 0,
    Opcode.SELECT: lambda condition, a, b: a if condition else b,
}

# NumPy rounds these in the operands' own format.
_FLOAT: dict[Opcode, Rule] = {
    Opcode.ADD: operator.add,
    Opcode.SUB: operator.sub,
    Opcode.MUL: operator.mul,
    Opcode.DIV: operator.truediv,
    Opcode.NEG: operator.neg,
}

# These work on unbounded integers, and the result is wrapped.
_INTEGER: dict[Opcode, Rule] = {
    Opcode.ADD: operator.add,
    Opcode.SUB: operator.sub,
    Opcode.MUL: operator.mul,
    Opcode.MUL_WIDE: operator.mul,
    Opcode.FLOORDIV: lambda a, b: a // _nonzero(b),
    Opcode.MOD: lambda a, b: a % _nonzero(b),
    Opcode.MIN: min,
    Opcode.MAX: max,
    Opcode.AND: operator.and_,
    Opcode.OR: operator.or_,
    Opcode.XOR: operator.xor,
    # No type is wider than 64 bits, so that count shifts everything out.
    Opcode.SHL: lambda a, count: a << (count if 0 <= count < 64 else 64),
    Opcode.SHR: lambda a, count: a >> (count if 0 <= count < 64 else 64),
    Opcode.FUNNEL_LEFT: lambda high, low, count: (high << 32 | low) << count % 32 >> 32,
    Opcode.FUNNEL_RIGHT: lambda high, low, count: (high << 32 | low) >> count % 32,
    Opcode.BYTE_PERMUTE: _byte_permute,
}

# These work on the operand's binary digits, the most significant first.
_DIGITS: dict[Opcode, Callable[[str], int]] = {
    Opcode.CLZ: lambda digits: len(digits) - len(digits.lstrip("0")),
    Opcode.CTZ: lambda digits: len(digits) - len(digits.rstrip("0")),
    Opcode.POPCOUNT: lambda digits: digits.count("1"),
    Opcode.BIT_REVERSE: lambda digits: int(digits[::-1], 2),
}


@functools.cache
def rule_for(code: Opcode, operand: Scalar, result: Scalar, attribute: Any = None) -> Rule:
    """The function of an operation, given the types of its first operand and of its result."""
    if code in _ANY_TYPE:
        return _ANY_TYPE[code]
    if code is Opcode.CAST:
        return numbers.caster(operand, result)
    if code is Opcode.BIT_CAST:
        encode, decode = numbers.encoder(operand), numbers.decoder(result)
        return lambda value: decode(encode(value))
    if operand.is_float:
        return _float_rule(code, result, attribute)
    return _integer_rule(code, operand, result)


def _float_rule(code: Opcode, type: Scalar, attribute: Any) -> Rule:
    if code is Opcode.FMA:
        return functools.partial(numbers.fused_multiply_add, type=type)
    if code is Opcode.MATH:
        # A double has over twice the digits of an f32, so even `sqrt` survives being rounded twice.
        function, holder = libm.FUNCTIONS[attribute], numbers.FORMATS[type].holder
        return lambda *operands: holder(function(*map(float, operands)))
    if code not in _FLOAT:
        raise InvalidProgramError(f"{code.name} is not defined on {type}")
    return _FLOAT[code]


def _integer_rule(code: Opcode, operand: Scalar, result: Scalar) -> Rule:
    wrap = numbers.wrapper(result)
    if code in _DIGITS:
        on_digits, width = _DIGITS[code], operand.bits
        return lambda value: wrap(on_digits(f"{value % (1 << width):0{width}b}"))
    if code not in _INTEGER:
        raise InvalidProgramError(f"{code.name} is not defined on {operand}")
    exact, (low, high) = _INTEGER[code], numbers.limits(result)
    return lambda *operands: value if low <= (value := exact(*operands)) <= high else wrap(value)


def proved(code: Opcode, type: Scalar) -> Rule:
    """The rule for an operation marked PROVED, which also verifies that it does not wrap or shift too far."""
    plain = rule_for(code, type, type)
    exact = {Opcode.ADD: operator.add, Opcode.SUB: operator.sub, Opcode.MUL: operator.mul}.get(code)

    def verified(a: int, b: int) -> Any:
        if not (type.holds(exact(a, b)) if exact else 0 <= b < type.bits):
            raise InvalidProgramError(f"{code.name} of {a} and {b} is said to be exact in {type}")
        return plain(a, b)

    return verified
