"""Recording, replaying and updating graphs, natively and as plain launches."""

import asyncio
import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpus import GPU_NAME, any_gpu
from harness import DELAY, copy_late, cuda_torch, out_of_bounds, run_script

import inbounds as ib
from inbounds.runtime.graphs.replay import Replay


@pytest.fixture(
    params=[
        ("cpu", True),
        pytest.param(("cuda", True), marks=pytest.mark.gpu),
        pytest.param(("cuda", False), marks=pytest.mark.gpu),
    ],
    ids=["cpu", "cuda", "cuda-plain"],
)
def device(request):
    with ib.settings.override(graph_replay=request.param[1]):
        yield request.param[0]


@pytest.fixture
def a(device):
    return ib.zeros(4, np.int32, device)


@ib.kernel
def bump(a, by=1):
    a[ib.global_id()] += by


@ib.kernel
def shift(out, source, by):
    i = ib.global_id()
    out[i] = source[i + by]


def numbers(count, device):
    return ib.to_device(np.arange(count, dtype=np.int32), device)


def test_an_empty_graph(device, a):
    with ib.graph(device) as g:
        assert g.record(ib.value(42)) == 42
    assert g.launch().sync() is None
    assert g.launches == []
    with ib.graph(device) as g:
        bump.forall(0)(a)
    g.launch().sync()
    assert not a.numpy().any()


def test_nothing_runs_until_each_of_many_replays(device, a):
    for _ in range(3):  # so that the launch has a fast path
        bump.forall(4)(a, 0)
    with ib.graph(device) as g:
        bump.forall(4)(a, 1)
        assert g.record(bump[2, 1].op(a, by=10).then(lambda _: "value")) == "value"
    assert not a.numpy().any()
    replay = g.launch()
    for turn in range(100):
        replay.sync(ib.Stream(device) if turn % 25 == 0 else None)
    ib.join(*[replay] * 99).sync()

    async def once_more():
        await replay

    asyncio.run(once_more())
    assert a.numpy().tolist() == [2200, 2200, 200, 200]


def test_copies_lists_and_kernels_without_arrays_are_recorded(device):
    @ib.kernel
    def gather_firsts(out, items):
        out[ib.global_id()] = items[ib.global_id()][0]

    @ib.kernel
    def check(n):
        assert n < 5

    host = ib.empty if device == "cpu" else ib.pinned
    given, result = host(4, np.int32), host(4, np.int32)
    x, y, z = (ib.zeros(4, np.int32, device) for _ in range(3))
    with ib.graph(device) as g:
        ib.copy(x, given)
        ib.copy(y, x[::-1])
        gather_firsts.forall(2)(y[2:], [x[2:], x[3:]])
        ib.copy(z, y)
        check.forall(1)(4)
        assert g.record(ib.copy.op(result, z)) is result
    for first in (10, 20):
        given[:] = range(first, first + 4)
        g.launch().sync()
        assert (result - first).tolist() == [3, 2, 2, 3]


def test_a_shared_op_is_recorded_once_and_has_not_run(device, a):
    shared = bump.forall(4).op(a).shared()
    with ib.graph(device) as g:
        g.record(ib.join(shared, shared))
    g.launch().sync()
    shared.sync()
    assert a.numpy().tolist() == [2] * 4


def test_an_exception_ends_the_recording(device, a):
    """Trap 41."""
    with ib.Stream(device):
        with pytest.raises(KeyError), ib.graph(device) as g:
            bump.forall(4)(a, 100)
            raise KeyError
        bump.forall(4)(a, 1)
        assert a.numpy().tolist() == [1] * 4
    with pytest.raises(ib.CaptureError, match="an exception ended"):
        g.launch()


