"""Rules for products, determinants and inverses of small arrays, as straight-line arithmetic."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from inbounds.frontend import arrays, inlining, numbers, operators, small_arrays
from inbounds.frontend.context import Context
from inbounds.frontend.library import recipes, reductions
from inbounds.frontend.library.array_operators import OPERANDS, overwrite
from inbounds.frontend.library.vectors import arranged, loaded
from inbounds.frontend.operators import binary
from inbounds.frontend.rules import RULES, implements, method_of
from inbounds.frontend.values import AnyTile, SmallArray, describe, is_complex

Rows = list[list[Any]]


def _sum(cx: Context, terms: Iterable[Any]) -> Any:
    return functools.reduce(functools.partial(binary, cx, ast.Add), terms)


def _rows(matrix: SmallArray) -> Rows:
    return [matrix[row].elements for row in range(matrix.shape[0])]


@implements(np.dot, np.matmul)
@method_of(OPERANDS, "dot")
def _dot(cx: Context, a: Any, b: Any, /) -> Any:
    if isinstance(a, AnyTile) or isinstance(b, AnyTile):
        return binary(cx, ast.MatMult, a, b)
    a, b = (loaded(cx, each) if isinstance(each, tuple) else arrays.fresh(cx, each) for each in (a, b))
    shapes = [arrays.shape_of(cx, each) for each in (a, b)]
    if not all(shapes):
        cx.fail(f"this product takes vectors and matrices, not {describe(a)} and {describe(b)}; use `*`")
    if len(shapes[0]) == len(shapes[1]) == 1:
        return reductions.dot(cx, a, b)
    if len(shapes[0]) == 1:
        b = loaded(cx, b)
        a = loaded(cx, a, b.shape[0])
    else:
        a = loaded(cx, a)
        b = loaded(cx, b, a.shape[1])
    if a.shape[-1] != b.shape[0]:
        cx.fail(f"cannot multiply {describe(a)} by {describe(b)}")
    products = [
        _sum(cx, (binary(cx, ast.Mult, a.cells[i], b.cells[j]) for i, j in zip(row, column, strict=True)))
        for row in np.atleast_2d(a.layout)
        for column in np.atleast_2d(b.layout.T)
    ]
    return small_arrays.make(cx, products, (*a.shape[:-1], *b.shape[1:]))


@method_of(OPERANDS, "__matmul__")
def _matmul(cx: Context, left: Any, right: Any) -> Any:
    return _dot(cx, left, right) if arrays.is_operand(left) and arrays.is_operand(right) else NotImplemented


method_of(OPERANDS, "__rmatmul__")(lambda cx, right, left: _matmul(cx, left, right))


@method_of(OPERANDS, "__imatmul__")
def _matmul_in_place(cx: Context, left: Any, right: Any) -> Any:
    product = _matmul(cx, left, right)
    return product if product is NotImplemented else overwrite(cx, left, product)


def _difference_of_products(cx: Context, a: Any, b: Any, c: Any, d: Any) -> Any:
    return binary(cx, ast.Sub, binary(cx, ast.Mult, a, b), binary(cx, ast.Mult, c, d))


@implements(np.cross, np.linalg.cross)
def _cross(cx: Context, a: Any, b: Any) -> SmallArray:
    u, v = loaded(cx, a, 3), loaded(cx, b, 3)
    if u.shape[-1] != 3 or v.shape[-1] != 3:
        cx.fail(f"`np.cross` takes vectors of 3, or stacks of them, not {describe(u)} and {describe(v)}")
    left, right = arranged(cx, lambda both: np.broadcast_arrays(*both), (u.layout, v.layout))
    elements = [
        _difference_of_products(cx, u.cells[p[i]], v.cells[q[j]], u.cells[p[j]], v.cells[q[i]])
        for p, q in zip(np.atleast_2d(left), np.atleast_2d(right), strict=True)
        for i, j in ((1, 2), (2, 0), (0, 1))
    ]
    return small_arrays.make(cx, elements, left.shape)


@implements(np.outer)
def _outer(cx: Context, a: Any, b: Any) -> SmallArray:
    u, v = loaded(cx, a).elements, loaded(cx, b).elements
    return small_arrays.make(cx, [binary(cx, ast.Mult, x, y) for x in u for y in v], (len(u), len(v)))


@implements(np.trace)
@method_of(OPERANDS, "trace")
def _trace(cx: Context, a: Any) -> Any:
    if len((matrix := loaded(cx, a)).shape) != 2:
        cx.fail(f"expected a matrix, not {describe(matrix)}")
    return RULES[np.sum](cx, RULES[np.diag](cx, matrix))


def _inexact(cx: Context, array: SmallArray) -> SmallArray:
    """An array as floats, if it holds integers."""
    sample = array.cells[0]
    exact = not (numbers.is_float(sample) or is_complex(sample))
    result: SmallArray = binary(cx, ast.Mult, array, 1.0) if exact else array
    return result


def _square(cx: Context, a: Any) -> SmallArray:
    matrix = loaded(cx, a)
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        cx.fail(f"expected a square matrix, not {describe(matrix)}")
    return _inexact(cx, matrix)


@implements(np.linalg.det)
def _det(cx: Context, a: Any) -> Any:
    rows = _rows(_square(cx, a))

    @functools.cache
    def minor(columns: tuple[int, ...]) -> Any:
        """The determinant of these columns of the last rows, expanded along the first of them."""
        row = rows[-len(columns)]
        if len(columns) == 1:
            return row[columns[0]]
        total, *terms = (
            binary(cx, ast.Mult, row[column], minor(tuple(each for each in columns if each != column)))
            for column in columns
        )
        for position, term in enumerate(terms):
            total = binary(cx, ast.Add if position % 2 else ast.Sub, total, term)
        return total

    return minor(tuple(range(len(rows))))


def _magnitude(cx: Context, value: Any) -> Any:
    """The size by which a pivot is chosen. For a complex number it is LAPACK's, which needs no root."""
    return _sum(cx, (RULES[abs](cx, part) for part in (value.parts if is_complex(value) else [value])))


