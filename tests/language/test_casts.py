"""Conversions between every pair of number types."""

import bisect
import math
from fractions import Fraction

import numpy as np
import pytest
from harness import assert_same

import inbounds as ib

INTEGERS = [ib.i8, ib.i16, ib.i32, ib.i64, ib.u8, ib.u16, ib.u32, ib.u64]
FLOATS = [ib.f16, ib.bf16, ib.f32, ib.f64]
DTYPES = [np.dtype(bool), *(type.dtype for type in INTEGERS + FLOATS)]
BF16 = ib.bf16.dtype


def widen(array):
    """The same values in a dtype that NumPy can compute with."""
    return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32) if array.dtype == BF16 else array


# Every bf16 from zero up, indexed by its bits. Infinity stands where the next finite one would.
BF16_VALUES = [*widen(np.arange(0x7F80, dtype=np.uint16).view(BF16)).tolist(), 2.0**128]


def bf16_bits(value):
    if math.isnan(value):
        return 0x7FC0
    size = min(abs(value), 2**128)
    above = max(bisect.bisect_left(BF16_VALUES, size), 1)
    bits = min(above - 1, above, key=lambda k: (abs(Fraction(BF16_VALUES[k]) - Fraction(size)), k % 2))
    return bits | (math.copysign(1, value) < 0) << 15


def convert(source, dtype):
    source = widen(source)
    if dtype == BF16:
        return np.array([bf16_bits(value) for value in source.tolist()], np.uint16).view(BF16)
    if source.dtype.kind == "f" and dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([0 if x != x else int(min(max(x, low), high)) for x in source.tolist()], dtype)
    with np.errstate(all="ignore"):
        return source.astype(dtype)


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    powers = [2**bits + delta for bits in (7, 8, 15, 16, 31, 32, 63, 64) for delta in (-1, 0, 1)]
    # Ties in each float format, and values just past them, which rounding twice would get wrong.
    ties = [257, 259, 2049, 2051, 65519, 65520, 2**24 + 1, 2**24 + 3, 2**24 + 2**16 + 1, 2**53 + 1]
    ties += [2**62 + 2**38 + 1, 2**62 + 2**54 + 1, 2**63 + 2**39 + 1]
    values = [sign * value for value in (0, 1, 2, 100, *powers, *ties) for sign in (1, -1)]
    if dtype.kind in "iu":
        return np.array([v for v in values if np.iinfo(dtype).min <= v <= np.iinfo(dtype).max], dtype)
    fractions = [0.0, 0.1, 0.5, 0.99, 1.5, 2.5, 127.9, 255.9, 2**31 - 0.5, 1e30, 3.4e38, 1e300, math.inf]
    tiny = [5e-324, 2**-150, 2**-149, 2**-134, 3 * 2**-134, 2**-25, 2**-25 + 2**-60, 2**-14 - 2**-25]
    past_ties = [1 + 2**-8 + 2**-40, 1 + 2**-11 + 2**-40, 1 + 2**-24 + 2**-50]
    values += [sign * value for value in (*fractions, *tiny, *past_ties) for sign in (1, -1)]
    return convert(np.array([*values, math.nan], np.float64), dtype)


@ib.kernel
def cast_to_each(outs, source):
    i = ib.global_id()
    for out in outs:
        out[i] = out.dtype(source[i])


def check_casts(backend, source, dtypes, kernel=cast_to_each):
    outs = tuple(np.zeros(len(source), dtype) for dtype in dtypes)
    backend.forall(kernel, len(source))(outs, source)
    for out in outs:
        inputs = [f"{value} to {out.dtype}" for value in widen(source).tolist()]
        assert_same(widen(out), widen(convert(source, out.dtype)), inputs)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: "bfloat16" if dtype == BF16 else dtype.name)
def test_casts_to_every_type(backend, dtype):
    check_casts(backend, edges(dtype), DTYPES)


@pytest.mark.parametrize(("dtype", "targets"), [("int64", DTYPES), ("float64", DTYPES[-4:])])
def test_stores_convert_as_casts_do(backend, dtype, targets):
    @ib.kernel
    def store_to_each(outs, source):
        i = ib.global_id()
        for out in outs:
            out[i] = source[i]

    check_casts(backend, edges(np.dtype(dtype)), targets, store_to_each)


@pytest.mark.parametrize("type", [ib.f16, ib.bf16], ids=str)
def test_every_half_widens_exactly(backend, type):
    check_casts(
        backend, backend.thin(np.arange(1 << 16, dtype=np.uint16)).view(type.dtype), [np.dtype(np.float32)]
    )


