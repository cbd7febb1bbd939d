"""A GPU thread of a short `forall` kernel takes several indices. Each must still be taken exactly once."""

import math
import re

import numpy as np
import pytest
from harness import assert_same, out_of_bounds

import inbounds as ib

SHAPES = [
    (1,),
    (1023,),
    (1024,),
    (3001,),
    (3, 500),
    (7, 33),
    (8, 32),
    (90, 31),
    (41, 100),
    (3, 5, 70),
    (20, 30, 3),
]


@ib.kernel
def gather(out, source, index):
    at = tuple(ib.global_id(axis) for axis in range(out.ndim))
    out[at] += source[index[at]] + source[index[at] // 2]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_index_runs_once(backend, shape):
    index = np.arange(math.prod(shape)).reshape(shape)
    out, source = np.ones(shape, np.int64), 3 * index.ravel()
    backend.forall(gather, shape)(out, source, index)
    assert_same(out, 1 + 3 * index + 3 * (index // 2))


@pytest.mark.parametrize("shape", SHAPES[2:], ids=str)
def test_a_fault_names_its_index(backend, shape):
    size = math.prod(shape)
    for flat in (0, size // 3, size - shape[-1] // 2 - 1, size - 1):
        index = np.zeros(shape, np.int32)
        index.flat[flat] = -7
        place = tuple(map(int, np.unravel_index(flat, shape)))
        with out_of_bounds("source[index[at]]", -7, (5,)) as caught:
            backend.forall(gather, shape)(np.zeros(shape, np.int64), np.arange(5), index)
        where = f"index {place}" if len(shape) > 1 else f"block {flat // 256}, thread {flat % 256}"
        assert f"({where}," in str(caught.value)


@ib.kernel
def cross(out, a):
    y, x = ib.global_id(0), ib.global_id(1)
    height, width = a.shape
    across = a[y, max(x - 1, 0)] + a[y, min(x + 1, width - 1)]
    out[y, x] = a[y, x] + 2 * across + 3 * a[max(y - 1, 0), x] + 5 * a[min(y + 1, height - 1), x]


@ib.kernel
def column(out, a, reach: ib.Const):
    y, x = ib.global_id(0), ib.global_id(1)
    steps = range(-reach, reach + 1)
    out[y, x] = sum(tuple((9 + k) * a[min(max(y + k, 0), len(a) - 1), x] for k in steps))


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if len(shape) == 2], ids=str)
def test_rows_that_share_loads_keep_their_edges(device, shape):
    a = np.random.default_rng(0).integers(0, 999, shape, np.int32)
    out, p = ib.zeros(shape, np.int32, device), np.pad(a, 1, "edge")
    cross.forall(shape)(out, ib.to_device(a, device))
    assert_same(out.numpy(), a + 2 * (p[1:-1, :-2] + p[1:-1, 2:]) + 3 * p[:-2, 1:-1] + 5 * p[2:, 1:-1])


@pytest.mark.parametrize("reach", [1, 3])
def test_a_clamp_may_lie_anywhere_among_a_threads_rows(device, reach):
    for height in (1, 7, 8, 9, 14, 16, 20):
        a = np.random.default_rng(height).integers(0, 999, (height, 40), np.int32)
        out, y = ib.zeros((17, 40), np.int32, device), np.arange(17)
        column.forall(out.shape)(out, ib.to_device(a, device), reach)
        assert_same(
            out.numpy(), sum((9 + k) * a[np.clip(y + k, 0, height - 1)] for k in range(-reach, reach + 1))
        )


def test_only_a_light_stencil_gets_eight_rows_and_a_limit_on_registers():
    def ptx(kernel, dtype):
        a = np.zeros((64, 64), dtype)
        text = kernel.forall(a.shape).ptx(a.copy(), a)
        return text.count("ld.global"), re.findall(r"\.maxnreg (\d+)", text)

    alone = 5
    assert ptx(cross, np.int32) == (3 * 8 + 2 + alone, ["40"])
    assert ptx(cross, np.int64)[1] == []
    assert ptx(ib.kernel(max_registers=32)(cross.__wrapped__), np.int32)[1] == ["32"]
