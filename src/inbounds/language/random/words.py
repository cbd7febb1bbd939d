"""Random words from Philox 4x32-10, and unbiased integers from those words."""

from typing import Any

from inbounds.ir.types import u32, u64
from inbounds.language.control import unroll
from inbounds.language.function import function
from inbounds.language.operands import integer_operand, tuple_operand

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
# A rejected integer is drawn again from a block this far on, which no stream is long enough to reach.
_RETRY_DISTANCE = 1 << 56


@function
def philox(counter: Any, key: Any) -> Any:
    """Philox 4x32-10: four random `u32` from a counter of four words and a key of two."""
    a, b, c, d = _as_words(counter, 4, "the counter")
    first_key, second_key = _as_words(key, 2, "the key")
    for _ in unroll(range(_ROUNDS)):
        a_low, a_high = _split(u64(a) * _MULTIPLIERS[0])
        c_low, c_high = _split(u64(c) * _MULTIPLIERS[1])
        a, b, c, d = c_high ^ b ^ first_key, c_low, a_high ^ d ^ second_key, a_low
        first_key, second_key = first_key + _KEY_STEPS[0], second_key + _KEY_STEPS[1]
    return a, b, c, d


@function
def _as_words(items: Any, length: Any, what: Any) -> Any:
    return tuple(u32(integer_operand(item, "a word")) for item in tuple_operand(items, length, what))


@function
def _split(value: Any) -> Any:
    """The low and the high word of a `u64`."""
    return u32(value), u32(value >> 32)


@function
def join(low: Any, high: Any) -> Any:
    """The `u64` that has these two words."""
    return u64(high) << 32 | u64(low)


@function
def block(seed: Any, offset: Any, number: Any) -> Any:
    """Words `4 * number` to `4 * number + 3` of a stream."""
    return philox((*_split(offset), *_split(number)), _split(seed))


@function
def bounded(
    bits: Any, low: Any, high: Any, endpoint: Any, dtype: Any, seed: Any, offset: Any, place: Any
) -> Any:
    """An integer in a range from 64 random bits, which end before word `place` of their stream.

    It is the high half of the bits times the range's length. Lemire's method rejects the few products that
    would favour some results. Their replacements come from outside the stream, so every draw takes two words.
    """
    assert low <= high if endpoint else low < high, f"no integer to draw from {low} to {high}"
    last = high if endpoint else high - 1
    assert dtype.min <= low and last <= dtype.max, f"the integers from {low} to {last} do not fit in {dtype}"
    length = u64(last) - u64(low) + 1  # It wraps to 0 if the range is all 2**64 integers.
    if bits * length < length:  # This is rare unless the range is huge, and spares the division otherwise.
        number = place
        while bits * length < -length % max(length, 1):
            number += _RETRY_DISTANCE
            bits = join(*block(seed, offset, number)[:2])
    value = dtype(u64(low) + (_high_half(bits, length) if length else bits))
    # The clamp changes nothing, but shows the prover the range, so `a[rng.integers(len(a))]` needs no check.
    return dtype(min(max(value, dtype(low)), dtype(last)))


@function
def _high_half(a: Any, b: Any) -> Any:
    """The upper 64 bits of the product of two `u64`."""
    (a_low, a_high), (b_low, b_high) = _split(a), _split(b)
    middle = u64(a_high) * b_low + (u64(a_low) * b_low >> 32)
    other = u64(a_low) * b_high + u32(middle)
    return u64(a_high) * b_high + (middle >> 32) + (other >> 32)
