"""HT cleanup pass decoder, parallel stage: turns a quad's MagSgn bits into coefficients (T.814 7.3.7-8)."""

import inbounds as ib
from inbounds.image.codecs.jpeg2000.descriptors import CodeBlock
from inbounds.image.codecs.jpeg2000.ht.bit_readers import low_mask


@ib.function
def peek_bits(ring: ib.Array, position: ib.i32, dtype: ib.Const) -> tuple[ib.u32, ...]:
    """Return the bits from `position` on, in as many words as four coefficients of this type take.

    `ring` holds unstuffed MagSgn bits, and its length is a power of two.
    """
    mask = ib.i32(len(ring) - 1)
    words = tuple(ring[(position >> 5) + k & mask] for k in range(dtype.itemsize + 1))
    return _shifted(words, position)[:-1]


@ib.function
def _shifted(words: tuple[ib.u32, ...], count: ib.i32) -> tuple[ib.u32, ...]:
    """Shift `words`, as one little-endian number, down by `count` modulo 32."""
    padded = (*words, ib.u32(0))
    return tuple(ib.funnel_shift_right(padded[k + 1], padded[k], count) for k in range(len(words)))


@ib.struct
class QuadDecoder:
    """Decodes the four samples of a quad, numbered down the left column and then down the right."""

    rho: ib.i32
    e_k: ib.i32
    e_1: ib.i32
    u: ib.i32

    def __init__(self, word: ib.i32) -> None:
        self.e_k = word >> 4 & 15
        self.rho = word & 15 | self.e_k
        self.e_1 = word & self.e_k
        self.u = word >> 8

    def exponent_bound(self, exponent_above: ib.i32) -> ib.i32:
        """Return U, given the greatest exponent among the four samples above the quad."""
        kappa = max(exponent_above - 1, 1) if self.rho & self.rho - 1 else 1
        return kappa + self.u

    def length(self, bound: ib.i32) -> ib.i32:
        """Return the number of MagSgn bits that the quad takes."""
        return ib.popcount(self.rho) * bound - ib.popcount(self.e_k)

    def values(self, bound: ib.i32, bits: tuple[ib.u32, ...]) -> tuple[ib.i32, ...]:
        """Return each sample's v = 2(μ - 1) + sign, or 0 if it is insignificant.

        Its bit length is the exponent.
        """
        values: tuple[ib.i32, ...] = ()
        for j in ib.unroll(range(4)):
            m = bound - (self.e_k >> j & 1) & 31 if self.rho >> j & 1 else 0
            values = (*values, ib.i32(bits[0]) & low_mask(m) | (self.e_1 >> j & 1) << m)
            bits = _shifted(bits, m)
        return values

    def coefficients(
        self, values: tuple[ib.i32, ...], block: CodeBlock, dtype: ib.Const
    ) -> tuple[ib.Number, ...]:
        return tuple(_dequantise(values[j], self.rho >> j & 1 != 0, block, dtype) for j in range(4))


@ib.function
def _dequantise(v: ib.i32, significant: bool, block: CodeBlock, dtype: ib.Const) -> ib.Number:
    """Return the middle of the interval that the coded bit-planes leave (E.1.1.2 and E.1.2.2)."""
    halves = (v | 1) + 2 if significant else 0  # This is 2μ + 1.
    if dtype.is_float:
        return ib.f32(-halves if v & 1 else halves) * block.half_step
    magnitude = halves << block.bit_plane >> 1
    return dtype(-magnitude if v & 1 else magnitude)
