"""Finds the constant length of a slice whose bounds are not constant, as in `a[3 * i : 3 * i + 3]`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from inbounds.frontend.context import Context
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i32, u32

_DEPTH = 4  # How many operations deep the bounds are compared.
_ONE = ()  # The product of no factors, whose coefficient is a polynomial's constant term.


def length(cx: Context, extent: ir.Value) -> int | None:
    """The value of an array's extent, if it is constant or the difference of bounds that move together.

    The polynomials hold modulo the range of the bounds' type. An extent lies within that, so it is exact.
    """
    code, bounds = cx.arithmetic.get(extent, (None, ()))
    if code is not Opcode.SUB:
        return constant(extent)
    casts = [cx.arithmetic.get(bound, (None, ())) for bound in bounds]
    narrow = [args[0] for code, args in casts if code is Opcode.CAST]
    if [each.type for each in narrow] in ([i32, i32], [u32, u32]):
        bounds = narrow
    difference = _polynomial(cx, bounds[0], _DEPTH)
    difference.subtract(_polynomial(cx, bounds[1], _DEPTH))
    count = difference.pop(_ONE, 0)
    return count if 0 < count <= i32.max and not any(difference.values()) else None


def _polynomial(cx: Context, value: ir.Value, depth: int) -> Counter[Hashable]:
    """An integer as a sum of terms with constant coefficients."""
    if (number := constant(value)) is not None:
        return Counter({_ONE: number})
    if not depth or value not in cx.arithmetic:
        return Counter({value: 1})
    code, args = cx.arithmetic[value]
    if code is Opcode.CAST:
        return Counter({(value.type, args[0]): 1})
    left, right = (_polynomial(cx, arg, depth - 1) for arg in args)
    if code is not Opcode.MUL:
        (left.update if code is Opcode.ADD else left.subtract)(right)
        return left
    product = Counter[Hashable]()
    for a, m in left.items():
        for b, n in right.items():
            product[b if a == _ONE else a if b == _ONE else (a, b)] += m * n
    return product
