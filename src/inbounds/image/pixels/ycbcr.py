"""Chroma upsampling and YCbCr to RGB, with the filters and the rounding of libjpeg, for every format."""

import inbounds as ib

_ONE = 1 << 16
_RED_CR, _GREEN_CB, _GREEN_CR, _BLUE_CB = (round(each * _ONE) for each in (1.402, 0.34414, 0.71414, 1.772))


@ib.function
def interpolated_axes(dx: ib.Number, dy: ib.Number, width: ib.Number) -> tuple[bool, bool]:
    """Whether a component of this subsampling and width is interpolated across, and whether down.

    Along any other axis its samples are replicated.
    """
    is_interpolated = dy <= 2 and (dx == 1 or (dx == 2 and width > 2))
    return is_interpolated and dx == 2, is_interpolated and dy == 2


@ib.function
def rounding_bias(across: bool, down: bool, x: ib.Number, y: ib.Number) -> ib.i32:
    """For `interpolate` at this pixel. Halves go up and down by turns, so that the picture keeps its mean."""
    if across and down:
        return 8 - ib.i32(x & 1)
    return 4 + 4 * ib.i32((x if across else y) & 1)


@ib.function
def weigh(near: ib.Number, far: ib.Number) -> ib.Number:
    """The triangle filter along one axis, times 4: a pixel is a quarter of the way from `near` to `far`."""
    return 3 * near + far


@ib.function
def interpolate(near: ib.Number, far: ib.Number, bias: ib.i32) -> ib.Number:
    """A pixel from two columns, each made by `weigh`. Without a neighbour, a sample is its own."""
    return weigh(near, far) + bias >> 4


@ib.function
def to_rgb(
    luma: ib.Number, cb: ib.Number, cr: ib.Number, low: ib.Number, high: ib.Number
) -> tuple[ib.Number, ...]:
    """`cb` and `cr` are centred on 0, and their type has room for 17 more bits."""
    changes = _RED_CR * cr, -_GREEN_CB * cb - _GREEN_CR * cr, _BLUE_CB * cb
    return tuple(min(max(luma + (change + _ONE // 2 >> 16), low), high) for change in changes)
