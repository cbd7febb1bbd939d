"""The GPU's form: a thread filters a few output pixels of one column straight from the image.

It filters each row of the image once for all its outputs.
"""

import inbounds as ib
from inbounds.image.pixels.resampling.slots import Slot, Taps

ROWS = 4
GROUP = 4
"""The most channels in one pass."""


@ib.kernel(max_registers=64)
def resample(
    out: ib.Array, pixels: ib.Array, jobs: ib.Array, affine: ib.Array, channels_last: bool, common: ib.Const
) -> None:
    """Axis 1 of the grid is the job. `common` is None, or the channels of every job, up to `GROUP`."""
    job = jobs[ib.block_id(1)].copy()
    if common is not None:
        job.channels = common
    slot = Slot(out[job.slot], affine, job, channels_last)
    height, width, channels = slot.shape
    band, x = tuple(ib.i32(each) for each in divmod(ib.global_id(0), width))
    image = job.rows(pixels).reshape((job.height, job.width, job.channels))
    across = Taps(x, job.width, width)
    downs = tuple(Taps(min(ROWS * band + k, height - 1), job.height, height) for k in range(ROWS))
    for first in range(0, channels if common is None else 1, GROUP):
        picks = tuple(min(ib.i32(first) + k, job.channels - 1) for k in range(common or GROUP))
        for row, (*sums, total) in enumerate(_filter(image, picks, downs, across)):
            y, padded = ROWS * band + row, (*sums, *(ib.f32(0),) * (GROUP - len(sums)))
            for k in ib.unroll(range(GROUP)):
                if y < height and first + k < channels:
                    slot.put(y, x, first + k, slot.channel(padded, 1 / total, k))


@ib.function
def _filter(
    image: ib.Array, picks: tuple[ib.i32, ...], downs: tuple[Taps, ...], across: Taps
) -> tuple[tuple[ib.f32, ...], ...]:
    """For each output, the weighted sums of some channels, and last that of the weights."""
    zeros = (ib.f32(0),) * (len(picks) + 1)
    sums, columns = (zeros,) * ROWS, image[:, across.first : across.end]
    for y in range(downs[0].first, downs[-1].end):
        line, pixels = zeros, columns[y]
        for x in range(len(pixels)):
            samples = (*tuple(ib.f32(pixels[x, pick]) for pick in picks), ib.f32(1))
            line = _add(line, samples, across.weight(across.first + x))
        sums = tuple(
            _add(sums[k], line, downs[k].weight(y) if downs[k].first <= y < downs[k].end else 0.0)
            for k in range(ROWS)
        )
    return sums


@ib.function
def _add(sums: tuple[ib.f32, ...], terms: tuple[ib.f32, ...], weight: ib.f32) -> tuple[ib.f32, ...]:
    return tuple(ib.fma(terms[k], weight, sums[k]) for k in range(len(sums)))
