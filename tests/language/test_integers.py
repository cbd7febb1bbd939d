"""Integer operators on edge values, against Python's unbounded arithmetic."""

import numpy as np
import pytest
from harness import product, raises_at

import inbounds as ib

TYPES = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
WIDE = ["int32", "int64", "uint32", "uint64"]
# The operands' types, and the result's.
PROMOTIONS = [
    *((name, name, name) for name in WIDE),
    ("int8", "int8", "int32"),
    ("uint8", "int16", "int32"),
    ("uint16", "uint16", "int32"),
    ("bool", "int32", "int32"),
    ("int32", "uint32", "int64"),
    ("int8", "uint32", "int64"),
    ("uint32", "int64", "int64"),
    ("int64", "int32", "int64"),
    ("uint32", "uint64", "uint64"),
]


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    values = {low, low + 1, -7, -2, -1, 0, 1, 2, 7, high // 3, high // 2 + 1, high - 1, high, 2**31, 2**32}
    return np.array(sorted(value for value in values if low <= value <= high), dtype)


def wrap(value, dtype):
    info = np.iinfo(dtype)
    return (value - info.min) % 2**info.bits + info.min


def widened(dtype):
    return dtype if dtype in WIDE else "int32"


def wrapped(function, dtype):
    """Options for `check`. Results are stored in 64 bits, so a wrong result type shows in their values."""
    return {
        "expect": lambda *args: [wrap(int(value), dtype) for value in function(*args)],
        "dtype": np.uint64 if dtype == "uint64" else np.int64,
    }


@pytest.mark.parametrize(("left", "right", "result"), PROMOTIONS)
def test_binary_operators_wrap_in_the_promoted_type(backend, left, right, result):
    def operators(a, b):
        return a + b, a - b, a * b, a & b, a | b, a ^ b, min(a, b), max(a, b)

    backend.check(operators, *product(edges(left), edges(right)), **wrapped(operators, result))


@pytest.mark.parametrize(("left", "right", "result"), PROMOTIONS)
def test_division_floors(backend, left, right, result):
    def divisions(a, b):
        return a // b, a % b, *divmod(a, b)

    divisors = edges(right)[edges(right) != 0]
    backend.check(divisions, *product(edges(left), divisors), **wrapped(divisions, result))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_signed_division_by_constants_floors(backend, dtype):
    def divisions(a):
        return a // 1, a // -1, a % -1, a // 8, a % 8, a // -8, a % -8, a // 7, a % 7, a // -7, a % -7

    backend.check(divisions, edges(dtype), **wrapped(divisions, widened(dtype)))


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_unsigned_division_by_constants(backend, dtype):
    def divisions(a):
        return a // 8, a % 8, a // 7, a % 7, a // 0x80000001, a % 0xFFFFFFFF

    backend.check(divisions, edges(dtype), **wrapped(divisions, dtype))


@pytest.mark.parametrize("dtype", TYPES)
def test_unary_operators_and_powers(backend, dtype):
    def operators(a):
        return -a, +a, ~a, abs(a), not a, a**0, a**1, a**2, pow(a, 5)

    backend.check(operators, edges(dtype), **wrapped(operators, widened(dtype)))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        *((name, name) for name in WIDE),
        ("int32", "uint32"),
        ("int64", "uint64"),
        ("uint64", "int8"),
        ("uint32", "int64"),
        ("bool", "uint8"),
    ],
)
def test_comparisons_are_exact_across_types(backend, left, right):
    def comparisons(a, b):
        return a == b, a != b, a < b, a <= b, a > b, a >= b

    backend.check(comparisons, *product(edges(left), edges(right)))


@pytest.mark.parametrize(
    ("left", "count"),
    [
        *((name, "int64") for name in WIDE),
        ("int8", "int8"),
        ("uint8", "uint32"),
        ("int32", "uint64"),
        ("int64", "int32"),
        ("uint64", "uint8"),
    ],
)
def test_shifts_keep_the_left_type_and_define_every_count(backend, left, count):
    def shifts(a, n):
        return a << n, a >> n

    def expect(a, n):
        return shifts(a, n) if 0 <= n < 100 else (0, -(a < 0))

    counts = np.union1d(edges(count), np.array([8, 31, 32, 33, 63, 64, 65], count))
    backend.check(shifts, *product(edges(left), counts), **wrapped(expect, widened(left)))


@pytest.mark.parametrize("dtype", WIDE)
def test_shifts_by_constants(backend, dtype):
    def shifts(a):
        return a << 0, a << 31, a << 32, a << 63, a << 64, a >> 0, a >> 31, a >> 32, a >> 63, a >> 64

    backend.check(shifts, edges(dtype), **wrapped(shifts, dtype))


