"""Random numbers, against Random123's known answers and a model in plain Python."""

import itertools
import math
from statistics import NormalDist

import numpy as np
import pytest
from harness import BACKENDS, assert_same

import inbounds as ib
from inbounds.language.random import floats

SEED, FIRST_OFFSET = np.uint64(0xFEDCBA9876543210), 2**40 - 5
HUGE = 2**63 + 2**61  # Three draws in eight from a range of this length are rejected.
# The counter, the key and the result, from the file `kat_vectors` of Random123.
KNOWN_ANSWERS = [
    "00000000 00000000 00000000 00000000 00000000 00000000 6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff ffffffff ffffffff ffffffff ffffffff ffffffff 408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
]


class Model:
    """The stream of a seed and an offset, as docs/random.md defines it."""

    def __init__(self, seed, offset):
        self.seed, self.offset, self.place = int(seed), offset % 2**64, 0

    def block(self, number):
        (b, a), (d, c), (k1, k0) = (divmod(each, 2**32) for each in (self.offset, number, self.seed))
        for _ in range(10):
            (a_high, a_low), (c_high, c_low) = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
            a, b, c, d = c_high ^ b ^ k0, c_low, a_high ^ d ^ k1, a_low
            k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
        return a, b, c, d

    def bits(self, width=32):
        self.place += self.place % (width // 32)
        places = range(self.place, self.place + width // 32)
        self.place = places.stop
        return sum(self.block(place // 4)[place % 4] << 32 * k for k, place in enumerate(places))

    def random(self, width=32):
        digits = {32: 24, 64: 53}[width]
        return (self.bits(width) >> width - digits) / 2**digits

    def exponential(self, width=32):
        real = np.dtype(f"float{width}").type
        return -math.log((real(self.bits(width)) + real(0.5)) / real(2**width))

    def normal(self, width=32):
        self.place += self.place % 2
        radius, angle = math.sqrt(2 * self.exponential(width)), self.bits(width)
        signed = angle - (angle >> width - 1 << width)
        return radius * math.sin((signed + 0.5) * math.pi / 2**width)

    def integers(self, low, high):
        bits, start, length = self.bits(64), self.place, high - low
        for attempt in itertools.count(1):
            if bits * length % 2**64 >= 2**64 % length:
                return low + (bits * length >> 64)
            first, second, _, _ = self.block(start + (attempt << 56))
            bits = first | second << 32


def test_philox_gives_the_known_answers(backend):
    rows = np.array([[int(word, 16) for word in line.split()] for line in KNOWN_ANSWERS], np.uint32)

    @ib.kernel
    def kernel(out, rows):
        row = rows[ib.global_id()]
        words = ib.random.philox((row[0], row[1], row[2], row[3]), (row[4], row[5]))
        ib.store_vector(out, (ib.global_id(), 0), words)

    out = np.zeros((3, 4), np.uint32)
    backend.forall(kernel, 3)(out, rows)
    assert_same(out, rows[:, 6:])
    assert Model(0x299F31D0A4093822, 0x85A308D3243F6A88).block(0x0370734413198A2E) == tuple(rows[2, 6:])


@ib.kernel(fast_math=True)  # which must change no bit
def draw_everything(whole, single, double, seed, first, n):
    i = ib.global_id()
    rng = ib.random.default_rng(seed, first + i)
    for k in range(len(whole[i])):  # Rounds start at different places in a block.
        whole[i, k, 0] = rng.bits()
        whole[i, k, 1] = rng.integers(HUGE, dtype=ib.u64)
        whole[i, k, 2] = rng.integers(-3, n, dtype=np.int8, endpoint=True)
        whole[i, k, 3] = rng.integers(-(2**63), 2**63)
        single[i, k, 0], single[i, k, 1] = rng.uniform(-1, n, size=2)
        single[i, k, 2] = rng.normal(n, 0.5)
        double[i, k, 0], double[i, k, 1] = rng.random(dtype=ib.f64), rng.standard_normal(dtype=float)
        single[i, k, 3] = rng.exponential(2)


def everything(backend, count=8):
    outs = [np.zeros((count, 4, width), dtype) for width, dtype in ((4, "u8"), (4, "f4"), (2, "f8"))]
    backend.forall(draw_everything, count)(*outs, SEED, FIRST_OFFSET, 7)
    return outs


def test_a_generator_follows_the_model(backend):
    whole, single, double = everything(backend)
    for i in range(len(whole)):
        m = Model(SEED, FIRST_OFFSET + i)
        for k in range(4):
            expected = [m.bits(), m.integers(0, HUGE), m.integers(-3, 8) % 2**64, m.bits(64) ^ 2**63]
            assert whole[i, k].tolist() == expected
            expected = [8 * m.random() - 1, 8 * m.random() - 1, 7 + m.normal() / 2]
            assert double[i, k].tolist() == [m.random(64), pytest.approx(m.normal(64), rel=1e-15, abs=0)]
            np.testing.assert_allclose(single[i, k], [*expected, 2 * m.exponential()], rtol=4e-7)


def test_devices_agree_bit_for_bit(device):
    for reference, count in ("interpreter", 8), ("cpu", 20_000):
        ours, theirs = (everything(BACKENDS[name], count) for name in (device, reference))
        assert [each.tobytes() for each in ours] == [each.tobytes() for each in theirs]


def test_the_distributions_are_right(device):
    whole, single, double = everything(BACKENDS[device], 20_000)
    samples = [
        (whole[..., 1], lambda x: x / HUGE),
        (single[..., :2], lambda x: (x + 1) / 8),
        (single[..., 2], NormalDist(7, 0.5).cdf),
        (single[..., 3], lambda x: -math.expm1(-x / 2)),
        (double[..., 1], NormalDist().cdf),
    ]
    for sample, cdf in samples:  # Kolmogorov and Smirnov's test, at a level of 0.001
        levels = np.sort([cdf(x) for x in sample.ravel().tolist()])
        assert abs(levels - np.linspace(0, 1, sample.size)).max() < 1.95 / math.sqrt(sample.size)
    # Without the rejections, some residues of the huge range modulo 5 would be twice as common as others.
    for values, count in (whole[..., 1] % 5, 5), (whole[..., 2] + 3, 11):
        np.testing.assert_allclose(
            np.bincount(values.ravel().astype(int)), [values.size / count] * count, 0.04
        )


def test_the_most_extreme_bits_give_finite_floats(backend):
    @ib.kernel
    def kernel(out, inputs):
        row, bits = out[ib.global_id()], inputs[ib.global_id()]
        row[0] = floats.unit(ib.u32(bits), floats.FORMATS[ib.f32])
        row[1] = floats.normal(ib.u32(bits), ib.u32(2**31), floats.FORMATS[ib.f32])
        row[2] = floats.normal(bits, ib.u64(2**63), floats.FORMATS[ib.f64])

    out = np.zeros((2, 3))
    backend.forall(kernel, 2)(out, np.array([0, 2**64 - 1], np.uint64))
    np.testing.assert_allclose(out[0], [0, -math.sqrt(66 * math.log(2)), -math.sqrt(130 * math.log(2))], 3e-7)
    assert out[1].tolist() == [1 - 2**-24, 0, 0]


@ib.function
def first_draws(seed, offset, n):
    random = ib.random
    rng, total = random.Generator(seed, offset), random.uniform(seed, offset, high=2)
    for _ in range(n):
        total += rng.random()
    return (
        random.bits(seed, offset) >> 8,
        random.random(seed, offset, 2)[1],
        random.normal(seed, offset, 0, 2) - 2 * random.standard_normal(seed, offset),
        random.exponential(seed, offset),
        random.integers(seed, offset, offset + 100),
        total,
    )


def test_tiles_and_threads_give_the_first_draws_of_each_stream(backend):
    @ib.kernel
    def kernel(out, seed, n):
        for k, tile in enumerate(first_draws(seed, ib.tile.arange(32) - 3, n)):
            ib.tiles(out[0, k], (32,))[0] = tile
        for k, number in enumerate(first_draws(seed, ib.thread_id() - 3, n)):
            out[1, k, ib.thread_id()] = number

    out = np.zeros((2, 6, 32), np.float32)
    backend.grid(kernel, 1, 32)(out, 42, 5)
    assert_same(out[0], out[1])
    for offset, got in enumerate(out[0].T, -3):
        first, second, third, fourth = (Model(42, offset) for _ in range(4))
        units = [first.random() for _ in range(5)]
        expected = [second.bits() >> 8, units[1], 0, third.exponential(), fourth.integers(0, offset + 100)]
        np.testing.assert_allclose(got, [*expected, 2 * units[0] + sum(units)], rtol=3e-7)


def test_a_random_index_needs_no_check_and_nothing_is_f64():
    @ib.kernel(strict=True)
    def kernel(out, a, seed, scale):
        ib.require(len(a) > 0)
        rng = ib.random.default_rng(seed, ib.global_id())
        out[ib.global_id()] = a[rng.integers(len(a))] + rng.normal(0.1, scale) * rng.uniform(0.1, 0.3)

    a = np.zeros(8, np.float32)
    assert not kernel.forall(8).explain(a.copy(), a, 1, 0.3).f64


@pytest.mark.parametrize(
    ("high", "message"), [(0, "no integer to draw from 0 to 0"), (257, "0 to 256 do not fit in u8")]
)
def test_an_empty_or_overlong_range_is_a_fault(backend, high, message):
    with pytest.raises(ib.AssertError, match=message):
        backend.forall(draw_byte, 1)(np.zeros(1), high)


@ib.kernel
def draw_byte(out, high):
    out[0] = ib.random.integers(1, 2, high, dtype=ib.u8)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda n: ib.random.random(0.5, n), "the seed must be an integer"),
        (lambda n: ib.random.random(1, n / 2), "the offset must be an integer"),
        (lambda n: ib.random.integers(1, n, 2.5), "a bound must be an integer"),
        (lambda n: ib.random.normal(1, n, dtype=ib.f16), "one of f32, f64, not f16"),
        (lambda n: ib.random.random(1, 2, n), "`size` must be an integer constant"),
        (lambda n: ib.random.random(1, n, -1), "`size` cannot be negative"),
        (lambda n: ib.random.normal(1, n, ib.tile.arange(32)), "would share one draw"),
        (lambda n: ib.random.philox(n, (1, 2)), "the counter must be a tuple of 4"),
    ],
)
def test_bad_arguments_are_refused(draw, message):
    @ib.kernel
    def kernel(out, function: ib.Const):
        out[0] = function(len(out))

    with pytest.raises(ib.CompileError, match=message):
        kernel[1, 32](np.zeros(1), ib.function(draw))


def test_python_cannot_draw():
    with pytest.raises(ib.Error, match=r"^this works only inside a kernel"):
        ib.random.normal(1, 2)
