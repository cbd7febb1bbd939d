"""A GPU thread of a short `forall` kernel takes several indices. Each must still be taken exactly once."""

import math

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
