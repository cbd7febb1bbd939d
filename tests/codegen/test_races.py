"""The interpreter reports each planted race, and nothing once it is mended."""

import contextlib
import linecache
import pickle

import numpy as np
import pytest
from harness import BACKENDS, frames, raises_at, run_script

import inbounds as ib
from inbounds.frontend.context import Context
from inbounds.ir.ops import Opcode

WATCHED = BACKENDS["interpreter"]


@contextlib.contextmanager
def races(source, other, match=None):
    """Expects a race between the access on the line that holds `source` and an earlier one, on `other`'s."""
    with raises_at(ib.RaceError, source, match) as caught:
        yield caught
    error = caught.value
    assert other in linecache.getline(error.other_filename, error.other_lineno)
    assert frames(error)[-1].lineno == error.other_lineno


@ib.kernel
def exchange(out, wait: ib.Const, distance: ib.Const):
    t, cells = ib.thread_id(), ib.shared(64, ib.i64)
    cells[t] = t
    wait()
    out[t] = cells[t ^ distance]


nothing = ib.function(lambda: None)
barrier = ib.function(lambda: ib.barrier())
warp_sync = ib.function(lambda: ib.warp.sync())
shuffle = ib.function(lambda: ib.warp.shuffle(ib.thread_id(), 0))
vote = ib.function(lambda: ib.block.any(ib.thread_id() == 0))
broadcast = ib.function(lambda: ib.block.broadcast(ib.thread_id()))
fence = ib.function(lambda: ib.fence())


@pytest.mark.parametrize(("wait", "distance"), [(barrier, 32), (vote, 32), (broadcast, 32), (warp_sync, 1)])
def test_a_collective_orders_its_threads(wait, distance):
    out = np.zeros(64, np.int64)
    WATCHED.grid(exchange, 1, 64)(out, wait, distance)
    assert (out == np.arange(64) ^ distance).all()


@pytest.mark.parametrize("wait", [nothing, warp_sync, fence])
def test_a_missing_barrier(wait):
    with races("cells[t] = t", "cells[t ^ distance]", r"(?s)a shared array.*one block: put `ib.barrier"):
        WATCHED.grid(exchange, 1, 64)(np.zeros(64, np.int64), wait, 32)


def test_a_missing_warp_sync():
    with races("cells[t] = t", "cells[t ^ distance]", "one warp: put `ib.warp.sync"):
        WATCHED.grid(exchange, 1, 64)(np.zeros(64, np.int64), nothing, 1)
    with races("cells[t ^ distance]", "cells[t] = t", "one warp"):
        WATCHED.grid(exchange, 1, 64)(np.zeros(64, np.int64), shuffle, 1)


def test_a_buffer_that_is_refilled_while_others_read_it():
    @ib.kernel
    def kernel(out, wait: ib.Const):
        cell = ib.shared(1, ib.i64)
        for trip in range(2):
            if ib.thread_id() == 0:
                cell[0] = trip + 1
            ib.barrier()
            out[ib.thread_id()] += cell[0]
            wait()

    out = np.zeros(2, np.int64)
    WATCHED.grid(kernel, 1, 2)(out, barrier)
    assert out.tolist() == [3, 3]
    with races("+= cell[0]", "cell[0] = trip + 1"):
        WATCHED.grid(kernel, 1, 2)(out, nothing)


def test_a_write_races_with_any_reader_and_not_only_the_last():
    @ib.kernel
    def kernel(out, cell):
        out[ib.thread_id()] = cell[0]
        ib.warp.sync()
        if ib.thread_id() == 63:
            cell[0] = 1

    with races("cell[0] = 1", "= cell[0]", "thread 31"):
        WATCHED.grid(kernel, 1, 64)(np.zeros(64), np.zeros(1))


def test_blocks_that_write_one_element():
    @ib.kernel
    def kernel(out):
        ib.barrier()
        out[ib.thread_id()] = ib.block_id(1)

    with races("out[ib.thread_id()]", "out[ib.thread_id()]") as caught:
        WATCHED.grid(kernel, (1, 2), 4)(np.zeros(4))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert copy.other_lineno == caught.value.lineno
    assert [line for line in str(copy).splitlines() if not line.startswith(" ")] == [
        "data race in `out`: this write",
        "is not ordered with another thread's write",
        "They are in different blocks: use two launches, make both accesses atomic, or order them with "
        "`ib.atomic_store` and `ib.atomic_load`.",
    ]
    assert str(copy).index("(block (0, 1), thread 0, cpu)") < str(copy).index("(block (0, 0), thread 0, cpu)")


