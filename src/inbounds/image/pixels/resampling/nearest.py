"""Resampling without blending, for masks: an output is the sample in which its centre lies."""

import inbounds as ib
from inbounds.image.pixels.resampling.common import NO_CLASS, TensorSlot

ROWS = 8
"""The output rows of one block."""


@ib.kernel
def resample(
    out: ib.Array, pixels: ib.Array, all_params: ib.Array, affine: ib.Array, channels_last: bool
) -> None:
    """Axis 1 of the grid is the image, and axis 0 a band of its rows."""
    params = all_params[ib.block_id(1)].copy()
    slot = TensorSlot(out[params.slot], affine, params, channels_last, True)
    height, width, channels = slot.shape
    image = params.rows(pixels).reshape((params.height, params.width, params.channels))
    top = ib.i32(ib.block_id(0)) * ROWS
    rows = tuple(params.down.numerator(top + k) // params.down.denominator for k in range(ROWS))
    for x in range(ib.thread_id(), width, ib.block_size()):
        column = params.across.numerator(ib.i32(x)) // params.across.denominator
        for k in range(min(ROWS, height - top)):
            y, row = top + ib.i32(k), rows[k]
            is_inside = 0 <= row < params.height and 0 <= column < params.width
            pixel = image[row, column] if is_inside else image[0, 0]
            for c in range(channels):
                if is_inside and _is_copied(slot, pixels, c):
                    slot.store(y, ib.i32(x), c, _saturated(pixel[c], out))
                elif out.dtype == ib.i64 and is_inside and _is_blended(pixel, channels):
                    slot.store(y, ib.i32(x), c, NO_CLASS)
                else:
                    sample = slot.channel(pixel, ib.f32(1), c)
                    slot.put(y, ib.i32(x), c, sample, ib.f32(1) if is_inside else ib.f32(0))


@ib.function
def _is_copied(slot: TensorSlot, pixels: ib.Array, c: int) -> bool:
    """Return whether a channel is to stay as it is, but has more bits than `put` would keep."""
    given, wanted, params = pixels.dtype, slot.target.dtype, slot.params
    if given.itemsize < 4 or wanted.itemsize < 4 or (given.is_float and not wanted.is_float):
        return False
    is_unscaled = params.gain == 1 and params.white == 0 and slot.affine[c, 0] == 1 and slot.affine[c, 1] == 0
    return bool(is_unscaled and (params.channels == slot.shape[2] or params.channels > 4))


@ib.function
def _is_blended(pixel: ib.Array, channels: ib.i32) -> bool:
    return bool(channels < 3 <= len(pixel) <= 4 and (pixel[0] != pixel[1] or pixel[1] != pixel[2]))


@ib.function
def _saturated(sample: ib.Number, out: ib.Array) -> ib.Number:
    return sample if out.dtype.is_float else min(max(int(sample), out.dtype.min), out.dtype.max)
