"""Rules for products of tiles of any rank, as NumPy's `matmul` has them. `tiles.matmul` does two matrices."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np

from inbounds.frontend import numbers
from inbounds.frontend.context import Context
from inbounds.frontend.operators import binary
from inbounds.frontend.rules import RULES, implements, method_of, overloads
from inbounds.frontend.tiles import elementwise, joining, matmul, reductions, shapes, subscripts
from inbounds.frontend.values import AnyTile, describe
from inbounds.language import tile

_TILE = (AnyTile,)


@implements(tile.matmul)
@method_of(_TILE, "__matmul__")
def _matmul(cx: Context, a: Any, b: Any, accumulator: Any = None, precision: Any = "ieee") -> Any:
    if numbers.is_weak(accumulator):  # A sum may start as 0.0.
        return binary(cx, ast.Add, _matmul(cx, a, b, None, precision), accumulator)
    ranks = {len(each.shape) if isinstance(each, AnyTile) else 0 for each in (a, b)}
    if 0 in ranks or ranks == {2}:
        return matmul.multiply(cx, a, b, accumulator, precision)
    if 1 in ranks:
        product = _with_vector(cx, a, b)
        return product if accumulator is None else binary(cx, ast.Add, product, accumulator)
    operands, rank = (a, b, accumulator), max(ranks)
    batched = [each for each in operands if isinstance(each, AnyTile) and len(each.shape) >= rank]
    (count,) = shapes.broadcast(cx, [each.shape[:1] for each in batched])

    def part(whole: Any, index: int) -> Any:
        is_batched = any(whole is each for each in batched)
        return subscripts.subscript(cx, whole, [index % whole.shape[0]], "the tile") if is_batched else whole

    return joining.stack(
        cx, [_matmul(cx, part(a, k), part(b, k), part(accumulator, k), precision) for k in range(count)]
    )


def _with_vector(cx: Context, a: AnyTile, b: AnyTile) -> Any:
    """A product of which a factor has one axis. It is a sum of products, in at least 32 bits."""
    axis = -1 if len(b.shape) == 1 else -2
    if a.shape[-1] != b.shape[axis]:
        cx.fail(f"cannot multiply {describe(a)} by {describe(b)}")
    a, b = (
        elementwise.converted(cx, each, numbers.working(each.type)) if each.type.bits < 32 else each
        for each in (a, b)
    )
    products = binary(cx, ast.Mult, a if axis == -1 else shapes.expanded(cx, a, 1), b)
    return reductions.reduce("sum", products, cx, axis)


@overloads(_TILE, np.dot)
@method_of(_TILE, "dot")
def _dot(cx: Context, a: Any, b: Any) -> Any:
    if isinstance(b, AnyTile) and len(b.shape) > 2:
        cx.fail(f"`dot` takes tiles of 1 or 2 axes, not {describe(b)}; `@` multiplies batches of matrices")
    return _matmul(cx, a, b)


@overloads(_TILE, np.outer)
def _outer(cx: Context, a: Any, b: Any) -> Any:
    return binary(cx, ast.Mult, RULES[np.reshape](cx, a, (-1, 1)), RULES[np.reshape](cx, b, (1, -1)))


@overloads(_TILE, np.trace)
@method_of(_TILE, "trace")
def _trace(cx: Context, a: AnyTile) -> Any:
    return RULES[np.sum](cx, RULES[np.diagonal](cx, a))