def test_arguments_race_where_they_overlap_but_launches_do_not():
    @ib.kernel
    def kernel(out, source):
        value = source[ib.global_id()]
        out[ib.global_id()] = value + 1

    a = np.zeros(8, np.int64)
    WATCHED.forall(kernel, 4)(a[4:], a[:4])
    WATCHED.forall(kernel, 4)(a[:4], a[4:][::-1])
    assert a.tolist() == [2] * 4 + [1] * 4
    with races("source[ib.global_id()]", "out[ib.global_id()]", "its own elements"):
        WATCHED.forall(kernel, 4)(a[1:], a)
    with races("out[ib.global_id()]", "source[ib.global_id()]"):
        WATCHED.forall(kernel, 4)(a, a[1:])


def test_items_of_a_list_race():
    @ib.kernel
    def kernel(items):
        items[ib.global_id()][0] = ib.global_id()

    a = np.zeros(2)
    WATCHED.forall(kernel, 2)([a, a[1:]])
    with races("items[ib.global_id()][0]", "items[ib.global_id()][0]"):
        WATCHED.forall(kernel, 2)([a, a[:1]])


def test_races_are_by_the_byte():
    @ib.kernel
    def kernel(data, at):
        if ib.global_id() == 0:
            ib.store_vector(data.view(ib.u16), 0, (1, 2, 3, 4))
        else:
            data[at + ib.global_id()] = 9

    data = np.zeros(16, np.uint8)
    WATCHED.forall(kernel, 5)(data, 7)
    assert data[6:13].tolist() == [4, 0, 9, 9, 9, 9, 0]
    with races("data[at + ib.global_id()]", "ib.store_vector"):
        WATCHED.forall(kernel, 5)(data, 6)


def test_threads_may_write_the_same_value_and_read_it():
    @ib.kernel
    def kernel(out, flag):
        flag[0] = 7
        out[ib.global_id()] = flag[0]

    out = np.zeros(80)
    WATCHED.grid(kernel, 2, 40)(out, np.zeros(1))
    assert (out == 7).all()


def test_an_equal_write_still_races_with_the_value_before_and_the_one_after():
    @ib.kernel
    def before(flag):
        if ib.global_id() == 0:
            flag[0] = 1
        flag[0] = 2

    @ib.kernel
    def after(flag):
        flag[0] = 2
        if ib.global_id() == 1:
            flag[0] = 3

    with races("flag[0] = 2", "flag[0] = 1"):
        WATCHED.forall(before, 2)(np.zeros(1))
    with races("flag[0] = 3", "flag[0] = 2"):
        WATCHED.forall(after, 2)(np.zeros(1))


load = ib.function(lambda a: a[0] + 1)
atomic_load = ib.function(lambda a: ib.atomic_load(a, 0))
atomic_add = ib.function(lambda a: ib.atomic_add(a, 0, 1))
failed_exchange = ib.function(lambda a: ib.atomic_compare_exchange(a, 0, -1, 0))


@ib.function
def store(a):
    a[0] = 10 + ib.global_id()
    return 0


def test_which_pairs_of_accesses_conflict():
    @ib.kernel
    def kernel(out, a, accesses: ib.Const, first, second):
        for k, access in enumerate(accesses):
            if k == (second if ib.global_id() else first):
                out[ib.global_id()] = access(a)

    def conflict(first, second):
        try:
            WATCHED.forall(kernel, 2)(np.zeros(2), np.zeros(1, np.int64), accesses, first, second)
        except ib.RaceError:
            return "x"
        return "."

    accesses = (load, store, atomic_add, atomic_load, failed_exchange)
    table = ["".join(conflict(first, second) for second in range(5)) for first in range(5)]
    assert table == [".xx..", "xxxxx", "xx...", ".x...", ".x..."]


