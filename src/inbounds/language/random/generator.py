"""The generator, which takes the words of one stream in turn and makes numbers of them."""

from typing import Any

from inbounds.ir.types import f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from inbounds.language.bits import fma
from inbounds.language.function import function
from inbounds.language.operands import (
    broadcast_operand,
    constant_operand,
    dtype_operand,
    integer_operand,
    on_elements,
)
from inbounds.language.random import floats, words
from inbounds.language.struct import struct

_INTEGERS = i8, i16, i32, i64, u8, u16, u32, u64
_SHARED_DRAWS = "has elements that would share one draw; make the offset a tile of that shape"


@struct
class Generator:
    """The stream of a seed and an offset, with the methods of NumPy's `Generator`.

    If the seed or the offset is a tile, each element has a stream of its own, and each draw is a tile. With a
    constant `size`, a method gives a tuple of that many draws.
    """

    _seed: Any
    _offset: Any
    _place: u64  # type: ignore[valid-type]  # how many words have been taken
    _words: Any  # the block that the latest word came from

    def __init__(self, seed: Any, offset: Any) -> None:
        self._seed = u64(integer_operand(seed, "the seed"))
        self._offset = u64(integer_operand(offset, "the offset"))
        self._place = 0
        self._words = (u32(self._seed ^ self._offset),) * 4  # Only their type and shape matter.

    def bits(self, size: Any = None, dtype: Any = u32) -> Any:
        """A random `u32` or `u64`."""
        type = dtype_operand(dtype, (u32, u64))
        return _repeat(size, lambda: self._next(type))

    def random(self, size: Any = None, dtype: Any = f32) -> Any:
        """A float that is uniform in [0, 1)."""
        return _repeat(size, lambda: self._unit(_format(dtype)))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = f32) -> Any:
        """A float that is uniform from `low` to `high`. As in NumPy, rounding may give `high` itself."""
        format = _format(dtype)
        start, stop = self._parameter(low, format), self._parameter(high, format)
        return _repeat(size, lambda: fma(self._unit(format), fma(start, -1.0, stop), start))

    def standard_normal(self, size: Any = None, dtype: Any = f32) -> Any:
        """A normal variate with mean 0 and standard deviation 1."""
        return _repeat(size, lambda: self._normal(_format(dtype)))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = f32) -> Any:
        """A normal variate with mean `loc` and standard deviation `scale`."""
        format = _format(dtype)
        mean, deviation = self._parameter(loc, format), self._parameter(scale, format)
        return _repeat(size, lambda: fma(self._normal(format), deviation, mean))

    def exponential(self, scale: Any = 1.0, size: Any = None, dtype: Any = f32) -> Any:
        """An exponential variate with mean `scale`."""
        format = _format(dtype)
        bits, mean = format.unsigned, self._parameter(scale, format)
        return _repeat(size, lambda: floats.product(floats.exponential(self._next(bits), format), mean))

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = i64, endpoint: Any = False
    ) -> Any:
        """An integer that is exactly uniform over `range(low, high)`, or over `range(low)`.

        `endpoint` includes the upper bound. A range that is empty or beyond `dtype` is an `AssertError`.
        """
        type = dtype_operand(dtype, _INTEGERS)
        start = 0 if high is None else self._bound(low)
        stop = self._bound(low if high is None else high)

        def draw() -> Any:
            bits = self._next(u64)
            stream = self._seed, self._offset, self._place
            return on_elements(words.bounded, bits, start, stop, endpoint, type, *stream)

        return _repeat(size, draw)

    def _parameter(self, value: Any, format: Any) -> Any:
        return format.real(broadcast_operand(value, self._words[0], _SHARED_DRAWS))

    def _bound(self, value: Any) -> Any:
        return integer_operand(broadcast_operand(value, self._words[0], _SHARED_DRAWS), "a bound")

    def _unit(self, format: Any) -> Any:
        return floats.unit(self._next(format.unsigned), format)

    def _normal(self, format: Any) -> Any:
        radius, angle = self._take(2) if format.real is f32 else (self._next(u64), self._next(u64))
        return floats.normal(radius, angle, format)

    def _next(self, type: Any) -> Any:
        return self._take(1)[0] if type is u32 else words.join(*self._take(2))

    def _take(self, count: Any) -> Any:
        """The next word or two. A pair starts at an even place, so that it lies in one block."""
        place = self._place + (self._place & count - 1)
        self._place = place + count
        if place & 3 == 0:
            self._words = words.block(self._seed, self._offset, place >> 2)
        pair = self._words[2:] if place & 2 else self._words[:2]
        return pair if count == 2 else pair[1:] if place & 1 else pair[:1]


@function
def _format(dtype: Any) -> Any:
    return floats.FORMATS[dtype_operand(dtype, (f32, f64))]


@function
def _repeat(size: Any, draw: Any) -> Any:
    """One draw, or a tuple of `size` of them."""
    return draw() if size is None else tuple(draw() for _ in range(constant_operand(size, "`size`")))
