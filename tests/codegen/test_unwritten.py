"""The interpreter reports a value from unwritten memory where it has an effect, and only there."""

import contextlib
import linecache

import numpy as np
import pytest
from harness import BACKENDS, raises_at

import inbounds as ib

WATCHED = BACKENDS["interpreter"]


@contextlib.contextmanager
def unwritten(use, read, match):
    with raises_at(ib.UnwrittenError, use, match) as caught:
        yield
    assert read in linecache.getline(caught.value.other_filename, caught.value.other_lineno)


@pytest.mark.parametrize(("allocate", "name"), [(ib.shared, "shared"), (ib.local, "local")])
@pytest.mark.parametrize("dtype", [ib.u8, ib.i64, ib.f32, ib.f16, bool])
def test_an_unwritten_element_that_reaches_the_output(allocate, name, dtype):
    @ib.kernel
    def kernel(out, index):
        cells = allocate(2, dtype)
        cells[0] = dtype(1)
        value = cells[index]
        out[0] = value + 1

    out = np.zeros(1)
    WATCHED.grid(kernel, 1, 1)(out, 0)
    assert out[0] == 2
    with unwritten("out[0]", "cells[index]", f"(?s)is stored in `out`.*read of a {name} array"):
        WATCHED.grid(kernel, 1, 1)(out, 1)


def test_each_block_starts_unwritten():
    @ib.kernel
    def kernel(out):
        cells = ib.shared(1, ib.i32)
        if ib.block_id() == 0:
            cells[0] = 1
        out[ib.block_id()] = cells[0]

    with unwritten("out[ib.block_id()]", "cells[0]", "block 1"):
        WATCHED.grid(kernel, 2, 1)(np.zeros(2))


@pytest.mark.parametrize(
    ("use", "source", "effect"),
    [
        (0, "if value > 0:", "decides a branch"),
        (1, "out[value & 1]", "decides an index"),
        (2, "range(value & 3)", "decides a loop's range"),
        (3, "8 // value", "decides whether a check fails"),
        (4, "ib.atomic_add(out, 0, value)", "is stored in `out`"),
    ],
)
def test_each_kind_of_use(use, source, effect):
    @ib.kernel
    def kernel(out):
        value = ib.shared(1, ib.i32)[0]
        if use == 0:
            if value > 0:
                out[0] = 1
        elif use == 1:
            out[value & 1] = 1
        elif use == 2:
            for _ in range(value & 3):
                out[0] += 1
        elif use == 3:
            out[0] = 8 // value
        else:
            ib.atomic_add(out, 0, value)

    with pytest.raises(ib.UnwrittenError, match=effect) as caught:
        WATCHED.grid(kernel, 1, 1)(np.zeros(2, np.int32))
    assert source in linecache.getline(__file__, caught.value.lineno)
    assert "ib.shared" in linecache.getline(__file__, caught.value.other_lineno)


def test_unwritten_bits_that_are_dropped_are_no_error():
    @ib.kernel
    def kernel(out, mask):
        data, copy = ib.shared(4, ib.u8), ib.local(1, ib.u32)
        data[1] = 5
        word = data.view(ib.u32)[0]
        copy[0] = word << 4
        out[0] = copy[0] >> 12 & mask
        out[1] = copy.view(ib.u8)[0] & 15

    out = np.ones(2, np.int64)
    WATCHED.grid(kernel, 1, 1)(out, 0xFF)
    assert out.tolist() == [5, 0]
    with unwritten("out[0]", "data.view(ib.u32)[0]", "a shared array"):
        WATCHED.grid(kernel, 1, 1)(out, 0x1FF)


def test_a_float_is_not_dropped_by_a_zero_weight():
    @ib.kernel
    def kernel(out, weight):
        out[0] = abs(ib.shared(1, ib.f32)[0] * weight)

    with unwritten("out[0]", "ib.shared", "is stored"):
        WATCHED.grid(kernel, 1, 1)(np.zeros(1), 0.0)


def test_an_uninitialised_value_follows_lanes_through_collectives():
    @ib.kernel
    def kernel(out, lane):
        t, cells = ib.thread_id(), ib.shared(32, ib.i32)
        if t < 4:
            cells[t] = 1
        sums = ib.warp.scan(cells[t])
        out[t] = ib.warp.shuffle(sums, lane)

    out = np.zeros(32)
    WATCHED.grid(kernel, 1, 32)(out, 3)
    assert (out == 4).all()
    with unwritten("out[t]", "ib.warp.scan(cells[t])", "thread 4"):
        WATCHED.grid(kernel, 1, 32)(out, 4)


def test_a_counter_that_is_not_cleared():
    @ib.kernel
    def kernel(out, clears):
        count = ib.shared(1, ib.i32)
        if clears:
            count[0] = 0
        ib.barrier()
        ib.atomic_add(count, 0, 1)
        ib.barrier()
        out[ib.thread_id()] = count[0]

    out = np.zeros(3)
    WATCHED.grid(kernel, 1, 3)(out, True)
    assert (out == 3).all()
    with unwritten("out[ib.thread_id()]", "ib.atomic_add", "is stored"):
        WATCHED.grid(kernel, 1, 3)(out, False)