@ib.kernel
def look_back(totals, ready, publish: ib.Const, observe: ib.Const, wait: ib.Const):
    """Thread 0 passes the flags, on behalf of its block."""
    block, t = ib.block_id(), ib.thread_id()
    if block > 0 and t == 0:
        assert observe(ready[block - 1 :])
    ib.barrier()
    before = totals[0, 1 - t] if block > 0 else 0
    totals[block, t] = before + 1
    wait()
    if t == 0:
        publish(ready[block:])


release = ib.function(lambda a: ib.atomic_store(a, 0, 1))
fenced_add = ib.function(lambda a: (ib.fence(), atomic_add(a))[1])
add_fenced = ib.function(lambda a: (atomic_add(a), ib.fence())[0])


def run_look_back(*how):
    totals = np.zeros((4, 2), np.int64)
    WATCHED.grid(look_back, 4, 2)(totals, np.zeros(4, np.int32), *how)
    return totals[:, 0].tolist()


@pytest.mark.parametrize("publish", [release, fenced_add])
@pytest.mark.parametrize("observe", [atomic_load, add_fenced])
def test_release_and_acquire_order_a_chain_of_blocks(publish, observe):
    assert run_look_back(publish, observe, barrier) == [1, 2, 2, 2]


@pytest.mark.parametrize(
    "how",
    [
        (atomic_add, atomic_load, barrier),
        (release, atomic_add, barrier),
        (add_fenced, atomic_load, barrier),
        (release, fenced_add, barrier),
        (release, atomic_load, nothing),
    ],
    ids=["relaxed store", "relaxed load", "fence too late", "fence too early", "no barrier"],
)
def test_a_weaker_hand_over_races(how):
    with races("totals[0, 1 - t]", "totals[block, t]", "different blocks"):
        run_look_back(*how)


def test_a_release_does_not_cover_later_writes():
    @ib.kernel
    def kernel(data, ready):
        if ib.global_id() == 0:
            ib.atomic_store(ready, 0, 1)
            data[0] = 1
        elif ib.atomic_load(ready, 0):
            data[1] = data[0]

    with races("data[1] = data[0]", "data[0] = 1"):
        WATCHED.forall(kernel, 2)(np.zeros(2), np.zeros(1, np.int32))


@pytest.mark.parametrize("lateness", [0, 1])
def test_a_pipelines_copies_are_unfinished_until_awaited(monkeypatch, lateness):
    """The compiler makes the copies and the waits, so this race is planted in it."""

    @ib.kernel
    def kernel(out, a):
        total = ib.tile.zeros((16, 16), ib.f32)
        for x in ib.tile.pipeline(ib.tiles(a, (16, 16))[0, :], stages=2):
            total = ib.matmul(x, x.T, total)
        ib.tiles(out, (16, 16))[0, 0] = total

    def late(cx, code, args=(), types=(), attribute=None, emit=Context.emit):
        return emit(
            cx, code, args, types, lateness if (code, attribute) == (Opcode.AWAIT_COPIES, 0) else attribute
        )

    monkeypatch.setattr(Context, "emit", late)
    a, out = np.random.default_rng(0).integers(-3, 4, (16, 48)).astype(np.float16), np.zeros((16, 16))
    expectation = races("ib.matmul", "ib.tile.pipeline", "unfinished copy")
    with ib.settings.override(cache=False), expectation if lateness else contextlib.nullcontext():
        WATCHED.grid(kernel, 1, 32)(out, a)
        assert (out == a @ a.T).all()


def test_only_the_setting_turns_reports_on(tmp_path):
    script = """
        import numpy as np
        import inbounds as ib

        @ib.kernel
        def kernel(out, index):
            out[index[ib.global_id()]] += 1

        out, index = np.zeros(1, np.int64), np.zeros(3, np.int64)
        try:
            kernel.forall(3)(out, index)
            print(out[0])
        except ib.RaceError as error:
            print(error.lineno, error.other_lineno)
    """
    assert run_script(tmp_path, script, INBOUNDS_INTERPRET="1").stdout == "3\n"
    assert run_script(tmp_path, script, INBOUNDS_DETECT_RACES="1").stdout == "7 7\n"


def test_a_kernel_that_has_run_natively_is_watched_too():
    @ib.kernel
    def kernel(out):
        out[0] = ib.global_id()

    out = np.zeros(1)
    for _ in range(5):
        kernel.forall(2)(out)
    with ib.settings.override(detect_races=True), races("out[0]", "out[0]"):
        kernel.forall(2)(out)
