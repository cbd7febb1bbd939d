"""`ib.Slices`: ranges of one buffer as a ragged array."""

import mmap
import pickle

import numpy as np
import pytest

import inbounds as ib

DATA = bytes(range(100))


@ib.kernel
def last_bytes(out, items, beyond):
    item = items[ib.global_id()]
    out[ib.global_id()] = item[len(item) - 1 + beyond]


@ib.kernel
def clear(items):
    items[0][0] = 0


@pytest.mark.parametrize("buffer", [DATA, bytearray(DATA), np.frombuffer(DATA, np.uint16).reshape(5, 10)])
def test_items_are_ranges_of_the_buffer(buffer):
    slices = ib.Slices(buffer, [90, 0, 5, 100], [10, 7, 7, 0])
    assert list(map(bytes, slices)) == [DATA[90:], DATA[:7], DATA[5:12], b""]
    assert bytes(slices[-2]) == DATA[5:12] and len(slices[1:]) == 3 and not slices.is_pinned
    assert list(map(bytes, pickle.loads(pickle.dumps(slices)))) == list(map(bytes, slices))
    for _ in range(3):  # The third launch takes the fast path.
        out = np.zeros(4, np.uint8)
        last_bytes.forall(4)(out, slices.take([2, 0, 0, 1]), 0)
        assert out.tolist() == [11, 99, 99, 6]


def test_a_kernel_neither_leaves_an_item_nor_writes_it():
    slices = ib.Slices(bytearray(DATA), [5], 7)
    with pytest.raises(ib.BoundsError):
        last_bytes.forall(1)(np.zeros(1, np.uint8), slices, 1)
    with pytest.raises(ib.LaunchError, match="read-only"):
        clear.forall(1)(slices)


@pytest.mark.parametrize(("start", "length"), [(91, 10), (101, 0), (-1, 1), (1, -1), (2**63 - 1, 2**63 - 1)])
def test_a_range_outside_the_buffer_is_refused(start, length):
    with pytest.raises(ValueError, match=r"outside 100 bytes|must be from 0"):
        ib.Slices(DATA, [0, start], [1, length])


def test_a_buffer_that_has_lost_its_memory_is_refused():
    with mmap.mmap(-1, 100) as memory:
        slices, out = ib.Slices(np.ndarray(100, np.uint8, memory), [0], 9), np.zeros(1, np.uint8)
        for _ in range(3):
            last_bytes.forall(1)(out, slices, 0)
    with pytest.raises(ib.LaunchError, match="closed"):
        last_bytes.forall(1)(out, slices, 0)
