"""Validating the arguments of the library's functions."""

from typing import Any

import numpy as np

import inbounds as ib

# NumPy lacks these types, and would show the records that hold their bits.
_NAMES = {type.dtype: str(type) for type in (ib.bf16, ib.f8e4m3, ib.f8e5m2)}


def type_name(dtype: np.dtype[Any]) -> str:
    return _NAMES.get(dtype) or str(dtype)


def describe(name: str, array: Any) -> ib.ArrayInfo:
    """Returns `ib.array_info(array)`, with the argument's name in any error."""
    try:
        return ib.array_info(array)
    except TypeError as error:
        raise TypeError(f"`{name}`: {error}") from None


def describe_vector(
    name: str, array: Any, like: ib.ArrayInfo | None = None, integers: bool = False
) -> ib.ArrayInfo:
    """Describes an array of numbers with one axis. `like` is an input whose shape it must have."""
    info = describe(name, array)
    if len(info.shape) != 1:
        raise ValueError(f"`{name}` must have one axis, but has the shape {info.shape}")
    if like and info.shape != like.shape:
        raise ValueError(f"`{name}` must have the input's length, {like.shape[0]}, not {info.shape[0]}")
    if info.dtype.kind not in ("iu" if integers else "biuf") and (integers or info.dtype != ib.bf16.dtype):
        wanted = "real numbers (floats of 16 bits or more)" if info.dtype in _NAMES else "real numbers"
        held = type_name(info.dtype)
        raise TypeError(f"`{name}` must hold {'integers' if integers else wanted}, not {held}")
    return info


def require_capacity(name: str, dtype: np.dtype[Any], what: str, greatest: int) -> None:
    """Refuses an output of integers that would wrap."""
    if greatest >= 1 << 8 * dtype.itemsize - (dtype.kind == "i"):
        raise ValueError(f"`{name}` is of {dtype}, which cannot hold the {what} {greatest}")
