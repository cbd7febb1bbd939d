"""Undoes the reversible colour transforms of HP's encoder, which CharLS also has."""

import enum

import inbounds as ib


class ColorTransform(enum.IntEnum):
    NONE = 0
    HP1 = 1
    HP2 = 2
    HP3 = 3


@ib.function
def undo_color_transform(rows: ib.Array, transform: ib.i32) -> None:
    """The threads of a block share the pixels. The arithmetic wraps at the size of a sample."""
    half = 1 << rows.dtype.bits - 1
    for row in rows:
        for x in range(ib.thread_id(), len(row), ib.block_size()):
            first, second, third = tuple(ib.i32(row[x, c]) for c in range(3))
            if transform == ColorTransform.HP3:
                green = first - (second + third >> 2) + half // 2
                red, blue = third + green - half, second + green - half
            else:
                red, green = first + second - half & 2 * half - 1, second
                blue = third + (green if transform == ColorTransform.HP1 else red + green >> 1) - half
            row[x, 0], row[x, 1], row[x, 2] = red, green, blue
