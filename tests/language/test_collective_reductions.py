"""The minima and maxima of warps, and the sums, minima and maxima of blocks."""

import math

import numpy as np
import pytest
from harness import assert_same

import inbounds as ib


def numbers(dtype, count):
    rng = np.random.default_rng(count)
    if np.dtype(dtype).kind == "f":
        return rng.integers(-9, 9, count).astype(dtype) / 4
    return rng.integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)


@ib.kernel(strict=True)
def over_warps(outs, arrays):
    t = ib.thread_id()
    for out, a in zip(outs, arrays):  # noqa: B905
        out[0, t], out[1, t] = ib.warp.min(a[t]), ib.warp.max(a[t])
    if ib.warp.max(t) > 40:  # The result is uniform.
        ib.warp.sync()


def test_warps(backend):
    arrays = (*(numbers(dtype, 64) for dtype in ("i1", "u4", "u8", "f2", "f8")), np.arange(64) > 40)
    arrays[3][[0, 37]] = arrays[4][:32] = np.nan
    outs = tuple(np.zeros((2, 64), a.dtype) for a in arrays)
    backend.grid(over_warps, 1, 64)(outs, arrays)
    for out, a in zip(outs, arrays, strict=True):
        assert_same(out, [each.reduce(a.reshape(2, 32), axis=1).repeat(32) for each in (np.fmin, np.fmax)])


@ib.kernel(strict=True)
def over_block(out, a):
    t = ib.thread_id(0) + ib.block_size(0) * (ib.thread_id(1) + ib.block_size(1) * ib.thread_id(2))
    out[0, t], out[1, t], out[2, t] = ib.block.sum(a[t]), ib.block.min(a[t]), ib.block.max(a[t])
    if ib.block.sum(t) > 40:  # The result is uniform.
        ib.barrier()


@pytest.mark.parametrize(
    ("shape", "dtype", "result"),
    [((96,), "u1", "i4"), ((32, 2), "f4", "f4"), ((5, 5, 3), "i8", "i8"), ((1,), "f8", "f8")],
)
def test_blocks_of_any_shape(block_backend, shape, dtype, result):
    a = numbers(dtype, math.prod(shape))
    out = np.zeros((3, len(a)), result)
    block_backend.grid(over_block, 1, shape)(out, a)
    assert_same(out, np.array([a.sum(dtype=result), a.min(), a.max()], result)[:, None].repeat(len(a), 1))


def test_python_floats_that_meet_f32_use_no_f64():
    @ib.kernel
    def kernel(out, a):
        out[ib.thread_id()] = ib.block.sum(math.exp(a[ib.thread_id()]))

    assert not kernel[1, 64].explain(np.zeros(64, np.float32), np.zeros(64, np.float32)).f64
