"""The forward DCT of Loeffler, Ligtenberg and Moschytz, rounded as in libjpeg's accurate integer method."""

import math

import inbounds as ib

_FRACTION = 13
_GUARD = 2  # The extra bits of precision that the row pass keeps for the column pass.


def _cosine_sum(*terms: int) -> int:
    """Return the fixed-point sum of √2·cos(kπ/16) over the terms k, subtracted where k is negative."""
    total = sum(math.copysign(math.cos(abs(k) * math.pi / 16), k) for k in terms)
    return round(math.sqrt(2) * total * (1 << _FRACTION))


_EVEN = _cosine_sum(6), _cosine_sum(2, -6), _cosine_sum(-2, -6)
_ODD_ALONE = (
    _cosine_sum(1, 3, -5, -7),
    _cosine_sum(1, 3, 5, -7),
    _cosine_sum(1, 3, -5, 7),
    _cosine_sum(-1, 3, 5, -7),
)
_ODD_PAIRED = _cosine_sum(7, -3), _cosine_sum(-1, -3), _cosine_sum(-3, -5), _cosine_sum(5, -3)
_ODD_SHARED = _cosine_sum(3)


@ib.function
def row_pass(samples: tuple[ib.i32, ...]) -> tuple[ib.i32, ...]:
    """Level-shift and transform a row of eight samples from 0 to 255."""
    first, *others = _transform(samples, _FRACTION - _GUARD)
    return first - (8 * 128 << _GUARD), *others


@ib.function
def column_pass(rows: tuple[ib.i32, ...]) -> tuple[ib.i32, ...]:
    """Transform a column of the row pass's results. Return eight times the coefficients of T.81."""
    return _transform(rows, _FRACTION + _GUARD)


@ib.function
def _transform(x: tuple[ib.i32, ...], shift: ib.Const) -> tuple[ib.i32, ...]:
    even = _even(*(x[k] + x[7 - k] for k in range(4)))
    odd = _odd(*(x[k] - x[7 - k] for k in range(4)))
    return tuple((even, odd)[k % 2][k // 2] + (1 << shift - 1) >> shift for k in range(8))


@ib.function
def _even(a: ib.i32, b: ib.i32, c: ib.i32, d: ib.i32) -> tuple[ib.i32, ...]:
    """Return frequencies 0, 2, 4 and 6, given the sums of mirrored inputs."""
    outer, inner = a - d, b - c
    shared = (outer + inner) * _EVEN[0]
    return (
        (a + d) + (b + c) << _FRACTION,
        shared + outer * _EVEN[1],
        (a + d) - (b + c) << _FRACTION,
        shared + inner * _EVEN[2],
    )


@ib.function
def _odd(a: ib.i32, b: ib.i32, c: ib.i32, d: ib.i32) -> tuple[ib.i32, ...]:
    """Return frequencies 1, 3, 5 and 7, given the differences of mirrored inputs."""
    shared = ((a + c) + (b + d)) * _ODD_SHARED
    ad, bc = (a + d) * _ODD_PAIRED[0], (b + c) * _ODD_PAIRED[1]
    bd, ac = (b + d) * _ODD_PAIRED[2] + shared, (a + c) * _ODD_PAIRED[3] + shared
    return (
        a * _ODD_ALONE[0] + ad + ac,
        b * _ODD_ALONE[1] + bc + bd,
        c * _ODD_ALONE[2] + bc + ac,
        d * _ODD_ALONE[3] + ad + bd,
    )
