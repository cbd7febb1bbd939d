"""Order between streams. Slow kernels make each race one that a missing wait would lose."""

import time

import numpy as np
import pytest
from gpus import GPU, GPU_NAME, IS_VULKAN
from harness import DELAY, copy_late, fill_late

import inbounds as ib


@pytest.fixture
def arrays(device):
    """Three zeroed arrays. Loading a kernel may wait for the device, so both are loaded already."""
    a, b, c = (ib.zeros(32, np.int32, device) for _ in range(3))
    fill_late.forall(32)(a, 0, 0)
    copy_late.forall(32)(b, a, 0)
    ib.synchronize(device)
    return a, b, c


on_the_gpu = pytest.mark.parametrize("device", [GPU])


def test_a_stream_runs_its_work_in_order(device, arrays):
    a, b, _ = arrays
    stream = ib.Stream(device)
    with stream:
        fill_late.forall(32)(a, 1, DELAY // 8)
        copy_late.forall(32)(b, a, 0)
        done = ib.Event(device).record()
    stream.synchronize()
    assert done.done()
    assert (b.numpy() == 1).all()


def test_events_time_the_work_between_them(device, arrays):
    started = time.perf_counter()
    before = ib.Event(device, timing=True).record()
    fill_late.forall(1)(arrays[0], 1, DELAY)
    after = ib.Event(device, timing=True).record()
    after.synchronize()
    # An iteration is six dependent steps, which no processor does in a quarter of a nanosecond.
    assert DELAY * 0.25e-9 < after.seconds_since(before) < 1.05 * (time.perf_counter() - started)


def test_a_read_on_another_stream_waits_for_the_write(device, arrays):
    a, b, _ = arrays
    first, second = ib.Stream(device), ib.Stream(device)
    with first:
        fill_late.forall(32)(a, 1, DELAY // 8)
    with second:
        copy_late.forall(32)(b, a[:], 0)
    assert (b.numpy() == 1).all()


@on_the_gpu
def test_a_write_on_another_stream_waits_for_the_read(arrays):
    a, b, _ = arrays
    first, second = ib.Stream(GPU_NAME), ib.Stream(GPU_NAME)
    with first:
        copy_late.forall(32)(b, a, DELAY)
    with second:
        fill_late.forall(32)(a, 1, 0)
    assert (a.numpy() == 1).all()
    assert not b.numpy().any()


@on_the_gpu
def test_two_readers_do_not_wait_for_each_other(arrays):
    a, b, c = arrays
    slow, fast = ib.Stream(GPU_NAME), ib.Stream(GPU_NAME)
    with slow:
        copy_late.forall(32)(b, a, 4 * DELAY)
    late = ib.Event(GPU_NAME).record(slow)
    with fast:
        copy_late.forall(32)(c, a, 0)
    fast.synchronize()
    assert not late.done()


@on_the_gpu
def test_launching_allocating_and_dropping_do_not_wait(arrays):
    ib.zeros(32, np.int32, GPU_NAME)
    fill_late.forall(32)(arrays[0], 1, 4 * DELAY)
    done = ib.Event(GPU_NAME).record()
    for _ in range(5):
        ib.zeros(32, np.int32, GPU_NAME)
    assert not done.done()
    done.synchronize()
    assert done.done()


@on_the_gpu
@pytest.mark.parametrize("by_event", [True, False], ids=["event", "stream"])
def test_wait_orders_unrelated_work(arrays, by_event):
    first, second = ib.Stream(GPU_NAME), ib.Stream(GPU_NAME)
    with first:
        fill_late.forall(32)(arrays[0], 1, DELAY)
    done = ib.Event(GPU_NAME).record(first)
    second.wait(done if by_event else first)
    with second:
        fill_late.forall(32)(arrays[1], 1, 0)
    second.synchronize()
    assert done.done()


@on_the_gpu
def test_stream_blocks_nest(arrays):
    outer, inner = ib.Stream(GPU_NAME), ib.Stream(GPU_NAME)
    assert IS_VULKAN or outer.handle != inner.handle
    with outer:
        with inner:
            fill_late.forall(32)(arrays[0], 1, 0)
        fill_late.forall(32)(arrays[1], 1, 4 * DELAY)
    inner.synchronize()
    assert not ib.Event(GPU_NAME).record(outer).done()


@on_the_gpu
def test_an_array_dropped_in_flight_is_not_recycled_early(arrays):
    out, source = arrays[0], ib.to_device(np.full(32, 7, np.int32), GPU_NAME)
    stream = ib.Stream(GPU_NAME)
    with stream:
        copy_late.forall(32)(out, source, DELAY)
    del source
    for other in [ib.empty(32, np.int32, GPU_NAME) for _ in range(8)]:
        fill_late.forall(32)(other, -1, 0)
    assert (out.numpy() == 7).all()


@on_the_gpu
def test_a_stream_dropped_in_flight_finishes_its_work(arrays):
    with ib.Stream(GPU_NAME):
        fill_late.forall(32)(arrays[0], 1, DELAY)
    assert (arrays[0].numpy() == 1).all()


def test_a_launch_takes_a_snapshot_of_a_list(device, arrays):
    @ib.kernel
    def kernel(out, slot, items):
        out[slot] = items[0][0]

    out, busy, _ = arrays
    sources = [ib.to_device(np.full(1, 100 + slot, np.int32), device) for slot in range(32)]
    items = [busy]
    kernel.forall(1)(out, 0, items)
    fill_late.forall(1)(busy, 1, DELAY)
    for slot in range(32):
        items[0] = sources.pop(0)
        kernel.forall(1)(out, slot, items)
    items.clear()
    assert out.numpy().tolist() == list(range(100, 132))
