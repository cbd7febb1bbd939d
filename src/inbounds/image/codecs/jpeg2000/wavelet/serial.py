"""The inverse wavelet for the CPU: a thread moves down a strip, in loops along rows that vectorise."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import Strip, WaveletAxis, WaveletLevel, matches_wavelet
from inbounds.image.codecs.jpeg2000.pixels import to_pixel
from inbounds.image.codecs.jpeg2000.wavelet.lifting import MAX_STAGES, LiftingFilter

STRIP_WIDTH = 256
STRIP_HEIGHT = 128

_MARGIN = MAX_STAGES  # The number of pairs on each side.
_PAIRS = STRIP_WIDTH // 2
_LINE = _PAIRS + 2 * _MARGIN


@ib.struct
class _SerialStripSynthesis:
    """Synthesises a strip two rows at a time, for one or more components of the same size."""

    filter: LiftingFilter
    strip: Strip
    x: WaveletAxis
    y: WaveletAxis
    pairs: int
    lines: ib.Array
    """The even and the odd samples of the row that is being synthesised, with margins."""
    rows: ib.Array
    held: ib.Array

    def __init__(self, dtype: ib.Const, level: WaveletLevel, strip: Strip, components: ib.Const) -> None:
        self.filter = LiftingFilter(dtype)
        self.strip, self.x, self.y = strip, level.x, level.y
        self.pairs = min(level.x.pairs - strip.x // 2, _PAIRS)
        self.lines = ib.local((2, _LINE), self.filter.number)
        self.rows = ib.local((components, 2, STRIP_WIDTH), self.filter.number)
        self.held = ib.local((components, 2 * self.filter.stages, STRIP_WIDTH), self.filter.number)
        values = self.held.reshape(-1)
        for index in range(len(values)):
            values[index] = 0  # Uninitialised values might be subnormal, which is slow.

    def feeds(self) -> tuple[ib.i32, ib.i32, int]:
        return self.filter.rows_to_feed(self.strip.y, min(self.strip.y + STRIP_HEIGHT, self.y.stop))

    def feed(self, bands: ib.Array, pitch: ib.i32, component: int, y: int) -> None:
        """Take in rows `y` and `y + 1`, and leave two earlier ones, finished, in `rows`."""
        rows, held = self.rows[component], self.held[component]
        self._across(rows[0], bands, pitch, ib.i32(y), 0)
        self._across(rows[1], bands, pitch, ib.i32(y + 1), 1)
        for x in range(2 * self.pairs):
            column = self.filter.push(
                tuple(held[k, x] for k in range(2 * self.filter.stages)), rows[0, x], rows[1, x]
            )
            rows[0, x], rows[1, x] = column[:2]
            for k, value in enumerate(column[2:]):
                held[k, x] = value

    def _across(self, row: ib.Array, bands: ib.Array, pitch: ib.i32, y: ib.i32, parity: ib.Const) -> None:
        even, odd = self.lines[0], self.lines[1]
        self._load(even, bands, pitch, y, 2 * parity)
        self._load(odd, bands, pitch, y, 2 * parity + 1)
        for stage in ib.unroll(range(self.filter.stages)):
            for i in range(1, self.pairs + 2 * _MARGIN):
                even[i] = self.filter.update(stage, even[i], odd[i - 1], odd[i])
            for i in range(self.pairs + 2 * _MARGIN - 1):
                odd[i] = self.filter.predict(stage, odd[i], even[i], even[i + 1])
        for i in range(self.pairs):
            row[2 * i], row[2 * i + 1] = even[_MARGIN + i], odd[_MARGIN + i]

    def _load(self, line: ib.Array, bands: ib.Array, pitch: ib.i32, y: ib.i32, orientation: ib.Const) -> None:
        parity = orientation % 2
        source = bands[orientation * pitch + self.y.entry(y)]
        exists = self.x.has(parity) & self.y.has(orientation // 2)
        first, count = self.strip.x // 2 - _MARGIN, self.pairs + 2 * _MARGIN
        # From `begin` on, `inside` entries of the line are in the sub-band; the others are mirrored.
        begin = max((self.x.first + 1 - parity >> 1) - first, 0)
        inside = min((self.x.end + 1 - parity >> 1) - first, count) - begin
        source_run, run = source[first + begin :][:inside], line[begin:][:inside]
        for i in range(inside):
            run[i] = self.filter.scaled(source_run[i], orientation, exists)
        for outside in range(count - inside):
            i = outside if outside < begin else outside + inside
            line[i] = self.filter.scaled(
                source[self.x.entry(ib.i32(2 * (first + i) + parity))], orientation, exists
            )

    def finished(self, fed: int) -> tuple[int, int]:
        """Return the range of the two `rows` that belong to the strip, after row `fed` was fed."""
        y = fed - 2 * self.filter.stages
        return max(max(self.strip.y, self.y.begin) - y, 0), min(self.y.stop - y, 2)

    def row(self, fed: int, k: int) -> int:
        """Return the target's row for `rows[k]`."""
        return int(fed - 2 * self.filter.stages + k - self.y.begin)

    def columns(self) -> tuple[int, int, int]:
        """Return the strip's first column in `rows` and in the target, and its number of columns."""
        begin = int(max(self.strip.x, self.x.begin))
        return (
            begin - self.strip.x,
            begin - self.x.begin,
            min(self.strip.x + STRIP_WIDTH, self.x.stop) - begin,
        )


@ib.kernel
def inverse_dwt(coefficients: ib.Array, levels: ib.Array, strips: ib.Array) -> None:
    """Synthesise one strip of a wavelet level per thread."""
    strip = strips[ib.global_id()].copy()
    level = levels[strip.owner].copy()
    if not matches_wavelet(level, coefficients):
        return
    synthesis = _SerialStripSynthesis(coefficients.dtype, level, strip, 1)
    skipped, first, count = synthesis.columns()
    bands, target = level.bands.of(coefficients), level.target.of(coefficients)[:, first:][:, :count]
    for fed in range(*synthesis.feeds()):
        synthesis.feed(bands, level.pitch, 0, fed)
        for k in range(*synthesis.finished(fed)):
            row, samples = target[synthesis.row(fed, k)], synthesis.rows[0, k, skipped:][:count]
            for x in range(count):
                row[x] = samples[x]


@ib.kernel
def inverse_dwt_to_pixels(
    pixels: ib.Array,
    coefficients: ib.Array,
    levels: ib.Array,
    outputs: ib.Array,
    strips: ib.Array,
    channels: ib.Const,
) -> None:
    """Synthesise the last level of all components of a tile, and write interleaved pixels."""
    strip = strips[ib.global_id()].copy()
    own = tuple(outputs[strip.owner + c].copy() for c in range(channels))
    if not matches_wavelet(own[0], coefficients):
        return
    synthesis = _SerialStripSynthesis(coefficients.dtype, levels[own[0].level].copy(), strip, channels)
    skipped, first, count = synthesis.columns()
    target = own[0].pixels.of(pixels)[:, first * channels :][:, : count * channels]
    for fed in range(*synthesis.feeds()):
        for c in range(channels):
            level = levels[outputs[strip.owner + c].level]
            synthesis.feed(level.bands.of(coefficients), level.pitch, c, fed)
        for k in range(*synthesis.finished(fed)):
            row = target[synthesis.row(fed, k)].reshape((count, channels))
            samples = synthesis.rows[:, k, skipped:][:, :count]
            for x in range(count):
                pixel = to_pixel(tuple(samples[c, x] for c in range(channels)), own, coefficients.dtype)
                for c, value in enumerate(pixel):
                    row[x, c] = value
