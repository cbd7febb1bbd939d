"""Indices, offsets and thread numbers that do not fit in 32 bits."""

import numpy as np
import pytest
from harness import out_of_bounds

import inbounds as ib

SIZE = 2**32 + 2**20


@pytest.fixture
def large(device):
    if next(info.memory for info in ib.devices() if info.name == ib.device(device)) < 1.5 * SIZE:
        pytest.skip("needs 6 GiB of memory")
    # NumPy's zeros cost nothing until a page is touched.
    yield np.zeros(SIZE, np.uint8) if device == "cpu" else ib.zeros(SIZE, np.uint8, device)
    ib.release_memory()


def peek(a, index):
    return ib.to_device(a[index : index + 1], "cpu")[0]


def test_indices_beyond_2_to_the_31(device, large):
    @ib.kernel
    def scatter(a, index):
        i = ib.global_id()
        a[index[i]] += i + 1

    index = [5, 2**31 - 1, 2**31, 2**31 + 5, 2**32 - 1, 2**32 + 5, SIZE - 1]
    scatter.forall(len(index))(large, ib.to_device(np.array(index), device))
    assert [peek(large, k) for k in index] == [1, 2, 3, 4, 5, 6, 7]
    for length, bad in [(SIZE, SIZE), (SIZE, -(2**31)), (2**31 + 9, 2**32 + 5)]:
        with out_of_bounds("a[index[i]]", bad, (length,)):
            scatter.forall(1)(large[:length], ib.to_device(np.array([bad]), device))
            ib.synchronize()


def test_axes_that_fit_in_32_bits_with_offsets_that_do_not(large):
    @ib.kernel
    def kernel(matrix, y: ib.i32, x: ib.i32):
        matrix[y, x] += 1
        matrix.T[x][y] += 2
        matrix[y:].reshape(-1)[x] += 4

    matrix = large.reshape((-1, 2**16))
    for y, x in [(0, 1), (2**15, 2), (2**16 + 3, 2**16 - 1)]:
        kernel.forall(1)(matrix, y, x)
        assert peek(large, y * 2**16 + x) == 7


def test_a_few_elements_far_apart(large):
    @ib.kernel
    def kernel(a):
        a[ib.global_id()] += 1 + ib.global_id()

    kernel.forall(3)(large[7 :: 2**31])
    kernel.forall(3)(large[2**32 + 8 :: -(2**31)])
    assert [peek(large, k * 2**31 + 7) for k in range(3)] == [1, 2, 3]
    assert [peek(large, k * 2**31 + 8) for k in range(3)] == [3, 2, 1]


@pytest.mark.parametrize("form", ["forall", "grid"])
def test_more_than_2_to_the_31_threads(device, large, form):
    @ib.kernel
    def kernel(a, first):
        i = ib.global_id()
        if i >= first:
            a[i] += i % 251

    # A GPU fills the whole array. A CPU has the time only for the end of half of it.
    count = SIZE if device != "cpu" else 2**31 + 1024
    first = 0 if device != "cpu" else 2**31 - 1024
    (kernel.forall(count) if form == "forall" else kernel[count // 1024, 1024])(large, first)
    for start in (first, 2**31 - 512, count - 1024):
        piece = ib.to_device(large[start : start + 1024], "cpu")
        assert (piece == np.arange(start, start + 1024) % 251).all()
