"""A plain read-modify-write is refused if two threads are sure to make it to one element, and only then."""

import numpy as np
import pytest

import inbounds as ib


@ib.struct
class Tally:
    total: ib.f64

    def add(self, value):
        self.total += value


def one_element(out, x, n):
    out[0] += x[ib.global_id()]


def spelled_out(out, x, n):
    old = out[len(out) - 1]
    out[len(out) - 1] = max(old, x[ib.global_id()])


def behind_guards(out, x, n):
    i = ib.global_id()
    if i >= len(x):
        return
    if 0 < i < n:
        out[0] += x[i]


def in_loops(out, x, n):
    total = out[0]
    for j in range(ib.global_id(), len(x), 64):
        total += x[j] if x[j] > 0 else 0
    out[0] = total


def in_a_while(out, x, n):
    j = 0
    while j < n:
        out[j] += x[ib.global_id()]
        j += 1


def neighbours(out, x, n):
    out[ib.global_id() // n] += 1


def wrapped_round(out, x, n):
    out[ib.global_id() % n] += 1


def masked(out, x, n):
    out[ib.global_id() & 3] += 1


def loaded_index(out, x, n):
    out[int(x[0])] += 1


def through_a_method(out, x, n):
    out.view(Tally.dtype)[0].add(x[ib.global_id()])


def by_block(out, x, n):
    out[ib.block_id()] += x[ib.global_id()]


def with_the_next(out, x, n):
    i = ib.global_id()
    if i < 63:
        out[i] += x[i]
        out[i + 1] += x[i]


RACES = one_element, spelled_out, behind_guards, in_loops, in_a_while, neighbours, wrapped_round, masked
REFUSAL = "(?s)updates would be lost.*atomic"


@pytest.mark.parametrize("function", [*RACES, loaded_index, through_a_method, by_block, with_the_next])
def test_it_is_refused_for_many_threads_and_runs_for_one(function):
    kernel, out = ib.kernel(function), np.zeros(64)
    for launch in (kernel.forall(64), kernel[2, 32]):
        with pytest.raises(ib.CompileError, match=REFUSAL):
            launch(out, np.ones(64), 4)
    assert not out.any()
    for _ in range(3):  # The third has a fast path, which must not serve more threads.
        kernel.forall(1)(out, np.ones(64), 4)
    with pytest.raises(ib.CompileError, match=REFUSAL):
        kernel.forall(64)(out, np.ones(64), 4)


def in_shared_memory(out, x):
    cell = ib.shared(1, ib.f64)
    cell[0] += x[ib.thread_id()]


def one_thread_of_each_block(out, x):
    if ib.thread_id() == 0:
        out[0] += x[ib.block_id()]


def a_tile(out, x):
    ib.tiles(out, 32)[0] += ib.tiles(x, 32)[ib.block_id()]


def a_tiles_sum(out, x):
    out[0] += ib.tiles(x, 32)[ib.block_id()].sum()


@pytest.mark.parametrize("function", [in_shared_memory, one_thread_of_each_block, a_tile, a_tiles_sum])
def test_races_within_and_between_blocks(function):
    with pytest.raises(ib.CompileError, match=REFUSAL):
        ib.kernel(function)[2, 32](np.zeros(32), np.ones(64))


def test_an_axis_that_the_index_leaves_out(backend):
    @ib.kernel
    def row_sums(out, x):
        out[ib.global_id(0)] += x[ib.global_id(0), ib.global_id(1)]

    out = np.zeros(3)
    backend.forall(row_sums, (3, 1))(out, np.ones((3, 2)))
    assert out.tolist() == [1, 1, 1]
    with pytest.raises(ib.CompileError, match=REFUSAL):
        backend.forall(row_sums, (3, 2))(out, np.ones((3, 2)))


def one_thread(out, x, n):
    if ib.global_id() == n:
        out[0] += 1


def the_others_return(out, x, n):
    if ib.global_id() > 0:
        return
    out[0] += 1


def chosen_by_data(out, x, n):
    if x[ib.global_id()] == 7:
        out[0] += 1


def a_permutation(out, x, n):
    out[x[ib.global_id()]] += 1 / 64


def own_elements(out, x, n):
    i = ib.global_id()
    out[i // n * n + i % n] += 1 / 64


def in_turns(out, x, n):
    for turn in range(32):
        if ib.thread_id() == turn:
            out[ib.block_id()] += 1 / 64
        ib.barrier()


def alike_after_a_barrier(out, x, n):
    old = out[ib.block_id()]
    ib.barrier()
    out[ib.block_id()] = old + 0.5


def at_a_place_in_shared_memory(out, x, n):
    place = ib.shared(1, ib.i64)
    if ib.thread_id() == 0:
        place[0] = ib.block_id()
        out[place[0]] += 0.5


def under_a_lock(out, x, n):
    if ib.thread_id() == 0:
        for _ in range(1 << 16):
            if ib.atomic_compare_exchange(x, 0, 0, 1) == 0:
                break
        ib.fence()
        out[0] += 0.5
        ib.atomic_store(x, 0, 0)


def in_a_local_array(out, x, n):
    own = ib.local(1, ib.f64)
    own[0] = 0
    own[0] += 1 / 64
    out[ib.global_id()] = own[0]


def a_neighbours_after_a_barrier(out, x, n):
    out[ib.global_id()] += 1 / 128
    ib.barrier()
    out[ib.global_id() ^ 1] += 1 / 128


SINGLE = one_thread, the_others_return, chosen_by_data, a_permutation, own_elements, in_a_local_array
ORDERED = in_turns, alike_after_a_barrier, at_a_place_in_shared_memory, under_a_lock
ORDERED += (a_neighbours_after_a_barrier,)


@pytest.mark.parametrize("function", SINGLE + ORDERED)
def test_updates_without_a_race_run(function):
    out = np.zeros(64)
    with ib.settings.override(detect_races=True):
        ib.kernel(function)[2, 32](out, np.arange(64), 4)
    assert out.sum() == 1