def test_bytes_combine_without_casts(backend):
    def combine(high, low):
        return high << 8 | low, high - low, high * low

    backend.check(combine, *product(edges("uint8"), edges("uint8")))


def test_powers_of_two_take_any_exponent(backend):
    def power(n):
        return 2**n

    backend.check(power, np.arange(63))


def test_bitwise_operators_on_bools_give_bools(backend):
    def operators(a, b):
        either = a | b if a else False
        return a & b, either, a ^ b, a + b, a - b, not a ^ b

    backend.check(operators, *product(edges("bool"), edges("bool")))


def test_a_loaded_bool_is_any_byte_but_zero(backend):
    @ib.kernel
    def kernel(out, copy, flags):
        i = ib.global_id()
        out[i] = flags[i] + (flags[i] ^ True) * 10
        copy[i] = flags[i]

    raw = np.array([0, 1, 2, 128, 255], np.uint8)
    out, copy = np.zeros(5, np.int32), np.zeros(5, bool)
    backend.forall(kernel, 5)(out, copy, raw.view(bool))
    assert out.tolist() == [10, 1, 1, 1, 1]
    assert copy.view(np.uint8).tolist() == [0, 1, 1, 1, 1]


@pytest.mark.parametrize("dtype", ["int8", "uint16", *WIDE])
def test_bit_counts_use_the_widened_operand(backend, dtype):
    width = np.iinfo(widened(dtype)).bits

    def counts(a):
        return ib.clz(a), ib.ctz(a), ib.popcount(a), a.bit_length(), ib.popcount(a) - 100

    def expect(a):
        bits = a % 2**width
        trailing = (bits & -bits).bit_length() - 1 if bits else width
        return width - bits.bit_length(), trailing, bits.bit_count(), a.bit_length(), bits.bit_count() - 100

    backend.check(counts, edges(dtype), expect=expect)


@pytest.mark.parametrize("dtype", WIDE)
def test_bit_reverse(backend, dtype):
    width = np.iinfo(dtype).bits

    def reverse(a):
        return (ib.bit_reverse(a),)

    def expect(a):
        return [sum((a >> k & 1) << width - 1 - k for k in range(width))]

    backend.check(reverse, edges(dtype), **wrapped(expect, dtype))


def test_funnel_shifts_count_modulo_32(backend):
    def shifts(high, low, n):
        return ib.funnel_shift_left(high, low, n), ib.funnel_shift_right(high, low, n)

    def expect(high, low, n):
        n %= 32
        return (high << n | low >> 32 - n) % 2**32, (low >> n | high << 32 - n) % 2**32

    words = np.array([0, 0x80000001, 0x12345678, 0xFFFFFFFF], np.uint32)
    backend.check(shifts, *product(words, words, [-1, 0, 1, 13, 31, 32, 33, 2**40 + 4]), expect=expect)


def test_byte_permute_reads_three_bits_of_each_selector_digit(backend):
    def permute(selector):
        return ib.byte_permute(0xB3A29180, 0xF7E6D5C4, selector)

    def expect(selector):
        source = bytes.fromhex("8091A2B3C4D5E6F7")
        return sum(source[(selector >> 4 * k) % 8] << 8 * k for k in range(4))

    selectors = np.array([0x3210, 0x7654, 0x0123, 0x5140, 0x7777, 0x89AF, 0xFFFF0246], np.uint32)
    backend.check(permute, selectors, expect=expect)


def test_reductions_over_tuples(backend):
    def reductions(a, b, c):
        items = (a, b, c)
        return min(a, b, c), max(items), sum(items), sum(items, 10), any(items), all(x > 0 for x in items)

    backend.check(reductions, *product([-3, 0, 5], [0, 4], [-9, 0, 6]))


@pytest.mark.parametrize("dtype", ["int32", "uint64"])
def test_a_zero_divisor_is_a_fault(backend, dtype):
    @ib.kernel
    def kernel(out, a, b, c):
        i = ib.global_id()
        quotient = a[i] // b[i]
        out[i] = quotient % c[i]

    out, ones, holed = np.zeros(3, dtype), np.ones(3, dtype), np.array([1, 0, 1], dtype)
    with raises_at(ib.DivisionError, "a[i] // b[i]") as caught:
        backend.forall(kernel, 3)(out, ones, holed, ones)
    assert isinstance(caught.value, ZeroDivisionError)
    with raises_at(ib.DivisionError, "quotient % c[i]"):
        backend.forall(kernel, 3)(out, ones, ones, holed)


def test_a_zero_divisor_faults_even_if_the_quotient_is_unused(backend):
    @ib.kernel
    def kernel(out, divisor):
        _ = out[0] // divisor

    with raises_at(ib.DivisionError, "out[0] // divisor"):
        backend.forall(kernel, 1)(np.zeros(1, np.int64), 0)
