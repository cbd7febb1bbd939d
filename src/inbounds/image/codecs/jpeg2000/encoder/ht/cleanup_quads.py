"""HT cleanup pass encoder: the MEL event, VLC bits and MagSgn bits of each quad.

They follow from the samples alone, so quads are encoded in parallel.

A quad's *neighbour state* is what its neighbours need to know about it:

    0-3    ρ
    4-8    the exponent of its lower left sample
    9-13   the exponent of its lower right sample

A quad's *code* is an entry of `_CXTVLC`, with U and u added:

    0-6    the codeword
    7-9    its length
    10-13  e_k
    14     its context is 0, so that it sends a MEL event
    15     it is significant
    16-23  U
    24-31  u
"""

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000.ht.bit_readers import low_mask
from inbounds.image.codecs.jpeg2000.ht.vlc_tables import cxtvlc_rows

HAS_EVENT, SIGNIFICANT = 1 << 14, 1 << 15


def _cxtvlc(first_row: bool) -> list[int]:
    """Build the CxtVLC table.

    At `context << 8 | ρ << 4 | ε` it has the matching row with most known top bits.
    """
    entries = [0] * (8 << 8)
    for context, rho, u_off, e_k, e_1, codeword, length in sorted(
        cxtvlc_rows(first_row), key=lambda row: row[3].bit_count()
    ):
        for epsilon in range(1, 16) if u_off else (0,):
            if epsilon & e_k == e_1:
                entries[context << 8 | rho << 4 | epsilon] = codeword | length << 7 | e_k << 10
    return [
        entry | HAS_EVENT * (index < 256) | SIGNIFICANT * (index & 0xF0 > 0)
        for index, entry in enumerate(entries)
    ]


_CXTVLC = ib.table(np.array(_cxtvlc(first_row=True) + _cxtvlc(first_row=False), np.int32))
_LATER_ROWS = 8 << 8


@ib.struct
class QuadEncoder:
    """The four samples of a quad, numbered down the left column and then down the right."""

    values: tuple[ib.i32, ...]
    """Each sample's v = 2(μ - 1) + sign, which is negative for an insignificant sample."""
    exponents: tuple[ib.i32, ...]
    rho: ib.i32

    def __init__(self, samples: tuple[ib.Number, ...], shift: ib.i32) -> None:
        self.values = tuple(
            2 * (abs(ib.i32(sample)) >> (shift & 31)) - 2 + (sample < 0) for sample in samples
        )
        self.exponents = tuple(max(value | 1, 0).bit_length() for value in self.values)
        self.rho = sum(tuple(ib.i32(value >= 0) << j for j, value in enumerate(self.values)))

    @property
    def neighbour_state(self) -> ib.i32:
        return self.rho | self.exponents[1] << 4 | self.exponents[3] << 9

    def code(self, first_row: bool, left: ib.i32, above: tuple[ib.i32, ...]) -> ib.i32:
        """Return the quad's code. `above` has the neighbour states of the three quads above it, or zeros."""
        west, north, east = above
        if first_row:
            context = (left & 3 != 0) | left >> 1 & 6
        else:
            context = (west >> 3 | north >> 1) & 1 | (left & 12 != 0) << 1 | (north >> 1 | east << 1) & 4
        nearby = max(west >> 9, north >> 4 & 31, north >> 9, east >> 4 & 31)
        kappa = max(nearby - 1, 1) if self.rho & self.rho - 1 else 1
        greatest = max(*self.exponents)
        tops = sum(tuple(ib.i32(exponent == greatest) << j for j, exponent in enumerate(self.exponents)))
        bound = max(greatest, kappa)
        index = context << 8 | self.rho << 4 | (tops if greatest > kappa else 0)
        return _CXTVLC[index + (0 if first_row else _LATER_ROWS)] | bound << 16 | bound - kappa << 24

    def magsgn(self, code: ib.i32, dtype: ib.Const) -> tuple[tuple[ib.u64, ib.i32], ...]:
        """Return the MagSgn bits and their number, in one run for 16-bit coefficients and else in two."""
        runs: tuple[tuple[ib.u64, ib.i32], ...] = ()
        for first in ib.unroll(range(0, 4, 8 // dtype.itemsize)):
            bits, count = ib.u64(0), ib.i32(0)
            for j in ib.unroll(range(first, first + 8 // dtype.itemsize)):
                m = (code >> 16) - (code >> 10 + j & 1) & 31 if self.values[j] >= 0 else 0
                bits |= ib.u64(ib.u32(self.values[j] & low_mask(m))) << (count & 63)
                count += m
            runs = (*runs, (bits, count))
        return runs


@ib.function
def pair_event(a: ib.i32, b: ib.i32, first_row: bool) -> tuple[ib.Number, ib.Number]:
    """Return whether a pair of quads sends a MEL event for its offsets u, and whether that event is a one."""
    least = min(a >> 24, b >> 24) if first_row else 0
    return least > 0, least > 2


@ib.function
def pair_bits(a: ib.i32, b: ib.i32, first_row: bool) -> tuple[ib.u64, ib.i32]:
    """Return the VLC bits of a pair, and their number. An offset is under 32, so it needs no extension."""
    has_event, is_one = pair_event(a, b, first_row)
    u_a, u_b = (a >> 24) - 2 * is_one, (b >> 24) - 2 * is_one
    prefix_a, suffix_a = _uvlc(u_a)
    prefix_b, suffix_b = _uvlc(u_b)
    if has_event and not is_one and u_a > 2:
        prefix_b = u_b - 1, ib.i32(1)
    bits, count = ib.i32(0), ib.i32(0)
    for field, length in (
        (a & 127, a >> 7 & 7),
        (b & 127, b >> 7 & 7),
        prefix_a,
        prefix_b,
        suffix_a,
        suffix_b,
    ):
        bits |= field << (count & 31)
        count += length
    return ib.u64(ib.u32(bits)), count


@ib.function
def _uvlc(u: ib.i32) -> tuple[tuple[ib.i32, ib.i32], tuple[ib.i32, ib.i32]]:
    """Return the U-VLC prefix and suffix of an offset, each with its length (T.814 table 3)."""
    prefix = (u if u < 3 else 4 if u < 5 else 0), min(u, 3)
    return prefix, (max(u - (3 if u < 5 else 5), 0), ib.i32(0 if u < 3 else 1 if u < 5 else 5))
