"""A GPU thread of a `forall` takes consecutive indices with wide accesses, and nothing else changes."""

import math
import os
import random
import re

import numpy as np
import pytest
import serial_gpu
from harness import BACKENDS, assert_same, out_of_bounds
from serial_gpu import HALF, MISALIGNED, WIDE

import inbounds as ib

SEEDS = int(os.environ.get("INBOUNDS_TEST_VECTOR_SEEDS", 14))
ROWS, WIDTH, PITCH = 9, 288, 640


@ib.function
def read(form: ib.Const, a, r, c, k):
    if form == "plain":
        return a[r, c]
    if form == "pairs":
        return a[r, 2 * c + 1] - a[r, 2 * c]
    if form == "halved":
        return ib.i32(a[r, c // 2]) >> 4 * (c & 1)
    if form == "grouped":
        return a[r, c >> 6] + a[r, 1]
    if form == "neighbours":
        return a[r, c + 1] + 2 * a[r, c + 2]
    if form == "shifted":
        return a[r, c + k]
    if form == "periodic":
        return a[0, c % (k + 16)] + a[r, (c + 32) // (k + 16)]
    if form == "wrapped":
        return a[r, ib.u32(c) + ib.u32(2**32 - 16) + ib.u32(16 + k)]
    if form == "indirect":
        return a[ib.i32(a[r, 3]) % len(a), c]
    if form == "bounded":
        return a[r, c] if c < 128 + k else 7
    if form == "returning":
        if r == 2:
            return 5
        return a[r, c] + 0 if a[r, c] > 9 else 2 * a[r, c]
    if form == "looked up":
        return a[0, ib.i32(a[r, c]) & 15]
    return a[r, WIDTH - 1 - c % WIDTH] if form == "mirrored" else a[r, 2 * c]


@ib.kernel
def combine(out, a, b, k, scale, rank: ib.Const, forms: ib.Const, write: ib.Const):
    r, c = (0, ib.global_id()) if rank == 1 else (ib.global_id(rank - 2), ib.global_id(rank - 1))
    if rank == 3:
        r += 3 * ib.global_id(0)
    value = ib.i32((read(forms[0], a, r, c, k) + 3 * read(forms[1], b, r, c, k)) * ib.f32(1 - scale))
    if write == "plain":
        out[r, c] = value
    elif write == "update":
        out[r, c] += value
        out[r, c] = 2 * out[r, c] + a[r, c]
    elif write == "pairs":
        out[r, 2 * c + 1], out[r, 2 * c] = value, c
    elif write == "twice":
        out[r, c] = 1
        if k != 16:
            out[r, c] = value
    else:
        ib.atomic_add(out, (r, c), value)


READS = ["plain", "pairs", "halved", "grouped", "neighbours", "shifted", "periodic", "wrapped", "indirect"]
READS += ["bounded", "returning", "looked up", "mirrored", "gaps"]
WRITES = ["plain", "update", "pairs", "twice", "atomic"]


def new_buffer():
    memory = np.zeros(2 * HALF + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][: 2 * HALF]


def cases(seed):
    """A random kernel's launches: aligned, a little off in one way, in place, and past an array's end."""
    rng, write, rank = random.Random(seed), WRITES[seed % len(WRITES)], seed % 3 + 1
    forms = READS[seed % len(READS)], rng.choice(READS[:10])
    types = [rng.choice([np.uint8, np.int16, np.int32, np.float32]) for _ in range(3)]
    types[0] = np.float32 if write == "atomic" else types[0]
    for flaw in (None, "k", "tail", "start", "start", "pitch", "in place", "fault"):
        starts, pitches = [HALF // 3 * n for n in range(3)], [PITCH] * 3
        rows, columns = (1, 8320) if rank == 1 else (ROWS, PITCH)
        width = (4112 if rank == 1 else WIDTH) - (flaw == "tail")
        if flaw == "start":
            which = rng.randrange(3)
            starts[which] += np.dtype(types[which]).itemsize * rng.choice([1, 2, 4])
        elif flaw == "pitch":
            pitches[rng.randrange(3)] += rng.choice([1, 2, 4])
        elif flaw == "in place" and types[0] == types[1] and forms[0] == "plain" and write != "pairs":
            starts[1] = starts[0]
        buffer, values = new_buffer(), np.random.default_rng(seed)
        arrays = [
            np.ndarray((rows, columns - 16), type, buffer, start, np.multiply((pitch, 1), type().itemsize))
            for type, start, pitch in zip(types, starts, pitches, strict=True)
        ]
        for array in arrays:
            array[:] = values.integers(0, 100, array.shape)
        if flaw == "fault":
            arrays[0] = arrays[0][:, : (width * 2 if write == "pairs" else width) - 1]
        shape = [(width,), (rows, width), (3, 3, width)][rank - 1]
        k = rng.choice([1, 2, 6]) if flaw == "k" else rng.choice([0, 16])
        yield flaw, buffer, shape, (*arrays, k, 0.5, rank, forms, write)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_kernels_touch_the_same_bytes_and_give_the_same_results(seed):
    for flaw, buffer, shape, args in cases(seed):
        if flaw == "fault" and seed % 2:
            continue
        launch, before = combine.forall(shape), buffer.copy()
        plain_fault, expected = serial_gpu.run(launch, args, is_plain=True), buffer.copy()
        buffer[:] = before
        assert serial_gpu.run(launch, args) == plain_fault
        assert (plain_fault is None) == (flaw != "fault")
        assert not (buffer[HALF:] & MISALIGNED).any()
        if flaw is None and (remark := launch.explain(*args).remarks[-1].message).startswith("vectorised"):
            assert (buffer[HALF:] & WIDE).any() or {"periodic", "bounded"} & set(args[-2]), remark
        buffer[HALF:] &= ~np.uint8(WIDE)
        if flaw != "fault":
            assert_same(buffer, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(2 * len(READS)))
def test_random_kernels_agree_with_the_cpu(seed):
    for flaw, buffer, shape, args in cases(seed):
        if flaw != "fault":
            before = buffer.copy()
            BACKENDS["cpu"].forall(combine, shape)(*args)
            expected, buffer[:] = buffer.copy(), before
            BACKENDS["cuda"].forall(combine, shape)(*args)
            assert_same(buffer, expected)


@ib.function
def step(name: ib.Const, x, y):
    if name in ("//", "%"):
        return x // y if name == "//" else x % y
    if name in ("<<", ">>"):
        return x << (y & 7) if name == "<<" else x >> (y & 7)
    if name in ("<", ">="):
        return x + x.dtype(x < y if name == "<" else x >= y)
    return x + y if name == "+" else y - x if name == "-" else x * y if name == "*" else x & y - 1


@ib.kernel
def compute(out, k, chains: ib.Const):
    i, total = ib.global_id(), ib.u32(0)
    for type, steps in chains:
        x = type(i)
        for name, operand in steps:
            x = step(name, x, type(k if operand is None else operand))
        total = total * 31 + ib.u32(x)
    out[i] = total ^ total >> 16


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_lanes_share_only_the_arithmetic_that_is_equal(seed):
    rng, names = random.Random(seed), ["+", "+", "-", "*", "//", "%", "<<", ">>", "&", "<", ">="]
    operands = [None, 1, 2, 3, 4, 8, 16, 24, 64, 1 << 20, 2**31 - 1000, 2**31 - 1, -1, -8, -1000]
    chains = tuple(
        (
            rng.choice([ib.i32, ib.u32, ib.i64]),
            tuple((rng.choice(names), rng.choice(operands)) for _ in range(3)),
        )
        for _ in range(5)
    )
    out = new_buffer()[:8192].view(np.uint16 if seed % 2 else np.uint32)
    for k in (64, 2**20, -32, 24, 7):
        serial_gpu.run(compute.forall(len(out)), (out, k, chains), is_plain=True)
        expected, out[:] = out.copy(), 0
        serial_gpu.run(compute.forall(len(out)), (out, k, chains))
        assert_same(out, expected)


@ib.kernel
def translate(out, table, codes):
    at = tuple(ib.global_id(axis) for axis in range(out.ndim))
    out[at] = table[codes[at]]


def faulty_codes(buffer, shape):
    size = math.prod(shape)
    out, table, codes = (
        buffer[:size].reshape(shape),
        buffer[2**14 :][:5],
        buffer[2**15 :][:size].reshape(shape),
    )
    for flat in (0, 21, size // 2 + 7, size - 1):
        codes[...], codes.flat[flat] = 0, 9
        yield flat, (out, table, codes)


FAULT_SHAPES = [(9000,), (70, 128), (70, 127)]


@pytest.mark.parametrize("shape", FAULT_SHAPES, ids=str)
def test_each_lane_and_round_reports_its_own_index(shape):
    for flat, args in faulty_codes(new_buffer(), shape):
        assert serial_gpu.run(translate.forall(shape), args) == (0, flat, 9)
    assert "takes 16 indices" in str(translate.forall(shape).explain(*args))


@pytest.mark.gpu
@pytest.mark.parametrize("shape", FAULT_SHAPES, ids=str)
def test_a_fault_names_its_index(shape):
    for flat, args in faulty_codes(new_buffer(), shape):
        place = tuple(map(int, np.unravel_index(flat, shape)))
        with out_of_bounds("table[codes[at]]", 9, (5,)) as caught:
            BACKENDS["cuda"].forall(translate, shape)(*args)
        where = f"index {place}" if len(shape) > 1 else f"block {flat // 256}, thread {flat % 256}"
        assert f"({where}," in str(caught.value)


@ib.kernel
def compare(out, a, flags):
    i = ib.global_id()
    out[i] = (a[i] > 3) != flags[i]


def test_bools_move_as_bytes():
    buffer = new_buffer()
    out, a, flags = (buffer[4096 * n :][:4096] for n in range(3))
    a[:], flags[:] = np.arange(4096) % 7, np.arange(4096) % 3
    serial_gpu.run(compare.forall(4096), (out.view(bool), a, flags.view(bool)))
    assert_same(out, (a > 3) != (flags != 0))
    assert (buffer[HALF:][: 3 * 4096] & WIDE).all()


@ib.kernel
def convert(out, a):
    out[ib.global_id()] = a[ib.global_id()]


@pytest.mark.gpu
@pytest.mark.parametrize("type", [ib.f16, ib.bf16, ib.f8e4m3, ib.f8e5m2], ids=str)
def test_paired_conversions_agree_with_the_cpu(type):
    bits = np.random.default_rng(0).permutation(np.arange(1 << 16, dtype=np.uint32) << 16)
    a = np.concatenate([bits, bits | 0x8000, bits | 0x1000, bits | 1]).view(np.float32)
    results = []
    for name in ("cpu", "cuda"):
        BACKENDS[name].forall(convert, len(a))(narrow := np.zeros(len(a), type.dtype), a)
        BACKENDS["cpu"].forall(convert, len(a))(wide := np.zeros_like(a), narrow)
        results.append(narrow.view(np.uint8) if type.bits == 8 else wide)
    assert_same(*results)


@ib.kernel
def scatter_add(out, rows, index):
    i, c = ib.global_id(0), ib.global_id(1)
    ib.atomic_add(out, (index[i], c), rows[i, c])


@pytest.mark.parametrize("type", [ib.f32, ib.f16, pytest.param(ib.bf16, marks=pytest.mark.gpu)], ids=str)
def test_rows_are_added_with_wide_atomics(device, type):
    rng, backend = np.random.default_rng(0), BACKENDS[device]
    values, index = rng.integers(-3, 4, (300, 16)).astype(np.float32), rng.integers(0, 40, 300)
    rows, out, sums = (
        np.zeros(values.shape, type.dtype),
        np.zeros((40, 16), type.dtype),
        np.zeros((2, 40, 16), "f"),
    )
    backend.forall(convert, rows.size)(rows.ravel(), values.ravel())
    backend.forall(scatter_add, rows.shape)(out, rows, index)
    backend.forall(convert, out.size)(sums[0].ravel(), out.ravel())
    np.add.at(sums[1], index, values)
    np.testing.assert_array_equal(*sums)
    launch = scatter_add.forall(rows.shape)
    assert f"global.add.v{16 // type.itemsize}" in (ptx := launch.ptx(out, rows, index))
    assert not re.search(r"atom\S*\.add", ptx)
    assert ".add.v" not in launch.ptx(out, rows, index, capability=80)


@ib.kernel
def gather(out, source, index):
    out[ib.global_id()] = source[index[ib.global_id()]]


def test_explain_names_the_access_that_prevents_it():
    a = np.zeros(64, np.int32)
    (remark,) = gather.forall(64).explain(a.copy(), a, a).remarks
    assert remark.message.startswith("not vectorised: neighbouring indices")
    assert remark.where.text == "source[index[ib.global_id()]]"


@ib.kernel(fast_math=True)
def extremes(out, signed, unsigned, x):
    t = ib.thread_id()
    out[0, t], out[1, t] = ib.warp.min(signed[t]), ib.warp.max(signed[t])
    out[2, t], out[3, t] = ib.warp.min(unsigned[t]), ib.warp.max(unsigned[t])
    x[t] = 3 / math.sqrt(x[t]) + 1 / x[t]


def test_warp_extremes_and_fast_reciprocals_are_single_instructions(device):
    signed = np.random.default_rng(0).integers(-(2**31), 2**31, 32, np.int32)
    args = out, _, unsigned, x = np.zeros((4, 32), int), signed, signed.view(np.uint32), np.full(32, 4, "f")
    BACKENDS[device].grid(extremes, 1, 32)(*args)
    assert_same(out.T, [[signed.min(), signed.max(), unsigned.min(), unsigned.max()]] * 32)
    np.testing.assert_allclose(x, 1.75, rtol=1e-6)
    found = re.findall(r"redux\.sync\.(\S+)|(\w+)\.approx|(bfly)", extremes[1, 32].ptx(*args))
    assert sorted(map("".join, found)) == ["max.s32", "max.u32", "min.s32", "min.u32", "rcp", "rsqrt"]
