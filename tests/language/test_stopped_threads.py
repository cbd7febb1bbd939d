"""A fault never becomes a hang, and what a stopped thread failed to write is never trusted.

Every loop here has a bound, so a runtime that does not stop it fails the test without hanging the device.
"""

import numpy as np
import pytest
from harness import out_of_bounds

import inbounds as ib


@pytest.fixture
def backend(block_backend):
    return block_backend


def one_bad_index(threads, bad):
    index = np.zeros(threads, np.int64)
    index[bad] = 77
    return index


@pytest.mark.parametrize(("threads", "bad"), [(96, 0), (96, 40), (33, 32), (96, slice(32, 64))], ids=str)
def test_a_fault_before_a_barrier(backend, threads, bad):
    @ib.kernel
    def kernel(out, a, index):
        t = ib.thread_id()
        slots = ib.shared(ib.block_size(), ib.i64)
        slots[t] = a[index[t]]
        for _ in range(3):
            ib.barrier()
        out[t] = slots[len(slots) - 1 - t] + ib.block.any(t == 0)

    out, a = np.zeros(threads, np.int64), np.full(4, 6)
    with out_of_bounds("a[index[t]]", 77, (4,)):
        backend.grid(kernel, 1, threads)(out, a, one_bad_index(threads, bad))
    backend.grid(kernel, 1, threads)(out, a, np.zeros(threads, np.int64))
    assert (out == 7).all()


@pytest.mark.parametrize("bad", [0, 45])
def test_a_fault_before_warp_operations(backend, bad):
    @ib.kernel
    def kernel(out, a, index):
        t = ib.thread_id()
        value = a[index[t]]
        value = ib.warp.shuffle_xor(value, 1) + ib.warp.scan(value)
        ib.warp.sync()
        out[t] = ib.warp.sum(value) + ib.warp.ballot(value > 0)

    with out_of_bounds("a[index[t]]", 77, (4,)):
        backend.grid(kernel, 1, 64)(np.zeros(64, np.int64), np.ones(4, np.int64), one_bad_index(64, bad))


def test_what_a_stopped_thread_did_not_write_is_checked_as_an_index(backend):
    @ib.kernel
    def kernel(out, a, index):
        t = ib.thread_id()
        slots = ib.shared(32, ib.i64)
        k = a[index[t]] & 31
        slots[t] = k
        ib.barrier()
        out[slots[t ^ 1]] = 1
        out[ib.warp.shuffle_xor(k, 1)] = 1

    with out_of_bounds("a[index[t]]", 77, (4,)):
        backend.grid(kernel, 1, 32)(np.zeros(32), np.ones(4, np.int64), one_bad_index(32, 3))


@pytest.mark.parametrize(
    ("broadcast", "threads"), [(ib.warp.broadcast, 32), (ib.block.broadcast, 96)], ids=["warp", "block"]
)
def test_whoever_takes_a_uniform_value_from_a_stopped_thread_stops(backend, broadcast, threads):
    @ib.kernel
    def kernel(went_on, a, index):
        t = ib.thread_id()
        trips = broadcast(a[index[t]], 5)
        went_on[t] = 1
        for _ in range(min(trips, 100)):
            went_on[t] += broadcast(t)

    went_on = np.zeros(threads, np.int64)
    with out_of_bounds("a[index[t]]", 77, (4,)):
        backend.grid(kernel, 1, threads)(went_on, np.ones(4, np.int64), one_bad_index(threads, 5))
    assert not went_on.any()


@pytest.mark.parametrize(("vote", "threads"), [(ib.warp.any, 32), (ib.block.any, 96)], ids=["warp", "block"])
def test_a_loop_that_only_a_stopped_thread_could_end(backend, vote, threads):
    @ib.kernel
    def kernel(gave_up, a, index, patience):
        t, trips = ib.thread_id(), 0
        while not vote(t == 5 and trips == 3 and a[index[t]] > 0):
            trips += 1
            if trips == patience:
                gave_up[0] = 1
                break

    gave_up = np.zeros(1)
    with out_of_bounds("a[index[t]]", 77, (4,)):
        backend.grid(kernel, 1, threads)(gave_up, np.ones(4), one_bad_index(threads, 5), backend.patience)
    assert not gave_up[0]


def test_a_fault_in_a_while_round_a_barrier(backend):
    @ib.kernel
    def kernel(gave_up, a, index, patience):
        t, trips = ib.thread_id(), 0
        done = ib.shared(1, ib.i32)
        if t == 0:
            done[0] = 0
        ib.barrier()
        while ib.block.broadcast(done[0]) == 0:
            if t == 40 and trips == 3:
                done[0] = a[index[t]]
            ib.barrier()
            trips += 1
            if trips == patience:
                gave_up[0] = 1
                break

    gave_up, a = np.zeros(1), np.ones(4, np.int32)
    backend.grid(kernel, 1, 96)(gave_up, a, np.zeros(96, np.int64), backend.patience)
    with out_of_bounds("a[index[t]]", 77, (4,)):
        backend.grid(kernel, 1, 96)(gave_up, a, one_bad_index(96, 40), backend.patience)
    assert not gave_up[0]


def test_blocks_that_spin_on_a_stopped_one(backend):
    @ib.kernel
    def kernel(gave_up, counter, ready, a, k, patience):
        if ib.thread_id() == 0:
            if ib.atomic_add(counter, 0, 1) == 0:
                # Let another block start to spin first, where blocks run side by side.
                for _ in range(patience >> 10):
                    if ib.atomic_load(counter, 0) > 1:
                        break
                ib.atomic_store(ready, 0, a[k])
            while ib.atomic_load(ready, 0) == 0:
                patience -= 1
                if patience == 0:
                    gave_up[0] = 1
                    break
        ib.barrier()

    gave_up, flags = np.zeros(1), np.zeros((2, 1), np.int32)
    with out_of_bounds("a[k]", 77, (4,)):
        backend.grid(kernel, 8, 64)(gave_up, *flags, np.ones(4, np.int32), 77, backend.patience)
    assert not gave_up[0]


def test_an_earlier_fault_does_not_stop_a_later_loop(backend):
    @ib.kernel
    def kernel(counter, k):
        while ib.atomic_add(counter, k, 1) < 5000:
            pass

    counter = np.zeros(1, np.int32)
    with out_of_bounds("ib.atomic_add(counter, k, 1)", 1, (1,)):
        backend.grid(kernel, 1, 1)(counter, 1)
    backend.grid(kernel, 1, 1)(counter, 0)
    assert counter[0] == 5001


def test_lanes_that_go_on_keep_their_addresses(backend):
    """Some lanes of a warp stop inside a loop while the others go on to load and store."""

    @ib.kernel
    def kernel(out, a, counts):
        t = ib.thread_id()
        total = t
        for i in range(counts[t]):
            total = total * 3 + a[i]
        out[t] = total + a[t % len(a)]

    counts = np.arange(32) % 7
    out = np.zeros(32, np.int64)
    with out_of_bounds("a[i]", 3, (3,)):
        backend.grid(kernel, 1, 32)(out, np.arange(3), counts)
    backend.grid(kernel, 1, 32)(out, np.ones(3, np.int64), counts % 2)
    assert list(out) == [3 * t + 2 if counts[t] % 2 else t + 1 for t in range(32)]
