"""Lazy operations: nothing runs until one is waited for, and then everything does."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpus import GPU_NAME, any_gpu
from harness import BACKENDS, DELAY, copy_late, cuda_torch, fill_late, out_of_bounds, wait_for_python

import inbounds as ib


@ib.kernel
def bump(a, by=1):
    a[ib.global_id()] += by


@pytest.fixture
def a(device):
    return ib.zeros(4, np.int32, device)


def test_an_op_runs_each_time_that_it_is_waited_for(a):
    op = bump.forall(4).op(a, by=2)
    assert not a.numpy().any()
    assert op.sync() is None
    op.sync()
    assert a.numpy().tolist() == [4] * 4


def test_then_passes_values_and_runs_the_ops_that_it_is_given(a):
    host = np.zeros(4, np.int32)
    chain = ib.value(5).then(lambda n: bump.forall(4).op(a, n)).then(lambda _: ib.copy.op(host, a))
    assert chain.sync() is host
    assert host.tolist() == [5] * 4
    assert ib.value(20).then(lambda n: n + 1).then(lambda n: ib.value(n).then(lambda m: 2 * m)).sync() == 42


def test_a_chain_may_be_longer_than_the_stack():
    op = ib.value(0)
    for _ in range(5000):
        op = op.then(lambda n: n + 1)
    assert op.sync() == 5000


def test_joins_may_nest_deeper_than_the_stack():
    op = ib.value(0)
    for _ in range(3000):
        op = ib.join(op, ib.value(1)).then(sum)
    assert op.sync() == op.sync() == 3000


def test_a_task_started_by_an_op_may_run_ops():
    async def later():
        return await ib.value(7)

    async def main():
        return await ib.value(0).then(lambda _: asyncio.ensure_future(later())).sync()

    assert asyncio.run(main()) == 7


def test_join_runs_in_order_and_gives_a_tuple(a):
    both = ib.join(fill_late.forall(4).op(a, 7, DELAY // 64), bump.forall(4).op(a), ib.value("done"))
    assert both.sync() == (None, None, "done")
    assert a.numpy().tolist() == [8] * 4
    assert ib.join().sync() == ()


def test_sync_waits_on_the_given_stream_for_plain_launches_too(device, a):
    stream, events = ib.Stream(device), []

    def work(_):
        for _ in range(4):
            fill_late.forall(4)(a, 1, DELAY // 8)
        events.append(ib.Event(device).record(stream))

    ib.value(None).then(work).sync(stream)
    assert events[0].done()
    assert a.numpy().all()


def test_sync_raises_the_fault(a):
    with out_of_bounds("a[ib.global_id()]", 4, (4,)):
        bump.forall(5).op(a).sync()
    bump.forall(4).op(a).sync()


def test_a_shared_op_runs_once_for_all_threads(device, a):
    start = threading.Barrier(6)
    shared = bump.forall(4).op(a).then(lambda _: object()).shared()

    def use(_):
        start.wait()
        return ib.join(shared, shared).sync(ib.Stream(device))

    with ThreadPoolExecutor(6) as pool:
        assert len({each for pair in pool.map(use, range(6)) for each in pair}) == 1
    assert a.numpy().tolist() == [1] * 4


def test_a_shared_op_gives_everyone_its_error():
    calls = []
    shared = ib.value(0).then(lambda zero: calls.append(1) or 1 // zero).shared()
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            shared.sync()
    assert calls == [1]
    loop = ib.value(0).then(lambda _: loop).shared()
    with pytest.raises(ib.LaunchError, match="depend on itself"):
        loop.sync()


def test_a_shared_op_gives_everyone_its_fault(device, a):
    @ib.kernel
    def chase(a):
        a[a[0] + 7] = 1

    shared = chase.forall(1).op(a).shared()
    for _ in range(2):
        with out_of_bounds("a[a[0] + 7]", 7, (4,)):
            shared.sync()


def test_an_op_cannot_be_run_inside_another():
    with pytest.raises(ib.LaunchError, match="inside another; return it"):
        ib.value(1).then(lambda n: ib.value(n).sync()).sync()
    assert ib.value(1).sync() == 1


def test_misuse_is_named():
    with pytest.raises(TypeError, match="lambda _: op"):
        ib.value(1).then(ib.value(2))
    with pytest.raises(TypeError, match="item 1 is a `int`"):
        ib.join(ib.value(1), 2)
    with pytest.raises(TypeError, match=r"ib\.Stream"):
        ib.value(1).sync("cuda")
    with pytest.raises(ib.LaunchError, match="do not fit"):
        bump.forall(4).op()


def test_arguments_are_examined_when_the_op_runs():
    """Trap 43."""
    data = bytearray(8)
    op = bump.forall(8).op(data)
    op.sync()
    del data[4:]
    with out_of_bounds("a[ib.global_id()]", 4, (4,)):
        op.sync()


def test_await_gives_the_value_or_the_fault(a):
    async def main():
        assert await bump.forall(4).op(a).then(lambda _: 42) == 42
        assert await asyncio.gather(ib.value(1), ib.value(2)) == [1, 2]
        assert a.numpy().tolist() == [1] * 4
        with out_of_bounds("a[ib.global_id()]", 4, (4,)):
            await bump.forall(5).op(a)

    asyncio.run(main())


def test_stop_iteration_does_not_hang_an_await():
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        asyncio.run(asyncio.wait_for(ib.value(iter(())).then(next), 5))


def test_a_task_that_outlives_its_span_is_traced(capsys):
    async def later():
        with ib.span("later"):
            pass

    async def main():
        with ib.span("start"):
            task = asyncio.ensure_future(later())
        await task

    with ib.settings.override(trace=True):
        asyncio.run(main())
    assert [line.split()[1] for line in capsys.readouterr().err.splitlines()] == ["start:", "later:"]


def test_await_leaves_the_event_loop_running():
    flags = np.zeros(3, np.int32)

    async def main():
        task = asyncio.ensure_future(wait_for_python.forall(1).op(flags, BACKENDS["cpu"].patience))
        while not flags[0] and not task.done():
            await asyncio.sleep(0.001)
        flags[1] = 1
        await task

    asyncio.run(main())
    assert flags[2] == 1


@any_gpu
def test_a_cancelled_await_keeps_its_arrays_and_its_fault():
    """Trap 43."""
    out = ib.zeros(32, np.int32, GPU_NAME)

    async def main():
        queued, source = threading.Event(), ib.to_device(np.full(32, 7, np.int32), GPU_NAME)
        op = ib.join(copy_late.forall(32).op(out, source, 8 * DELAY), bump.forall(33).op(out, 0))
        task = asyncio.ensure_future(op.then(lambda _: queued.set()))
        del op, source
        while not queued.is_set() and not task.done():
            await asyncio.sleep(0.001)
        assert task.cancel()

    with ib.Stream(GPU_NAME):
        with out_of_bounds("a[ib.global_id()]", 32, (32,)):
            bump.forall(33).op(out, 0).sync()
        asyncio.run(main())
    gc.collect()
    with out_of_bounds("a[ib.global_id()]", 32, (32,)):
        ib.synchronize()
    assert (out.numpy() == 7).all()


@pytest.mark.gpu
def test_await_follows_torchs_stream_of_the_awaiting_thread():
    torch = cuda_torch()
    a, b = torch.zeros(2, 32, dtype=torch.int32, device="cuda")
    copy_late.forall(32)(b, a, 0)
    a.fill_(0)
    torch.cuda.synchronize()

    async def main():
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            a.fill_(4)
            await copy_late.forall(32).op(b, a, 0)

    asyncio.run(main())
    assert b.tolist() == [4] * 32
