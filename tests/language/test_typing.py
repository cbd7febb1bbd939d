"""The types of literals, variables and parameters, seen through where their values wrap."""

import enum
from typing import Any

import numpy as np
import pytest

import inbounds as ib


def test_a_literal_takes_the_other_operands_type(backend):
    def sums(signed, unsigned, byte, long):
        return signed + 1, 1 + unsigned, 0 - unsigned, byte + 1000, unsigned & 0xFFFFFFFF, long + 1 == 0

    columns = np.int32([2**31 - 1]), np.uint32([2**32 - 1]), np.uint8([255]), np.uint64([2**64 - 1])
    backend.check(sums, *columns, expect=lambda *row: (-(2**31), 0, 1, 1255, 2**32 - 1, True))


def test_expressions_on_literals_are_exact(backend):
    def constants(x):
        return x + (2**70 >> 68), x * (10**20 // 10**19), (1 << 40) - 1, -7 // 2, -7 % 2

    backend.check(constants, np.int32([3]))


def test_a_shifted_literal_is_an_int(backend):
    def masks(n):
        return 1 << n, (1 << n) - 1

    backend.check(masks, [0, 31, 32, 62])


def test_comparison_with_a_literal(backend):
    def comparisons(byte, unsigned):
        return byte == 255, byte < 256, byte > -1, unsigned >= 0x80000000, unsigned != 0

    backend.check(comparisons, np.uint8([0, 255]), np.uint32([0, 2**32 - 1]))


def test_a_variable_that_starts_as_a_literal_takes_its_other_type(backend):
    def totals(word, double):
        total, untouched, real, plain = 0, 0, 0, 0.0
        for _ in range(3):
            total += word
            untouched += 2**31
            real += double
            plain += 0.1
        chosen = 1
        if word > 5:
            chosen = word
        return total, untouched, real, plain, chosen - 2

    def expect(word, double):
        chosen = word if word > 5 else 1
        return (
            3 * word % 2**32,
            3 * 2**31,
            double + double + double,
            0.1 + 0.1 + 0.1,
            (chosen - 2) % 2**32,
        )

    backend.check(totals, np.uint32([1, 2**31 + 1]), [0.1, 1e-60], expect=expect, dtype=np.float64)


def test_a_literal_arm_of_a_conditional_takes_the_other_arms_type(backend):
    def choose(word):
        return (word if word > 5 else 0) - 1

    backend.check(choose, np.uint32([0, 9]), expect=lambda word: word - 1 if word > 5 else 2**32 - 1)


def test_augmented_assignment_keeps_a_cast_or_declared_type(backend):
    def accumulate(step):
        byte = ib.u8(250)
        word: ib.u32 = 0
        short = ib.i16(1)
        half = ib.f16(2048)
        for _ in range(3):
            byte += step
            word -= step
            short <<= 5
            half += ib.f32(step)
        return byte, word, short, int(half)

    # 2048 + 1 ties to 2048 in f16.
    expected = {1: (253, 2**32 - 3, -(2**15), 2048), 4: (6, 2**32 - 12, -(2**15), 2060)}
    backend.check(accumulate, list(expected), expect=expected.get)


def test_augmented_assignment_widens_a_loaded_byte(backend):
    def add(byte):
        total = byte
        total += byte
        return total

    backend.check(add, np.uint8([200]))


def test_every_augmented_operator(backend):
    def operators(x):
        x += 7
        x *= 9
        x -= 2
        x //= 2
        x <<= 3
        x |= 5
        x ^= 0x33
        x >>= 1
        x &= 0x7FF
        x %= 100
        x **= 2
        return x

    backend.check(operators, np.arange(-20, 20))


def test_a_name_may_change_type_along_one_path(backend):
    def halve(x):
        x = x / 2
        x = x > 1
        return x

    backend.check(halve, [1, 2, 3])


def test_ids_extents_range_values_and_arguments_are_64_bit(backend):
    @ib.kernel
    def kernel(out, n):
        for k in range(1, 2):
            for j, one in enumerate(
                (k, n, ib.global_id() + 1, ib.block_size(), ib.grid_size(), out.shape[0])
            ):
                out[0, j] = one << 40

    out = np.zeros((1, 6), np.int64)
    backend.grid(kernel, 1, 1)(out, 1)
    assert (out == 2**40).all()


def test_scalar_arguments_keep_their_types(backend):
    @ib.kernel
    def kernel(integers, reals, byte, word, long, flag, half, brain, single, double):
        for k, value in enumerate((byte, word + 1, long >> 63, flag, not flag)):
            integers[k] = value
        for k, value in enumerate((half + 1, brain + 1, single, double)):
            reals[k] = value

    integers, reals = np.zeros(5, np.int64), np.zeros(4)
    whole = np.int8(-3), ib.u32(2**32 - 1), np.uint64(2**64 - 1), True
    real = ib.f16(2048), ib.bf16(256), np.float32(0.1), np.float64(0.1)
    backend.forall(kernel, 1)(integers, reals, *whole, *real)
    assert integers.tolist() == [-3, 0, 1, 1, 0]
    assert reals.tolist() == [2049, 257, float(np.float32(0.1)), 0.1]


def test_annotations_convert_arguments(backend):
    @ib.function
    def increment(x: ib.i64, anything: ib.Number, whatever: Any, pair: tuple[int, int]):
        return x + anything + whatever + pair[0]

    @ib.kernel
    def kernel(out: ib.Array[ib.f64, 1], a: ib.i32, b: ib.u32, c: ib.f32, d: ib.f64, e: float, f: bool):
        for k, value in enumerate((a + 1, b + 1, c, d, e, f, increment(a, 1, 0, (0, 0)))):
            out[k] = value

    out = np.zeros(7)
    backend.forall(kernel, 1)(out, 2**31 - 1, 2**32 - 1, 0.1, 0.1, 3, True)
    assert out.tolist() == [-(2**31), 0, float(np.float32(0.1)), 0.1, 3, 1, 2**31]


class Mode(enum.Enum):
    ADD = enum.auto()
    SCALE = enum.auto()


def test_constants_select_code(backend):
    @ib.function
    def double(x):
        return 2 * x

    @ib.kernel
    def kernel(out, mode: ib.Const, name: ib.Const, bias, cast: ib.Const, helper, shape: ib.Const):
        scratch = ib.local(shape, ib.i64)
        value = 100 + scratch.size
        value = value + 1 if mode is Mode.ADD else value * 3
        if name == "negate":
            value = -value
        if bias is not None:
            value += bias[0]
        out[0] = helper(cast(value))

    out = np.zeros(1, np.int64)
    backend.forall(kernel, 1)(out, Mode.ADD, "negate", None, ib.u8, double, (2, 3))
    assert out[0] == 2 * (256 - 107)
    backend.forall(kernel, 1)(out, Mode.SCALE, "keep", np.array([5]), ib.i16, double, (4,))
    assert out[0] == 2 * (104 * 3 + 5)


def test_constants_that_python_calls_equal_are_compiled_apart(backend):
    @ib.kernel
    def kernel(out, big, constant: ib.Const):
        out[0] = int(big + constant) - big
        out[1] = 1 / ib.f32(constant)

    big, out = 2**53 + 2, np.zeros(2)
    # 2 ** 53 + 3 has no f64, so a float constant shows in the sum.
    cases = [(1, [1, 1]), (1.0, [2, 1]), (0.0, [0, np.inf]), (-0.0, [0, -np.inf])]
    for constant, expected in cases:
        backend.forall(kernel, 1)(out, big, constant)
        assert out.tolist() == expected


def test_constants_inside_tuples_are_compiled_apart(backend):
    @ib.kernel
    def kernel(out, constants: ib.Const):
        out[0] = constants[0]

    out = np.ones(1)
    for zero in (0.0, -0.0):
        backend.forall(kernel, 1)(out, (zero,))
        assert np.signbit(out[0]) == np.signbit(zero)


OFFSETS = (3, 5)


@pytest.mark.parametrize("scale", [2, 7])
def test_globals_and_closure_values_are_constants(backend, scale):
    def shift(x):
        return x * scale + OFFSETS[1] + len(OFFSETS)

    backend.check(shift, [1, 10])


def test_a_closure_value_is_read_at_each_launch(backend):
    @ib.kernel
    def kernel(out):
        out[0] = value

    out = np.zeros(1, np.int64)
    value = 4
    backend.forall(kernel, 1)(out)
    value = 5
    backend.forall(kernel, 1)(out)
    assert out[0] == 5
