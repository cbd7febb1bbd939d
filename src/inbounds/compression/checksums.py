"""Adler-32 and CRC-32. Both are linear, so the pieces of a stream are summed side by side and combined."""

import numpy as np

import inbounds as ib
from inbounds.batching.byte_order import little_endian

_ADLER_MODULUS = 65521
_ONE = 1 << 31
"""A CRC is a polynomial whose constant term is its highest bit."""
_SLICES = 8


def _multiply_on_host(a: int, b: int, polynomial: int) -> int:
    product = 0
    for bit in range(32):
        product ^= b * (a >> 31 - bit & 1)
        b = b >> 1 ^ polynomial * (b & 1)
    return product


def _slicing_tables(polynomial: int) -> ib.Array:
    """Return a table whose row `k` has the CRC of each byte when `k` zero bytes follow it."""
    rows, crcs = [], np.arange(256, dtype=np.uint32)
    for _ in range(_SLICES):
        for _ in range(8):
            crcs = crcs >> 1 ^ (crcs & 1) * np.uint32(polynomial)
        rows.append(crcs)
    return np.array(rows)


def _shift_factors(polynomial: int) -> ib.Array:
    """Return the factors by which 1, 2, 4 and so on zero bytes multiply a CRC."""
    factors = [_ONE >> 8]
    while len(factors) < 63:
        factors.append(_multiply_on_host(factors[-1], factors[-1], polynomial))
    return np.array(factors, np.uint32)


def crc_constants(polynomial: int) -> tuple[int, ib.Array, ib.Array]:
    """Return the `constants` of `crc32` and `shift_crc32` for a polynomial, whose bits are reflected."""
    return polynomial, ib.table(_slicing_tables(polynomial)), ib.table(_shift_factors(polynomial))


_CRC32 = crc_constants(0xEDB88320)


@ib.function
def crc32(data: ib.Array, before: ib.u32 = 0, constants: ib.Const = _CRC32) -> ib.u32:
    """Return the CRC-32 of some bytes at any alignment, as gzip and PNG define it.

    `before` is the CRC of any bytes that precede them.
    """
    crc, whole = ~ib.u32(before), len(data) - len(data) % _SLICES
    for at in range(0, whole, _SLICES):
        low, high = ib.u32(little_endian(data, at, 4)), ib.u32(little_endian(data, at + 4, 4))
        crc = _crc_step(crc, low, high, constants[1])
    return ~_crc_bytes(crc, data[whole:], constants[1])


@ib.function
def crc32_aligned(data: ib.Array, before: ib.u32 = 0) -> ib.u32:
    """Do `crc32` for bytes that start at a multiple of 16. A GPU reads them much faster."""
    crc, whole = ~ib.u32(before), len(data) - len(data) % 16
    words = data[:whole].view(ib.u32)
    for at in range(0, len(words), 4):
        a, b, c, d = ib.load_vector(words, at, 4)
        crc = _crc_step(_crc_step(crc, a, b, _CRC32[1]), c, d, _CRC32[1])
    return ~_crc_bytes(crc, data[whole:], _CRC32[1])


@ib.function
def _crc_step(crc: ib.u32, low: ib.u32, high: ib.u32, tables: ib.Array) -> ib.u32:
    result = ib.u32(0)
    for word, last_row in (high, 3), (low ^ crc, 7):
        for k in ib.unroll(range(4)):
            result ^= tables[last_row - k, word >> 8 * k & 255]
    return result


@ib.function
def _crc_bytes(crc: ib.u32, data: ib.Array, tables: ib.Array) -> ib.u32:
    for byte in data:
        crc = crc >> 8 ^ tables[0, (crc ^ byte) & 255]
    return crc


@ib.function
def shift_crc32(crc: ib.u32, count: int, constants: ib.Const = _CRC32) -> ib.u32:
    """Return a piece's term in the CRC of a whole in which `count` bytes follow it. Terms combine by XOR."""
    polynomial, _, factors = constants
    while count and crc:
        factor, product = factors[ib.ctz(count)], ib.u32(0)
        for bit in range(32):
            product ^= factor if crc >> 31 - bit & 1 else 0
            factor = factor >> 1 ^ (ib.u32(polynomial) if factor & 1 else 0)
        crc, count = product, count & count - 1
    return crc


@ib.function
def adler_terms(piece: ib.Array, following: int, thread: int, threads: ib.Const) -> tuple[int, int]:
    """Return one thread's share of a piece's terms in the two sums of a whole. Terms combine by addition.

    The piece is aligned to a word and has at most 1 MiB, and `following` bytes come after it.
    """
    words = piece[: len(piece) & -4].view(ib.u32)
    total: int = 0
    moment: int = 0  # The sum of each byte times its position.
    for index in range(thread, len(words), threads):
        even, odd = words[index] & 0x00FF00FF, words[index] >> 8 & 0x00FF00FF
        own = (even + odd) * 0x00010001 >> 16
        total += own
        moment += own * ib.u32(4 * index) + (even * 0x00000002 + odd * 0x00010003 >> 16)
    for position in range(4 * len(words) + thread, len(piece), threads):
        total, moment = total + piece[position], moment + piece[position] * position
    second = total * ((len(piece) + following) % _ADLER_MODULUS) - moment
    return total, second % _ADLER_MODULUS


@ib.function
def finish_adler32(first: int, second: int, size: int) -> ib.u32:
    """Return the Adler-32 of `size` bytes, from the totals of their pieces' terms."""
    return ib.u32((second + size) % _ADLER_MODULUS << 16 | (first + 1) % _ADLER_MODULUS)
