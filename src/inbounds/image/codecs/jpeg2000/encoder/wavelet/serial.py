"""The forward wavelet for the CPU: a thread moves down a strip, in loops along rows that vectorise."""

from typing import Any

import inbounds as ib
from inbounds.image.codecs.jpeg2000.encoder.wavelet.level_io import LevelInput, Quantiser, even_sign
from inbounds.image.codecs.jpeg2000.wavelet.lifting import MAX_STAGES, LiftingFilter
from inbounds.image.codecs.jpeg2000.wavelet.serial import STRIP_HEIGHT, STRIP_WIDTH

_MARGIN = 2 * MAX_STAGES  # The number of samples on each side.
_LINE = STRIP_WIDTH + 2 * _MARGIN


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
    strip, filter = strips[ib.global_id()].copy(), LiftingFilter(coefficients.dtype)
    source = LevelInput.of(strip, coefficients, pixels, levels, outputs, channels)
    level = source.levels[0]
    quantiser = Quantiser.of(factors, level.image)
    pairs = min(level.x.pairs - strip.x // 2, STRIP_WIDTH // 2)
    results = quantiser.target(coefficients)
    targets = tuple(each.bands.of(results)[:, strip.x >> 1 :][:, :pairs] for each in source.levels)
    count = 2 * pairs + 2 * _MARGIN
    rows, halves = ib.local((2, channels, _LINE), filter.number), ib.local((2, _LINE // 2), filter.number)
    held = ib.local((channels, 2 * filter.stages, _LINE), filter.number)
    values = held.reshape(-1)
    for index in range(len(values)):
        values[index] = 0  # Uninitialised values might be subnormal, which is slow.

    for fed in range(*filter.rows_to_feed(strip.y, min(strip.y + STRIP_HEIGHT, level.y.end))):
        for parity in range(2):
            _load(rows[parity, :, :count], source, ib.i32(fed - parity), strip.x - _MARGIN)
        y = fed - 2 * filter.stages
        for c in range(channels):
            _lift_columns(filter, rows[:, c, :count], held[c, :, :count], even_sign(level.y, filter.number))
            if y < strip.y:
                continue
            bands = targets[c][y >> 1 :]
            for parity in ib.unroll(range(2)):
                _lift_row(filter, halves[:, : count // 2], rows[parity, c], even_sign(level.x, filter.number))
                for band in (2 * parity, 2 * parity + 1):
                    target, line = bands[band * level.pitch], halves[band % 2, _MARGIN // 2 :][:pairs]
                    for i in range(pairs):
                        target[i] = quantiser.applied(filter.unscaled(line[i], band), band)


@ib.function
def _load(lines: ib.Array, source: LevelInput, y: ib.i32, first: ib.i32) -> None:
    """Fill a line for each component, from column `first` on."""
    axis, row, count = source.levels[0].x, source.row(y), lines.shape[1]
    begin = max(axis.first - first, 0)  # From `begin` on, `inside` columns need no mirroring.
    inside = min(axis.end - first, count) - begin
    run, targets = row[first + begin - axis.first :][:inside], lines[:, begin:][:, :inside]
    for i in range(inside):
        for c, value in enumerate(source.samples(run, i)):
            targets[c, i] = value
    for outside in range(count - inside):
        i = outside if outside < begin else outside + inside
        for c, value in enumerate(source.samples(row, axis.mirrored(ib.i32(first + i)))):
            lines[c, i] = value


@ib.function
def _lift_columns(filter: LiftingFilter, rows: ib.Array, held: ib.Array, sign: ib.Number) -> None:
    """Lift vertically: an even row and the odd row above it become an earlier low-pass and high-pass row."""
    for x in range(rows.shape[1]):
        column = filter.split(
            tuple(held[k, x] for k in range(2 * filter.stages)), rows[1, x], rows[0, x] * sign
        )
        rows[0, x], rows[1, x] = column[:2]
        for k, value in enumerate(column[2:]):
            held[k, x] = value


@ib.function
def _lift_row(filter: LiftingFilter, halves: ib.Array, row: ib.Array, sign: ib.Number) -> None:
    even, odd = halves[0], halves[1]
    for i in range(len(even)):
        even[i], odd[i] = row[2 * i] * sign, row[2 * i + 1]
    for stage in ib.unroll(reversed(range(filter.stages))):
        for i in range(len(even) - 1):
            odd[i] = filter.predict(stage, odd[i], even[i], even[i + 1], -1)
        for i in range(1, len(even)):
            even[i] = filter.update(stage, even[i], odd[i - 1], odd[i], -1)