FORBIDDEN = {
    "sync": lambda a, stream: ib.value(1).sync(),
    "sync on another stream": lambda a, stream: bump.forall(4).op(a).sync(stream),
    "await": lambda a, stream: next(ib.value(1).__await__()),
    "device": lambda a, stream: ib.synchronize(),
    "stream": lambda a, stream: stream.synchronize(),
    "stream wait": lambda a, stream: stream.wait(stream),
    "event": lambda a, stream: ib.Event(stream.device).record(stream),
    "readback": lambda a, stream: a.numpy(),
    "empty": lambda a, stream: ib.empty(1, ib.u8, stream.device),
    "zeros": lambda a, stream: ib.zeros(1, ib.u8, stream.device),
    "pinned": lambda a, stream: ib.pinned(1, ib.u8),
    "pack": lambda a, stream: ib.pack([b"x"], stream.device),
    "release": lambda a, stream: ib.release_memory(),
    "graph": lambda a, stream: ib.graph(stream.device).__enter__(),
}


@pytest.mark.parametrize("what", FORBIDDEN)
def test_waiting_and_allocating_are_refused(device, a, what):
    """Trap 41."""
    stream = ib.Stream(device)
    with ib.graph(device) as g:
        with pytest.raises(ib.CaptureError, match="while a graph is being recorded"):
            FORBIDDEN[what](a, stream)
        bump.forall(4)(a)
    g.launch().sync(stream)
    assert a.numpy().tolist() == [1] * 4


def test_misuse_is_named(device, a):
    with ib.graph(device) as g:
        with pytest.raises(ib.CaptureError, match="only after"):
            g.launch()
        with pytest.raises(TypeError, match="takes an op"):
            g.record(bump.forall(4)(a))
    with pytest.raises(ib.CaptureError, match="only inside"):
        g.record(ib.value(1))
    with pytest.raises(ib.CaptureError, match="only once"):
        g.__enter__()
    with pytest.raises(ib.CaptureError, match="cannot replay a graph"), ib.graph(device) as outer:
        outer.record(g.launch())
    with pytest.raises(TypeError, match="not a `Op`"):
        ib.value(1).then(g.launch())
    with pytest.raises(ib.LaunchError, match="no argument `step`"):
        g.launches[0].update(step=1)


@any_gpu
def test_what_a_gpus_graph_cannot_hold_is_refused():
    @ib.kernel
    def talk(a):
        print(a[0])

    host, there = np.zeros(4, np.int32), ib.zeros(4, np.int32, GPU_NAME)
    for work, message in [
        (lambda: bump.forall(4)(host), f"for {ib.device(GPU_NAME)}, but the arrays of `bump` are on cpu"),
        (lambda: ib.copy(there, host), r"ib\.pinned"),
        (lambda: ib.copy(there[1:], there[:-1]), "overlap"),
        (lambda: talk.forall(1)(there), "prints"),
    ]:
        with pytest.raises(ib.CaptureError, match=message), ib.graph(GPU_NAME):
            work()


def test_another_thread_is_undisturbed(device, a):
    def work():
        b = ib.zeros(4, np.int32, device)
        bump.forall(4).op(b, 3).sync()
        ib.synchronize()
        return b.numpy().tolist()

    with ThreadPoolExecutor(1) as pool, ib.graph(device) as g:
        bump.forall(4)(a)
        assert pool.submit(work).result() == [3] * 4
    g.launch().sync()
    assert (len(g.launches), a.numpy().tolist()) == (1, [1] * 4)


def test_a_first_compile_and_a_collection_while_recording(device, a):
    """Trap 41."""

    @ib.kernel
    def new(a):
        a[ib.global_id()] = 9

    garbage = [ib.zeros(4, np.int32, device), ib.Stream(device), ib.Event(device)]
    garbage.append(garbage)
    with ib.settings.override(cache=False), ib.graph(device) as g:
        del garbage
        gc.collect()
        new.forall(4)(a)
    g.launch().sync()
    assert a.numpy().tolist() == [9] * 4


