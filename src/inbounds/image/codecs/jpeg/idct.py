"""The integer inverse DCT at full and reduced sizes, which matches libjpeg's accurate method bit for bit.

At full size it is the factorisation of Loeffler, Ligtenberg and Moschytz, with constants of 13 fractional
bits. A reduced sample is the mean of the samples that it replaces.
"""

import math

import inbounds as ib
from inbounds.image.codecs.jpeg.standard import ZIGZAG

_BITS = 13
_WORDS = {1: ib.u8, 2: ib.u16, 4: ib.u32, 8: ib.u64, 16: ib.u64}

COLUMNS = tuple(tuple(ZIGZAG.index(8 * row + column) for row in range(8)) for column in range(8))
"""The zig-zag indices of the coefficients in each column of a block."""


def _cosine_sum(*multiples: int) -> int:
    """Return the fixed-point sum of sqrt(2) cos(k pi / 16) over each k, subtracted where k is negative."""
    terms = (math.copysign(math.sqrt(2), k) * math.cos(k * math.pi / 16) for k in multiples)
    return round(sum(terms) * (1 << _BITS))


def _mean_weights(size: int, sample: int) -> tuple[int, ...]:
    """Return the weights of the eight inputs in a reduced sample, times the number of samples it replaces."""
    replaced = range(sample * 8 // size, (sample + 1) * 8 // size)
    return len(replaced) << _BITS, *(_cosine_sum(*(u * (2 * n + 1) for n in replaced)) for u in range(1, 8))


_MEANS = {size: tuple(_mean_weights(size, sample) for sample in range(size)) for size in (2, 4)}
_C3, _C6, _C2_MINUS_C6, _C2_PLUS_C6 = _cosine_sum(3), _cosine_sum(6), _cosine_sum(2, -6), _cosine_sum(2, 6)
_PAIRS = _cosine_sum(3, -7), _cosine_sum(1, 3), _cosine_sum(3, 5), _cosine_sum(3, -5)
_SINGLES = (
    _cosine_sum(1, 3, -5, -7),
    _cosine_sum(1, 3, 5, -7),
    _cosine_sum(1, 3, -5, 7),
    _cosine_sum(-1, 3, 5, -7),
)


@ib.function
def _butterflies(x: tuple[ib.i32, ...], offset: ib.Const) -> tuple[ib.i32, ...]:
    rotated = (x[2] + x[6]) * _C6
    outer, inner = rotated + x[2] * _C2_MINUS_C6, rotated - x[6] * _C2_PLUS_C6
    total, difference = (x[0] + x[4] << _BITS) + offset, (x[0] - x[4] << _BITS) + offset
    even = total + outer, difference + inner, difference - inner, total - outer

    common = (x[1] + x[3] + x[5] + x[7]) * _C3
    of_1_7, of_3_5 = (x[1] + x[7]) * -_PAIRS[0], (x[3] + x[5]) * -_PAIRS[1]
    of_3_7, of_1_5 = common - (x[3] + x[7]) * _PAIRS[2], common - (x[1] + x[5]) * _PAIRS[3]
    shared = of_1_7 + of_1_5, of_3_5 + of_3_7, of_3_5 + of_1_5, of_1_7 + of_3_7
    odd = tuple(x[2 * k + 1] * _SINGLES[k] + shared[k] for k in range(4))
    return tuple(even[k] + odd[k] for k in range(4)) + tuple(even[k] - odd[k] for k in (3, 2, 1, 0))


@ib.function
def _transform(x: tuple[ib.i32, ...], size: ib.Const, shift: ib.Const) -> tuple[ib.i32, ...]:
    """Return the one-dimensional inverse DCT, times sqrt(8) and divided by 2^shift with rounding."""
    if size == 1:
        return (x[0] << -shift if shift < 0 else x[0] + (1 << shift - 1) >> shift,)
    bits = _BITS + shift + (8 // size).bit_length() - 1
    if size == 8:
        return tuple(each >> bits for each in _butterflies(x, 1 << bits - 1))
    sums = tuple(sum(tuple(x[u] * weights[u] for u in range(8))) for weights in _MEANS[size])
    return tuple(each + (1 << bits - 1) >> bits for each in sums)


@ib.struct
class InverseDct:
    """Transforms a block into `size` × `size` samples of 8 bits, or of 12 bits in a 16-bit type."""

    size: ib.Const
    sample: ib.Const

    @property
    def guard_bits(self) -> ib.Const:
        """The extra bits of precision that are kept between the two passes."""
        return 2 if self.sample.bits == 8 else 1

    @property
    def word(self) -> ib.Const:
        """The type in which a row of samples is stored."""
        return _WORDS[self.size * self.sample.itemsize]

    @property
    def words(self) -> ib.Const:
        return self.size * self.sample.itemsize // self.word.itemsize

    def column(self, coefficients: tuple[ib.i32, ...]) -> tuple[ib.i32, ...]:
        return _transform(coefficients, self.size, -self.guard_bits)

    def row(self, values: tuple[ib.i32, ...]) -> tuple[ib.Number, ...]:
        """Transform a row of the column pass's results, and return its samples packed into words."""
        half, bits = 128 if self.sample.bits == 8 else 2048, self.sample.bits
        centred = _transform(values, self.size, self.guard_bits + 3)
        samples = tuple(ib.u32(min(max(each + half, 0), 2 * half - 1)) for each in centred)
        if self.word.bits < 64:
            return (self.word(_packed(samples, bits)),)
        step = 32 // bits
        halves = tuple(ib.u64(_packed(samples[k : k + step], bits)) for k in range(0, self.size, step))
        return tuple(halves[k] | halves[k + 1] << 32 for k in range(0, len(halves), 2))


@ib.function
def _packed(samples: tuple[ib.u32, ...], bits: ib.Const) -> ib.u32:
    return sum(tuple(samples[k] << bits * k for k in range(len(samples))))
