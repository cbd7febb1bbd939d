"""Chroma upsampling and YCbCr to RGB, with the filters and the rounding of libjpeg, for every format."""

import inbounds as ib

_ONE = 1 << 16
_RED_CR, _GREEN_CB, _GREEN_CR, _BLUE_CB = (round(each * _ONE) for each in (1.402, 0.34414, 0.71414, 1.772))


@ib.function
def interpolated_axes(dx: ib.Number, dy: ib.Number, width: ib.Number) -> tuple[bool, bool]:
    """Return whether a component of this subsampling and width is interpolated across, and whether down.

    Along any other axis its samples are replicated.
    """
    is_interpolated = dy <= 2 and (dx == 1 or (dx == 2 and width > 2))
    return is_interpolated and dx == 2, is_interpolated and dy == 2


@ib.function
def rounding_bias(across: bool, down: bool, x: ib.Number, y: ib.Number) -> ib.i32:
    """Return the bias for `interpolate` at a pixel. Halves round up and down by turns, to keep the mean."""
    if across and down:
        return 8 - ib.i32(x & 1)
    return 4 + 4 * ib.i32((x if across else y) & 1)


@ib.function
def weigh(near: ib.Number, far: ib.Number) -> ib.Number:
    """Apply the triangle filter, times 4, along one axis: a pixel is a quarter of the way to `far`."""
    return 3 * near + far


@ib.function
def interpolate(near: ib.Number, far: ib.Number, bias: ib.i32) -> ib.Number:
    """Return a pixel from two columns that `weigh` has made. At an edge, pass the same one twice."""
    return weigh(near, far) + bias >> 4


@ib.function
def to_rgb(
    luma: ib.Number, cb: ib.Number, cr: ib.Number, low: ib.Number, high: ib.Number
) -> tuple[ib.Number, ...]:
    """Return (R, G, B), clamped. `cb` and `cr` are centred on 0, in a type with room for 17 more bits."""
    changes = _RED_CR * cr, -_GREEN_CB * cb - _GREEN_CR * cr, _BLUE_CB * cb
    return tuple(min(max(luma + (change + _ONE // 2 >> 16), low), high) for change in changes)
