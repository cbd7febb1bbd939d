"""The forward wavelet for a GPU: a warp moves down a strip, with rows in registers and shuffles across.

Each lane has four neighbouring columns. The first and the last lane only supply their neighbours.
"""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpeg2000.encoder.wavelet.level_io import LevelInput, Quantiser, even_sign
from inbounds.image.codecs.jpeg2000.rect_writer import RectWriter
from inbounds.image.codecs.jpeg2000.wavelet.lifting import LiftingFilter
from inbounds.image.codecs.jpeg2000.wavelet.warp import STRIP_HEIGHT

_COLUMNS = 4


@ib.kernel
def forward_dwt(
    coefficients: ib.Array,
    pixels: Any,
    levels: ib.Array,
    outputs: ib.Array,
    strips: ib.Array,
    factors: Any,
    channels: ib.Const,
) -> None:
    """Transform one level. Given `pixels` it does a tile's first level, and given `factors` it quantises."""
    index = ib.global_id() // 32
    if index >= len(strips):
        return
    strip, filter = strips[index].copy(), LiftingFilter(coefficients.dtype)
    source = LevelInput.of(strip, coefficients, pixels, levels, outputs, channels)
    level = source.levels[0]
    quantiser = Quantiser.of(factors, level.image)
    writers = tuple(RectWriter(quantiser.target(coefficients), each.bands) for each in source.levels)
    first = strip.x + _COLUMNS * (ib.i32(ib.lane_id()) - 1)
    places = tuple(level.x.mirrored(first + k) for k in range(_COLUMNS))
    x_sign, y_sign = even_sign(level.x, filter.number), even_sign(level.y, filter.number)
    held = ((filter.number(0),) * (2 * filter.stages),) * (_COLUMNS * channels)

    for fed in range(*filter.rows_to_feed(strip.y, min(strip.y + STRIP_HEIGHT, level.y.end))):
        odd, even = _samples(source, ib.i32(fed - 1), places), _samples(source, ib.i32(fed), places)
        columns = tuple(filter.split(held[k], odd[k], even[k] * y_sign) for k in range(len(held)))
        held = tuple(column[2:] for column in columns)
        y = ib.i32(fed) - 2 * filter.stages
        if y < strip.y:
            continue
        for c, writer in enumerate(writers):
            for parity in ib.unroll(range(2)):
                line = _lift_row(filter, tuple(column[parity] for column in columns[c::channels]), x_sign)
                if 0 < ib.lane_id() < 31:
                    for band in (2 * parity, 2 * parity + 1):
                        pair = tuple(
                            quantiser.applied(filter.unscaled(v, band), band) for v in line[band % 2 :: 2]
                        )
                        writer.put(band * level.pitch + (y >> 1), first >> 1, pair)


@ib.function
def _samples(source: LevelInput, y: ib.i32, places: tuple[ib.i32, ...]) -> tuple[ib.Number, ...]:
    """Return the lane's samples of a row, pixel by pixel."""
    row = source.row(y)
    samples: tuple[ib.Number, ...] = ()
    for place in places:
        samples = (*samples, *source.samples(row, place))
    return samples


@ib.function
def _lift_row(
    filter: LiftingFilter, samples: tuple[ib.Number, ...], sign: ib.Number
) -> tuple[ib.Number, ...]:
    a, b, c, d = samples[0] * sign, samples[1], samples[2] * sign, samples[3]
    for stage in ib.unroll(reversed(range(filter.stages))):
        b = filter.predict(stage, b, a, c, -1)
        d = filter.predict(stage, d, c, ib.warp.shuffle_down(a, 1), -1)
        a = filter.update(stage, a, ib.warp.shuffle_up(d, 1), b, -1)
        c = filter.update(stage, c, b, d, -1)
    return a, b, c, d
