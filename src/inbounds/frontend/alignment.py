"""Alignment analysis: which power of two divides an integer or an address.

A tile access whose alignment is known here needs no test at run time.
"""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Scalar

VECTOR_BYTES = 16


class KnownAlignment:
    """The known power-of-two factor of each value, up to `VECTOR_BYTES`.

    The rules hold under wrap-around too, since every type's modulus is a multiple of `VECTOR_BYTES`.
    """

    def __init__(self) -> None:
        self.known: dict[ir.Value, int] = {}

    def of(self, value: ir.Value) -> int:
        if isinstance(value, ir.Const) and _is_integer(value):
            bits = int(value.value) | VECTOR_BYTES
            return bits & -bits
        return self.known.get(value, 1)

    def note(self, code: Opcode, args: Sequence[ir.Value], result: ir.Value) -> None:
        match code, [*map(self.of, args)]:
            case Opcode.ELEMENT, [base, index, stride]:
                factor = min(base, index * stride)
            case (
                Opcode.ADD | Opcode.SUB | Opcode.MIN | Opcode.MAX | Opcode.OR | Opcode.CAST | Opcode.ADDRESS,
                factors,
            ):
                factor = min(factors)
            case Opcode.MUL, [left, right]:
                factor = min(left * right, VECTOR_BYTES)
            case _:
                return
        if factor > 1 and (code is Opcode.ELEMENT or _is_integer(result)):
            self.known[result] = factor


def _is_integer(value: ir.Value) -> bool:
    return isinstance(value.type, Scalar) and not value.type.is_float and value.type.bits >= 8
