"""Resampling for GPUs: a thread computes a few output pixels of one column, straight from the image.

The thread filters each row of the image once for all its outputs.
"""

import inbounds as ib
from inbounds.image.pixels.resampling.common import FilterTaps, TensorSlot

ROWS = 4
"""The output rows of one thread."""
CHANNELS_PER_PASS = 4


@ib.kernel(max_registers=64)
def resample(
    out: ib.Array,
    pixels: ib.Array,
    all_params: ib.Array,
    affine: ib.Array,
    channels_last: bool,
    has_window: ib.Const,
    uniform_channels: ib.Const,
) -> None:
    """Axis 1 of the grid is the image.

    `uniform_channels` is the channel count of all the images, if they have one of up to `CHANNELS_PER_PASS`.
    """
    params = all_params[ib.block_id(1)].copy()
    if uniform_channels is not None:
        params.channels = uniform_channels
    slot = TensorSlot(out[params.slot], affine, params, channels_last, has_window)
    height, width, channels = slot.shape
    band, x = tuple(ib.i32(each) for each in divmod(ib.global_id(0), width))
    image = params.rows(pixels).reshape((params.height, params.width, params.channels))
    across, downs = slot.across(x), tuple(slot.down(min(ROWS * band + k, height - 1)) for k in range(ROWS))
    for first in range(0, channels if uniform_channels is None else 1, CHANNELS_PER_PASS):
        picks = tuple(
            min(ib.i32(first) + k, params.channels - 1) for k in range(uniform_channels or CHANNELS_PER_PASS)
        )
        for row, (*sums, total) in enumerate(_filter(image, picks, downs, across)):
            y, padded = ROWS * band + row, (*sums, *(ib.f32(0),) * (CHANNELS_PER_PASS - len(sums)))
            for k in ib.unroll(range(CHANNELS_PER_PASS)):
                if y < height and first + k < channels:
                    coverage = downs[row].coverage * across.coverage
                    slot.put(y, x, first + k, slot.channel(padded, 1 / total, k), coverage)


@ib.function
def _filter(
    image: ib.Array, picks: tuple[ib.i32, ...], downs: tuple[FilterTaps, ...], across: FilterTaps
) -> tuple[tuple[ib.f32, ...], ...]:
    """Return, for each output row, the picked channels' weighted sums and then the sum of the weights."""
    zeros = (ib.f32(0),) * (len(picks) + 1)
    sums, columns = (zeros,) * ROWS, image[:, across.first : across.end]
    for y in range(downs[0].first, downs[-1].end):
        line, pixels = zeros, columns[y]
        for x in range(len(pixels)):
            samples = (*tuple(ib.f32(pixels[x, pick]) for pick in picks), ib.f32(1))
            line = _add(line, samples, across.weight(across.first + x))
        sums = tuple(
            _add(sums[k], line, downs[k].weight(y)) if downs[k].first <= y < downs[k].end else sums[k]
            for k in range(ROWS)
        )
    return sums


@ib.function
def _add(sums: tuple[ib.f32, ...], terms: tuple[ib.f32, ...], weight: ib.f32) -> tuple[ib.f32, ...]:
    return tuple(ib.fma(terms[k], weight, sums[k]) for k in range(len(sums)))
