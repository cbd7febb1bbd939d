"""The inverse wavelet for a GPU: a warp moves down a strip, with rows in registers and shuffles across.

Each lane has four neighbouring columns. The first and the last lane only supply their neighbours.
"""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import Strip, WaveletAxis, WaveletLevel, matches_wavelet
from inbounds.image.codecs.jpeg2000.pixels import to_pixel
from inbounds.image.codecs.jpeg2000.rect_writer import RectWriter
from inbounds.image.codecs.jpeg2000.wavelet.lifting import LiftingFilter

WARPS = 4
STRIP_HEIGHT = 32

_COLUMNS = 4
STRIP_WIDTH = 30 * _COLUMNS

_Row = tuple[tuple[ib.Number, ...], ...]
"""A lane's coefficients of one row, by component."""


@ib.struct
class _WarpStripSynthesis:
    """Synthesises one lane's columns of a strip, for one or more components of the same size."""

    filter: LiftingFilter
    bands: tuple[ib.Array, ...]
    pitches: tuple[ib.i32, ...]
    """Each component's four sub-bands, one below the other, and the rows from each sub-band to the next."""
    x: WaveletAxis
    y: WaveletAxis
    column: ib.i32
    """The lane's first column in the level's target."""
    entries: tuple[ib.i32, ...]
    held: tuple[tuple[ib.Number, ...], ...]
    stop: ib.i32
    """The end of the rows to feed."""
    loaded: tuple[_Row, ...]
    """The next two rows. Their loads complete while the last two are synthesised."""

    def __init__(self, coefficients: ib.Array, levels: tuple[WaveletLevel, ...], strip: Strip) -> None:
        self.filter = LiftingFilter(coefficients.dtype)
        self.x, self.y = levels[0].x, levels[0].y
        height, width = self.y.pairs, self.x.pairs
        self.pitches = tuple(level.pitch for level in levels)
        for pitch in self.pitches:
            assert pitch > 0
        self.bands = tuple(
            level.bands.of(coefficients)[: 3 * int(level.pitch) + height, :width] for level in levels
        )
        first = strip.x + _COLUMNS * (ib.i32(ib.lane_id()) - 1)
        self.column = first - self.x.begin
        self.entries = tuple(self.x.entry(first + k) for k in range(_COLUMNS))
        for entry in self.entries:
            assert 0 <= entry < width
        self.held = ((self.filter.number(0),) * (2 * self.filter.stages),) * (_COLUMNS * len(levels))
        start, self.stop, _ = self.feeds(strip)
        self.loaded = self._load(start)

    def feeds(self, strip: Strip) -> tuple[ib.i32, ib.i32, int]:
        return self.filter.rows_to_feed(strip.y, min(strip.y + STRIP_HEIGHT, self.y.stop))

    def feed(self, y: ib.i32) -> tuple[ib.i32, tuple[ib.Number, ...], tuple[ib.Number, ...]]:
        """Take in rows `y` and `y + 1`.

        Return an earlier row's number, and that row and the next, finished.
        """
        rows = self._scaled(True)
        if min(self.x.length, self.y.length) == 1:
            rows = self._scaled(False)
        if y + 2 < self.stop:
            self.loaded = self._load(y + 2)
        even, odd = tuple(self._synthesise(row) for row in rows)
        columns = tuple(self.filter.push(self.held[k], even[k], odd[k]) for k in range(len(even)))
        self.held = tuple(column[2:] for column in columns)
        upper, lower = tuple(column[0] for column in columns), tuple(column[1] for column in columns)
        return y - 2 * self.filter.stages, upper, lower

    def _load(self, y: ib.i32) -> tuple[_Row, ...]:
        rows = self.y.entry(y), self.y.entry(y + 1)
        for row in rows:
            assert 0 <= row < self.y.pairs
        return tuple(
            tuple(
                tuple(bands[(2 * j + k % 2) * int(pitch) + rows[j], self.entries[k]] for k in range(_COLUMNS))
                for bands, pitch in zip(self.bands, self.pitches, strict=True)
            )
            for j in range(2)
        )

    def _scaled(self, is_whole: ib.Const) -> tuple[_Row, ...]:
        """Scale the loaded rows. All four sub-bands exist, unless the level is one sample wide or high."""
        return tuple(
            tuple(
                tuple(
                    self.filter.scaled(
                        samples[k], 2 * j + k % 2, is_whole or self.x.has(k % 2) & self.y.has(j)
                    )
                    for k in range(_COLUMNS)
                )
                for samples in self.loaded[j]
            )
            for j in range(2)
        )

    def _synthesise(self, components: _Row) -> tuple[ib.Number, ...]:
        row: tuple[ib.Number, ...] = ()
        for samples in components:
            row = (*row, *self._across(samples))
        return row

    def _across(self, samples: tuple[ib.Number, ...]) -> tuple[ib.Number, ...]:
        a, b, c, d = samples
        for stage in ib.unroll(range(self.filter.stages)):
            a = self.filter.update(stage, a, ib.warp.shuffle_up(d, 1), b)
            c = self.filter.update(stage, c, b, d)
            b = self.filter.predict(stage, b, a, c)
            d = self.filter.predict(stage, d, c, ib.warp.shuffle_down(a, 1))
        return a, b, c, d


@ib.function
def _is_finished(y: ib.i32, strip: Strip) -> ib.Number:
    return y >= strip.y and 0 < ib.lane_id() < 31


@ib.kernel(max_registers=255)  # Left to choose, the assembler saves registers by loading late.
def inverse_dwt(coefficients: ib.Array, levels: ib.Array, strips: ib.Array) -> None:
    """Synthesise one strip of a wavelet level per warp."""
    index = ib.global_id() // 32
    if index >= len(strips):
        return
    strip = strips[index].copy()
    level = levels[strip.owner].copy()
    if not matches_wavelet(level, coefficients):
        return
    synthesis = _WarpStripSynthesis(coefficients, (level,), strip)
    writer = RectWriter(coefficients, level.target)
    for fed in range(*synthesis.feeds(strip)):
        y, upper, lower = synthesis.feed(ib.i32(fed))
        if _is_finished(y, strip):
            writer.put(y - level.y.begin, synthesis.column, upper)
            writer.put(y - level.y.begin + 1, synthesis.column, lower)


@ib.kernel(max_registers=168)  # Three blocks then fit on a multiprocessor.
def inverse_dwt_to_pixels(
    pixels: ib.Array,
    coefficients: ib.Array,
    levels: ib.Array,
    outputs: ib.Array,
    strips: ib.Array,
    channels: ib.Const,
) -> None:
    """Synthesise the last level of all components of a tile, and write interleaved pixels."""
    index = ib.global_id() // 32
    if index >= len(strips):
        return
    strip = strips[index].copy()
    own = tuple(outputs[strip.owner + c].copy() for c in range(channels))
    if not matches_wavelet(own[0], coefficients):
        return
    synthesis = _WarpStripSynthesis(coefficients, tuple(levels[output.level].copy() for output in own), strip)
    writer = RectWriter(pixels, own[0].pixels)
    for fed in range(*synthesis.feeds(strip)):
        y, upper, lower = synthesis.feed(ib.i32(fed))
        if _is_finished(y, strip):
            for parity, row in enumerate((upper, lower)):
                run: tuple[ib.i32, ...] = ()
                for k in ib.unroll(range(_COLUMNS)):
                    run = (*run, *to_pixel(row[k::_COLUMNS], own, coefficients.dtype))
                writer.put(y - synthesis.y.begin + parity, synthesis.column * channels, run)
