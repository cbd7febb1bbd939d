"""Counter-based random numbers for threads and tiles, which are the same bit for bit on every device.

A seed and an offset name a stream of numbers. Each function gives the first of that stream, and a `Generator`
gives one after another. See docs/random.md.
"""

from typing import Any

from inbounds.ir.types import f32, i64, u32
from inbounds.language.function import function
from inbounds.language.random.generator import Generator
from inbounds.language.random.words import philox

__all__ = [
    "Generator",
    "bits",
    "default_rng",
    "exponential",
    "integers",
    "normal",
    "philox",
    "random",
    "standard_normal",
    "uniform",
]


@function
def default_rng(seed: Any, offset: Any) -> Generator:
    """The generator of one stream. Give each thread, or each element of a tile, an offset of its own."""
    return Generator(seed, offset)


@function
def bits(seed: Any, offset: Any, size: Any = None, dtype: Any = u32) -> Any:
    """A random `u32` or `u64`."""
    return Generator(seed, offset).bits(size, dtype)


@function
def random(seed: Any, offset: Any, size: Any = None, dtype: Any = f32) -> Any:
    """A float that is uniform in [0, 1)."""
    return Generator(seed, offset).random(size, dtype)


@function
def uniform(
    seed: Any, offset: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = f32
) -> Any:
    """A float that is uniform from `low` to `high`."""
    return Generator(seed, offset).uniform(low, high, size, dtype)


@function
def standard_normal(seed: Any, offset: Any, size: Any = None, dtype: Any = f32) -> Any:
    """A normal variate with mean 0 and standard deviation 1."""
    return Generator(seed, offset).standard_normal(size, dtype)


@function
def normal(
    seed: Any, offset: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = f32
) -> Any:
    """A normal variate with mean `loc` and standard deviation `scale`."""
    return Generator(seed, offset).normal(loc, scale, size, dtype)


@function
def exponential(seed: Any, offset: Any, scale: Any = 1.0, size: Any = None, dtype: Any = f32) -> Any:
    """An exponential variate with mean `scale`."""
    return Generator(seed, offset).exponential(scale, size, dtype)


@function
def integers(
    seed: Any,
    offset: Any,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = i64,
    endpoint: Any = False,
) -> Any:
    """An integer that is exactly uniform over `range(low, high)`, or over `range(low)`."""
    return Generator(seed, offset).integers(low, high, size, dtype, endpoint)