def test_a_graph_keeps_all_that_it_uses_and_only_so_long(device, a):
    """Trap 40."""

    @ib.kernel
    def doomed(out, items):
        out[ib.global_id()] = items[0][ib.global_id()]

    source = numbers(4, device)
    watch = weakref.ref(source)
    with ib.graph(device) as g:
        doomed.forall(4)(a, [source])
    del doomed, source
    gc.collect()
    ib.release_memory()
    others = [ib.to_device(np.full(4, -1, np.int32), device) for _ in range(8)]
    g.launch().sync()
    assert a.numpy().tolist() == [0, 1, 2, 3]
    assert all((other.numpy() == -1).all() for other in others)
    del g
    gc.collect()
    assert watch() is None


def test_a_resized_tensor_is_refused(device):
    """Trap 40."""
    torch = cuda_torch() if device == "cuda" else pytest.importorskip("torch")
    tensor = torch.zeros(4, dtype=torch.int32, device=device)
    with ib.graph(device) as g:
        bump.forall(4)(tensor)
    g.launch().sync()
    tensor.resize_(1 << 20)
    with pytest.raises(ib.LaunchError, match="`bump` uses has been resized"):
        g.launch().sync()
    g.launches[0].update(tensor)
    g.launch().sync()
    assert tensor[:4].tolist() == [2] * 4


def test_a_fault_in_a_replay_raises_and_the_next_replay_works(device, a):
    """Trap 42: neither the later node nor the later replay clears the record, and it does not linger."""

    @ib.kernel
    def poke(a, where):
        a[where[0]] = 1
        where[0] = 0

    where = ib.zeros(1, np.int32, device)
    with ib.graph(device) as g:
        poke.forall(1)(a, where)
        shift.forall(1)(where, a[1:], 0)
    for index in (7, -3):
        ib.copy(where, np.array([index], np.int32))
        with out_of_bounds("a[where[0]]", index, (4,), match="of `poke`, replayed by a graph.*test_graphs"):
            ib.join(g.launch(), g.launch()).sync()
        ib.copy(where, np.array([2], np.int32))
        g.launch().sync()
    assert a.numpy()[2] == 1


def test_an_update_runs_the_launch_tests_again(device, a):
    """Trap 39."""
    with_room, without = numbers(6, device), numbers(4, device)
    with ib.graph(device) as g:
        shift.forall(4)(a, with_room, 1)
    (launch,) = g.launches
    replay = g.launch()
    replay.sync()
    launch.update(by=2)
    replay.sync()
    assert a.numpy().tolist() == [2, 3, 4, 5]
    launch.update(by=3)
    with out_of_bounds("source[i + by]", 6, (6,)):
        replay.sync()
    launch.update(a, without, 1)
    with out_of_bounds("source[i + by]", 4, (4,)):
        replay.sync()
    launch.update(by=0)
    replay.sync()
    assert (launch.name, a.numpy().tolist()) == ("shift", [0, 1, 2, 3])


def test_an_update_keeps_the_other_lists_and_structs_as_they_were_given(device, a):
    @ib.struct
    class Step:
        size: ib.i32

    @ib.kernel
    def total(out, pair, extra):
        out[0] = pair[0].size + 10 * len(pair[1]) + extra

    step, items = Step(1), [numbers(1, device)]
    with ib.graph(device) as g:
        total.forall(1)(a, (step, items), 0)
    for expected in (111, 122):
        step.size += 1
        items.append(items[0])
        g.launches[0].update(extra=100)
        g.launch().sync()
        assert a.numpy()[0] == expected
        g.launches[0].update(pair=(step, items))


def test_a_refused_update_changes_nothing(device, a):
    """Trap 39."""

    @ib.kernel
    def counted(out, count):
        ib.require(len(out) == 4)
        for _ in range(count[0]):
            ib.barrier()
        out[ib.thread_id()] += 1

    count = numbers(1, device)
    with ib.graph(device) as g:
        counted[1, 4](a, count)
    with pytest.raises(ib.LaunchError, match="requires"):
        g.launches[0].update(out=a[:3])
    with pytest.raises(ib.LaunchError, match="overlaps it"):
        g.launches[0].update(count=a[:1])
    g.launch().sync()
    assert a.numpy().tolist() == [1] * 4


