"""Functions of Python and NumPy that are written in the language. Their rules inline them."""

import math
from typing import Any

import numpy as np

from inbounds.language.control import unroll
from inbounds.language.function import function


@function
def counted(iterable: Any, start: Any) -> Any:
    for item in iterable:
        yield start, item
        start += 1


@function
def filtered(test: Any, iterable: Any, /) -> Any:
    for item in iterable:
        if item if test is None else test(item):
            yield item


@function
def product(first: Any, second: Any, third: Any = None, /) -> Any:
    for a in first:
        for b in second:
            if third is None:
                yield a, b
            else:
                for c in third:
                    yield a, b, c


@function
def isclose(a: Any, b: Any, rel_tol: Any, abs_tol: Any) -> Any:
    gap = abs(1.0 * a - b)
    return a == b or (math.isfinite(gap) and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


@function
def searchsorted(v: Any, a: Any, side: Any) -> Any:
    """The place of one number in a sorted array. NaN counts as the greatest number."""
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        item = a[middle]
        if (item < v or (v != v and item == item)) if side == "left" else (item <= v or v != v):
            low = middle + 1
        else:
            high = middle
    return low


@function
def interp(x: Any, xp: Any, fp: Any, left: Any, right: Any) -> Any:
    assert len(xp) == len(fp), "`xp` and `fp` have different lengths"
    after = searchsorted(x, xp, "right")
    low, high = max(after - 1, 0), min(after, len(xp) - 1)
    first = 1.0 * fp[low]
    if x != x:
        return first + x
    if after == 0:
        return first if left is None else left
    if x == xp[low]:
        return first
    if after == len(xp):
        return first if right is None else right
    return (1.0 * fp[high] - first) / (1.0 * xp[high] - xp[low]) * (x - xp[low]) + first


@function
def cholesky(a: Any) -> Any:
    low = np.tril(a)
    for j in unroll(range(len(a))):
        for i in unroll(range(j, len(a))):
            rest = low[i, j] - sum([low[i, k] * low[j, k] for k in range(j)])
            low[i, j] = np.sqrt(rest) if i == j else rest / low[j, j]
    return low


@function
def first_item(iterator: Any, default: Any) -> Any:
    for item in iterator:
        return item
    return default


@function
def median(a: Any) -> Any:
    ordered = np.sort(a, None)
    middle = ordered[(a.size - 1) // 2 : a.size // 2 + 1].mean()
    return middle if ordered[-1] == ordered[-1] else math.nan


@function
def taken(a: Any, indices: Any) -> Any:
    return np.array([a[index] for index in tuple(indices)])
