"""Arithmetic that Python has no operator for."""

from typing import Any

from inbounds.language.intrinsic import intrinsic


@intrinsic
def clz(value: Any) -> Any:
    """The number of zero bits above the highest one; the width for 0."""


@intrinsic
def ctz(value: Any) -> Any:
    """The number of zero bits below the lowest one; the width for 0."""


@intrinsic
def popcount(value: Any) -> Any:
    """The number of one bits."""


@intrinsic
def bit_reverse(value: Any) -> Any:
    """The bits in reverse order."""


@intrinsic
def funnel_shift_left(high: Any, low: Any, count: Any) -> Any:
    """The upper `u32` of `high:low` shifted left by `count` modulo 32."""


@intrinsic
def funnel_shift_right(high: Any, low: Any, count: Any) -> Any:
    """The lower `u32` of `high:low` shifted right by `count` modulo 32."""


@intrinsic
def byte_permute(low: Any, high: Any, selector: Any) -> Any:
    """A `u32` whose byte `k` is byte `selector >> 4 * k & 7` of `high:low`."""


@intrinsic
def bit_cast(value: Any, dtype: Any) -> Any:
    """The same bits as another type of the same size."""


@intrinsic
def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding."""