def test_an_update_leaves_a_queued_replay_its_arrays(device, a):
    b = ib.zeros(4, np.int32, device)
    source = numbers(4, device)
    with ib.graph(device) as g:
        copy_late.forall(4)(a, source, DELAY // 8)
    del source

    def update(_):
        g.launches[0].update(b, ib.to_device(np.full(4, 9, np.int32), device), 0)
        gc.collect()
        return g.launch()

    g.launch().then(update).sync()
    assert (a.numpy().tolist(), b.numpy().tolist()) == ([0, 1, 2, 3], [9] * 4)


@pytest.fixture
def general(monkeypatch):
    """An entry for each replay on a GPU that takes the general path."""
    taken, enqueue = [], Replay.enqueue
    monkeypatch.setattr(Replay, "enqueue", lambda *args: taken.append(1) or enqueue(*args))
    return taken


@any_gpu
def test_only_a_streams_first_replay_of_each_version_takes_the_general_path(general):
    a, stream = ib.zeros(4, np.int32, GPU_NAME), ib.Stream(GPU_NAME)
    with ib.graph(GPU_NAME) as g:
        bump.forall(4)(a, 1)
    replay = g.launch()
    for step in (10, 100):
        for where in (None, stream) * 3:
            replay.sync(where)
        g.launches[0].update(by=step)
    assert (len(general), a.numpy().tolist()) == (4, [66] * 4)


@any_gpu
@pytest.mark.parametrize("setting", [{"sync": True}, {"graph_replay": False}, {"trace": True}], ids=str)
def test_a_setting_ends_the_fast_path_of_a_replay(general, setting):
    a = ib.zeros(4, np.int32, GPU_NAME)
    with ib.graph(GPU_NAME) as g:
        bump.forall(4)(a)
    g.launch().sync()
    with ib.settings.override(**setting):
        g.launch().sync()
    assert (len(general), a.numpy().tolist()) == (2, [2] * 4)


def test_a_repeated_replay_keeps_every_rule(device, a):
    @ib.kernel
    def poke(a, where):
        a[where[0]] += 1

    where = ib.zeros(1, np.int32, device)
    with ib.graph(device) as g:
        poke.forall(1)(a, where)
    replay = g.launch()
    replay.sync()
    with ib.Stream(device):
        copy_late.forall(1)(where, numbers(3, device)[2:], DELAY // 8)
    replay.sync()
    ib.copy(where, np.array([4], np.int32))
    with out_of_bounds("a[where[0]]", 4, (4,), match="replayed by a graph"):
        replay.sync()
    ib.copy(where, np.array([3], np.int32))
    replay.sync()
    with pytest.raises(ib.LaunchError, match="inside another"):
        ib.value(1).then(lambda _: replay.sync()).sync()
    with pytest.raises(ib.CaptureError, match="cannot wait for an op"), ib.graph(device):
        replay.sync()
    with pytest.raises(TypeError, match=r"takes an `ib\.Stream`"):
        replay.sync(0)
    assert a.numpy().tolist() == [1, 0, 1, 1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_replays_on_the_cpu_and_is_told_why_not_on_a_gpu(device, tmp_path):
    script = f"""
        import os
        import signal

        import inbounds as ib

        @ib.kernel
        def bump(a):
            a[ib.global_id()] += 1

        a = ib.zeros(4, ib.i32, {device!r})
        with ib.graph({device!r}) as g:
            bump.forall(4)(a)
        g.launch().sync()
        if os.fork() == 0:
            signal.alarm(15)
            try:
                g.launch().sync()
                print(a.numpy()[0], flush=True)
            except ib.DeviceUnavailableError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert ("2\n" if device == "cpu" else 'use "spawn"') in run_script(tmp_path, script).stdout


def test_a_cpus_replay_does_not_wait_for_an_update():
    a = ib.zeros(4, np.int32)
    with ib.graph("cpu") as g:
        bump.forall(4)(a)
    with ThreadPoolExecutor(1) as pool, g._lock:
        pool.submit(g.launch().sync).result(timeout=20)
    assert a.tolist() == [1] * 4
