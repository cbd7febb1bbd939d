"""The types that the library computes in. Only the store to an output loses precision."""

from typing import Any, Literal

import numpy as np

import inbounds as ib
from inbounds.kernels.validation import describe, type_name

Precision = Literal["ieee", "tf32", "fast"]

_FP8 = {ib.f8e4m3.dtype, ib.f8e5m2.dtype}
_GREATEST_PRODUCTS: dict[np.dtype[Any], int] = {np.dtype("i1"): 128**2, np.dtype("u1"): 255**2}

_dtypes: dict[Any, np.dtype[Any]] = {}  # The keys are each library's own dtype objects.


def dtype_of(name: str, array: Any) -> np.dtype[Any]:
    """Returns `ib.array_info(array).dtype`, in a fraction of the time."""
    own = getattr(array, "dtype", None)
    if (dtype := _dtypes.get(own)) is None:
        dtype = describe(name, array).dtype
        if own is not None:
            _dtypes[own] = dtype
    return dtype


def _require_floats(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind in "biuc":
        raise TypeError(f"`{name}` must hold floats, not {dtype}")
    if dtype.itemsize == 1:
        raise TypeError(f"`{name}` must hold floats of 16 bits or more, not {type_name(dtype)}")


def float_type(**arrays: Any) -> Any:
    """Returns the type to compute in: f64 if any array is, else f32. Each must hold floats, or be None."""
    widest = ib.f32
    for name, array in arrays.items():
        if array is not None:
            dtype = dtype_of(name, array)
            _require_floats(name, dtype)
            if dtype.itemsize == 8:
                widest = ib.f64
    return widest


def sum_type(out: np.dtype[Any], name: str, values: np.dtype[Any]) -> Any:
    """Returns the type in which values are summed for `out`. An integer sum that wraps has the right bits."""
    is_integer = values.kind in "biu"
    if out.kind == "b":
        raise TypeError("`out` must hold integers or floats, not bool")
    if out.kind not in "iu":
        needs_f64 = out.itemsize == 8 or values.itemsize >= (4 if is_integer else 8)
        return ib.f64 if needs_f64 else ib.f32
    if not is_integer:
        raise TypeError(f"`out` must hold floats, as `{name}` does, not {out}")
    return getattr(ib, f"{out.kind}{8 * out.itemsize}") if out.itemsize >= 4 else ib.i32


def require_statistics(data: Any, **statistics: Any) -> None:
    """Refuses narrow statistics. A gradient subtracts them from the data, which magnifies their rounding."""
    size = 8 if dtype_of("data", data).itemsize == 8 else 4
    for name, array in statistics.items():
        if array is not None and (found := dtype_of(name, array).itemsize) < size:
            raise TypeError(
                f"`{name}` must be at least f{8 * size} for this data, but has {8 * found} bits; "
                "give the forward call such an array too"
            )


def require_factors(**factors: Any) -> None:
    """Requires the factors of a product to have one float type."""
    (first, wanted), *_ = dtypes = [(name, dtype_of(name, array)) for name, array in factors.items()]
    for name, dtype in dtypes:
        if (dtype.kind, dtype.itemsize) != (wanted.kind, wanted.itemsize):
            raise _mismatch(name, dtype, first, wanted)
        _require_floats(name, dtype)


def _mismatch(name: str, dtype: np.dtype[Any], other: str, wanted: np.dtype[Any]) -> TypeError:
    return TypeError(
        f"`{name}` must have the dtype of `{other}`, {type_name(wanted)}, not {type_name(dtype)}"
    )


def product_type(out: Any, a: Any, b: Any, inner: int, is_scaled: bool) -> Any:
    """Returns the type in which `a @ b` is summed, and refuses arrays that do not suit each other."""
    left, right, result = dtype_of("a", a), dtype_of("b", b), dtype_of("out", out)
    if left in _FP8:
        if right not in _FP8:
            raise TypeError(f"`b` must hold floats of 8 bits, as `a` does, not {type_name(right)}")
    elif left in _GREATEST_PRODUCTS:
        if right != left:
            raise _mismatch("b", right, "a", left)
        if inner > (most := ((1 << 31) - 1) // _GREATEST_PRODUCTS[left]):
            raise ValueError(
                f"a sum of more than {most:,} products of {left} could wrap, and this has {inner:,}"
            )
        if is_scaled or result not in (np.int32, np.int64):
            if result.kind in "biuc":
                wanted = "floats when there is a scale" if is_scaled else "int32, int64 or floats"
                raise TypeError(f"for factors of {left}, `out` must hold {wanted}, not {result}")
            float_type(out=out)
        return ib.i32
    elif left.kind in "biuc":
        raise TypeError(f"`a` must hold floats or 8-bit integers, not {left}")
    else:
        require_factors(a=a, b=b)
    float_type(out=out)
    return ib.f64 if left.itemsize == 8 else ib.f32


def require_precision(precision: Precision) -> None:
    if precision not in ("ieee", "tf32", "fast"):
        raise ValueError(f'`precision` must be "ieee", "tf32" or "fast", not {precision!r}')