def _eliminate(cx: Context, rows: Rows) -> Rows:
    """Solves an augmented system by Gaussian elimination with partial pivoting."""
    count = len(rows)
    for k in range(count):
        for other in range(k + 1, count):
            sizes = [_magnitude(cx, rows[each][k]) for each in (other, k)]
            swaps = numbers.condition(cx, operators.compare(cx, ast.Gt, *sizes))
            cx.precision.tolerant.add(swaps)
            pairs = list(zip(rows[k][k:], rows[other][k:], strict=True))
            rows[k][k:] = [small_arrays.select(cx, swaps, b, a) for a, b in pairs]
            rows[other][k:] = [small_arrays.select(cx, swaps, a, b) for a, b in pairs]
        scale = binary(cx, ast.Div, 1, rows[k][k])
        rows[k][k + 1 :] = [binary(cx, ast.Mult, each, scale) for each in rows[k][k + 1 :]]
        for other in range(k + 1, count):
            _subtract_row(cx, rows[other], rows[k], k, k + 1)
    for k in reversed(range(count)):
        for other in range(k):
            _subtract_row(cx, rows[other], rows[k], k, count)
    return [row[count:] for row in rows]


def _subtract_row(cx: Context, row: list[Any], pivot_row: list[Any], pivot: int, first: int) -> None:
    for column in range(first, len(row)):
        row[column] = binary(cx, ast.Sub, row[column], binary(cx, ast.Mult, row[pivot], pivot_row[column]))


@implements(np.linalg.solve)
def _solve(cx: Context, a: Any, b: Any) -> SmallArray:
    matrix = _square(cx, a)
    count, right = matrix.shape[0], loaded(cx, b, matrix.shape[0])
    if right.shape[0] != count:
        cx.fail(f"cannot solve {describe(matrix)} for {describe(right)}")
    sample = binary(cx, ast.Mult, matrix.cells[0], right.cells[0])
    rows = [
        [
            small_arrays.like(cx, each, sample)
            for each in (*row, *(right.cells[at] for at in np.ravel(positions)))
        ]
        for row, positions in zip(_rows(matrix), right.layout, strict=True)
    ]
    return small_arrays.make(cx, [each for row in _eliminate(cx, rows) for each in row], right.shape)


@implements(np.linalg.cholesky)
def _cholesky(cx: Context, a: Any) -> Any:
    if is_complex((matrix := _square(cx, a)).cells[0]):
        cx.fail("in a kernel, `np.linalg.cholesky` takes a real matrix")
    return inlining.inline_own(cx, recipes.cholesky, [matrix])


@implements(np.linalg.inv)
def _inv(cx: Context, a: Any) -> SmallArray:
    matrix = _square(cx, a)
    ones = [small_arrays.like(cx, int(i == j), matrix.cells[0]) for i, j in np.ndindex(matrix.shape)]
    return _solve(cx, matrix, small_arrays.make(cx, ones, matrix.shape))