@pytest.mark.parametrize(("type", "infinity"), [(ib.f16, 0x7C00), (ib.bf16, 0x7F80)], ids=["f16", "bf16"])
@pytest.mark.parametrize("wide", [np.float32, np.float64])
def test_narrowing_rounds_every_midpoint_to_even(backend, type, infinity, wide):
    below = backend.thin(np.arange(infinity - 1, dtype=np.uint16))
    low, high = (widen(bits.view(type.dtype)).astype(wide) for bits in (below, below + 1))
    middle = low + (high - low) / 2
    source = np.concatenate([np.nextafter(middle, low), middle, np.nextafter(middle, high), -middle])
    even = below + below % 2
    out = np.zeros(len(source), type.dtype)
    backend.forall(cast_to_each, len(source))((out,), source)
    assert_same(out.view(np.uint16), np.concatenate([below, even, below + 1, even | 0x8000]), source)


def test_a_nan_with_a_low_payload_does_not_narrow_to_infinity(backend):
    source = np.array([0x7F800001, 0xFF800001, 0x7FFFFFFF], np.uint32).view(np.float32)
    outs = np.zeros(3, np.float16), np.zeros(3, BF16)
    backend.forall(cast_to_each, 3)(outs, source)
    assert all(np.isnan(widen(out)).all() for out in outs)


def test_casts_of_constants_wrap_and_saturate_too(backend):
    def constants(zero):
        narrow = ib.i8(300), ib.u8(-1), ib.i16(40000), ib.u32(-2), ib.i32(2**40 + 5)
        from_floats = ib.i8(1e9), ib.u8(-3.5), ib.i32(math.nan), ib.i32(-2.9), ib.i64(math.inf)
        return *narrow, *from_floats, ib.i32(2**31 - 1) + 1 + zero, abs(ib.i32(-(2**31)))

    expected = (44, 255, 40000 - 2**16, 2**32 - 2, 5, 127, 0, 0, -2, 2**63 - 1, -(2**31), -(2**31))
    backend.check(constants, np.zeros(1, np.int32), expect=lambda zero: expected)


def test_python_conversions(backend):
    def conversions(x):
        return int(x), bool(x), round(x), math.floor(x), math.ceil(x), math.trunc(x), int(float(x))

    values = np.array([-2.5, -1.5, -0.75, 0, 0.25, 0.5, 1.5, 2.5, 3e9], np.float32)
    backend.check(conversions, values, expect=lambda x: conversions(float(x)))


def test_rounding_to_int_saturates(backend):
    def roundings(x):
        return int(x), round(x), math.floor(x), math.ceil(x), math.trunc(x)

    def expect(x):
        return [0 if x != x else 2**63 - 1 if x > 0 else -(2**63)] * 5

    backend.check(roundings, [math.nan, math.inf, -math.inf, 1e19, -1e19], expect=expect)


@pytest.mark.parametrize(
    "types",
    [(ib.u8, ib.i8), (ib.u16, ib.f16, ib.i16, ib.bf16), (ib.u32, ib.f32, ib.i32), (ib.u64, ib.f64, ib.i64)],
    ids=lambda types: str(types[0]),
)
def test_bit_casts_keep_every_bit(backend, types):
    @ib.kernel
    def kernel(outs, back, source):
        i = ib.global_id()
        for k, out in enumerate(outs):
            out[i] = ib.bit_cast(source[i], out.dtype)
            back[k, i] = ib.bit_cast(out[i], source.dtype)

    source = np.frombuffer(np.random.default_rng(0).bytes(512), types[0].dtype).copy()
    outs = tuple(np.zeros(len(source), type.dtype) for type in types)
    back = np.zeros((len(types), len(source)), source.dtype)
    backend.forall(kernel, len(source))(outs, back, source)
    assert all(array.tobytes() == source.tobytes() for array in (*outs, *back))


def test_dtype_attributes(backend):
    @ib.kernel
    def kernel(out, arrays):
        for k, a in enumerate(arrays):
            facts = a.dtype.itemsize, a.dtype.bits, a.dtype.is_float, a.dtype.is_signed, a.dtype == ib.u8
            for j, fact in enumerate((*facts, a.dtype.min, a.dtype.max)):
                out[k, j] = fact

    out = np.zeros((3, 7))
    backend.forall(kernel, 1)(out, tuple(np.zeros(1, dtype) for dtype in ("uint8", "int32", "float16")))
    assert out.tolist() == [
        [1, 8, 0, 0, 1, 0, 255],
        [4, 32, 0, 1, 0, -(2**31), 2**31 - 1],
        [2, 16, 1, 1, 0, -65504, 65504],
    ]
