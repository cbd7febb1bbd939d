"""The integer operations that take several instructions."""

from __future__ import annotations

from typing import Any

from inbounds.ir.types import UNSIGNED, u32, u64
from inbounds.language import bits
from inbounds.language.control import unroll
from inbounds.language.function import function


@function
def floor_divide(a: Any, b: Any) -> Any:
    """Python's signed quotient. The floor of `-n / d` is `~((n - 1) // d)`."""
    unsigned = UNSIGNED[a.dtype.itemsize]
    n, d = unsigned(-a if a < 0 else a), unsigned(-b if b < 0 else b)
    flip = unsigned(-a.dtype((a ^ b < 0) & (a != 0)))
    return (n + flip) // d ^ flip


@function
def wide_clz(x: Any) -> Any:
    high = u32(x >> 32)
    return bits.clz(high) if high else 32 + bits.clz(u32(x))


@function
def wide_ctz(x: Any) -> Any:
    return bits.ctz(u32(x)) if u32(x) else 32 + bits.ctz(u32(x >> 32))


@function
def wide_popcount(x: Any) -> Any:
    return bits.popcount(u32(x)) + bits.popcount(u32(x >> 32))


@function
def wide_bit_reverse(x: Any) -> Any:
    return u64(bits.bit_reverse(u32(x))) << 32 | bits.bit_reverse(u32(x >> 32))


@function
def funnel_left(high: Any, low: Any, count: Any) -> Any:
    return (u64(high) << 32 | low) << (count & 31) >> 32


@function
def funnel_right(high: Any, low: Any, count: Any) -> Any:
    return (u64(high) << 32 | low) >> (count & 31)


@function
def byte_permute(low: Any, high: Any, selector: Any) -> Any:
    result = u32(0)
    for byte in unroll(range(4)):
        source = selector >> 4 * byte
        result |= ((high if source & 4 else low) >> 8 * (source & 3) & 0xFF) << 8 * byte
    return result
