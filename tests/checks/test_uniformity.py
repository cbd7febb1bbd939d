"""Which collectives the compiler accepts. The interpreter confirms that accepted ones never diverge."""

# ruff: noqa: SIM110

import numpy as np
import pytest
from harness import BACKENDS, refused

import inbounds as ib

TABLE = ib.table(np.array([0, 1]))
BLOCK, WARP, THREAD = "block", "warp", "thread"


@ib.kernel
def guarded(out, a, n, condition, collective):
    if condition(out, a, n):
        collective()
        out[ib.block_id(), ib.thread_id(1), ib.thread_id()] = 1


@ib.function
def barrier():
    ib.barrier()


@ib.function
def warp_sync():
    ib.warp.sync()


def uniform_across(group, threads=(64, 2)):
    """Makes a test of a condition, which may guard the collectives of `group` and of nothing larger."""

    def decorate(function):
        def test():
            condition = ib.function(function)
            for collective, size, accepted in [
                (barrier, np.prod(threads), group == BLOCK),
                (warp_sync, 32, group != THREAD),
            ]:
                out = np.zeros((2, *threads[::-1]), np.int32)
                args = out, np.arange(128) % 3, 40, condition, collective
                launch = BACKENDS["interpreter"].grid(guarded, 2, threads)
                if accepted:
                    launch(*args)
                    assert out.any()
                    assert not np.ptp(out.reshape(-1, size), axis=1).any()
                else:
                    with refused("condition(out, a, n)", "broadcast"):
                        launch(*args)

        return test

    return decorate


@uniform_across(BLOCK)
def test_scalars_and_shapes(out, a, n):
    return n * 2 < len(a) + out.shape[1]


@uniform_across(BLOCK)
def test_position_of_the_block(out, a, n):
    return ib.block_id() == ib.grid_size() - 1


@uniform_across(BLOCK)
def test_load_from_an_array_that_is_never_written(out, a, n):
    return a[a[ib.block_id()]] + TABLE[ib.block_id()]


@uniform_across(BLOCK)
def test_block_vote(out, a, n):
    return ib.block.any(ib.global_id() == n) and not ib.block.all(ib.thread_id() == 0)


@uniform_across(BLOCK)
def test_block_broadcast_of_a_shared_load(out, a, n):
    slots = ib.shared((2, 64), ib.i64)
    slots[ib.thread_id(1), ib.thread_id()] = ib.block_id()
    ib.barrier()
    return ib.block.broadcast(slots[0, 0])


@uniform_across(BLOCK)
def test_result_of_a_uniform_loop(out, a, n):
    while n % 7:
        n += 1
    return n == 42


@uniform_across(BLOCK)
def test_value_that_varying_control_leaves_alone(out, a, n):
    other = 0
    for k in range(ib.thread_id()):
        if k == 5:
            break
        other += n
    return n == 40


@uniform_across(BLOCK)
def test_uniform_item_of_a_partly_varying_tuple(out, a, n):
    pair = (ib.thread_id(), n) if n else (0, 0)
    return pair[1]


@uniform_across(WARP)
def test_warp_id(out, a, n):
    return ib.warp_id() == 1


@uniform_across(WARP)
def test_thread_id_over_32(out, a, n):
    return ib.thread_id() // 32


@uniform_across(WARP)
def test_global_id_over_32(out, a, n):
    return ib.global_id() // 32 == 2


@uniform_across(WARP)
def test_thread_id_below_a_multiple_of_32(out, a, n):
    return ib.thread_id() < 32


@uniform_across(WARP)
def test_thread_id_below_a_run_time_multiple_of_32(out, a, n):
    return ib.thread_id() < 32 * (n - 39)


@uniform_across(WARP)
def test_thread_id_from_a_multiple_of_32(out, a, n):
    return ib.thread_id() >= 32


@uniform_across(WARP)
def test_second_axis(out, a, n):
    return ib.thread_id(1)


@uniform_across(WARP)
def test_load_at_a_warp_uniform_index(out, a, n):
    return a[ib.warp_id()]


@uniform_across(WARP)
def test_warp_votes(out, a, n):
    mine = ib.thread_id() < n
    return ib.warp.ballot(mine) == 255 and ib.warp.any(mine) and not ib.warp.all(mine)


@uniform_across(WARP)
def test_warp_sum_and_broadcast(out, a, n):
    return ib.warp.sum(ib.thread_id()) > 1000 + ib.warp.broadcast(ib.thread_id(), 3)


@uniform_across(THREAD)
def test_lane_id(out, a, n):
    return ib.lane_id() == 0


@uniform_across(THREAD)
def test_thread_id_below_any_scalar(out, a, n):
    return ib.thread_id() < n


@uniform_across(THREAD)
def test_thread_id_below_part_of_a_warp(out, a, n):
    return ib.thread_id() < 48


@uniform_across(THREAD)
def test_thread_id_up_to_a_multiple_of_32(out, a, n):
    return ib.thread_id() <= 32


@uniform_across(THREAD)
def test_thread_id_above_a_multiple_of_32(out, a, n):
    return ib.thread_id() > 32


@uniform_across(THREAD)
def test_thread_id_below_a_varying_multiple_of_32(out, a, n):
    return ib.thread_id() < 32 * a[ib.thread_id()]


@uniform_across(THREAD)
def test_thread_id_over_16(out, a, n):
    return ib.thread_id() // 16


@uniform_across(THREAD)
def test_thread_id_over_48(out, a, n):
    return ib.thread_id() // 48


@uniform_across(THREAD)
def test_offset_thread_id_over_32(out, a, n):
    return (ib.thread_id() + n) // 32 == 1


@uniform_across(THREAD)
def test_scaled_thread_id_over_32(out, a, n):
    return ib.thread_id() * 3 // 32


@uniform_across(THREAD)
def test_load_at_a_varying_index(out, a, n):
    return a[ib.thread_id()]


@uniform_across(THREAD)
def test_load_from_a_written_array(out, a, n):
    return out[0, 0, 0] == 0


@uniform_across(THREAD)
def test_load_from_an_array_that_is_written_through_a_merged_view(out, a, n):
    scratch = a[1:] if n else a[2:]
    scratch[ib.thread_id()] = 1
    return a[1]


@uniform_across(THREAD)
def test_load_from_an_array_that_an_atomic_writes(out, a, n):
    ib.atomic_add(a, 0, 1)
    return a[0]


@uniform_across(THREAD)
def test_result_of_an_atomic(out, a, n):
    return ib.atomic_add(a, 0, 1) == 0


@uniform_across(THREAD)
def test_atomic_load(out, a, n):
    return ib.atomic_load(a, 0)


@uniform_across(THREAD)
def test_shared_load(out, a, n):
    return ib.shared(1, ib.i32)[0]


@uniform_across(THREAD)
def test_local_load(out, a, n):
    mine = ib.local(1, ib.i64)
    mine[0] = ib.thread_id()
    return mine[0]


@uniform_across(THREAD)
def test_shuffle(out, a, n):
    return ib.warp.shuffle_xor(ib.thread_id(), 1)


@uniform_across(THREAD)
def test_scan_of_a_constant(out, a, n):
    return ib.warp.scan(1) == 3


@uniform_across(THREAD)
def test_constants_chosen_by_a_varying_branch(out, a, n):
    flag = 0
    if ib.thread_id() < n:
        flag = 1
    return flag


@uniform_across(THREAD)
def test_constants_returned_under_a_varying_branch(out, a, n):
    for k in range(3):
        if ib.thread_id() == k:
            return True
    return False


@uniform_across(THREAD)
def test_counter_of_a_loop_with_varying_bounds(out, a, n):
    count = 0
    for _ in range(ib.thread_id()):
        count += 1
    return count


@uniform_across(THREAD)
def test_counter_of_a_loop_with_a_varying_break(out, a, n):
    count = 0
    while True:
        count += 1
        if count > ib.thread_id():
            break
    return count == 1


@uniform_across(THREAD)
def test_counter_of_a_loop_with_a_varying_continue(out, a, n):
    count = 0
    for k in range(n):
        if k == ib.thread_id():
            continue
        count += 1
    return count == n


@uniform_across(THREAD)
def test_value_that_starts_to_vary_on_a_later_iteration(out, a, n):
    first, second, third = n, n, n
    for _ in range(n):
        first, second, third = second, third, ib.thread_id()
    return first


@uniform_across(THREAD)
def test_length_of_a_view_chosen_by_a_varying_branch(out, a, n):
    view = a[:1] if ib.thread_id() else a[:0]
    return len(view)


@uniform_across(THREAD)
def test_load_through_a_varying_view(out, a, n):
    return a[ib.thread_id() :][0]


def varying_return(out):
    if ib.thread_id() >= 40:
        return
    ib.barrier()


def varying_return_in_an_earlier_loop(out):
    for k in range(len(out)):
        if ib.thread_id() == k:
            return
    ib.barrier()


def varying_break_before(out):
    for k in range(len(out)):
        if ib.thread_id() == k:
            break
        ib.barrier()


def varying_break_after(out):
    for k in range(len(out)):
        ib.barrier()
        if ib.thread_id() == k:
            break


def varying_return_after_in_a_loop(out):
    for k in range(len(out)):
        out[k] = ib.warp.sum(k)
        if ib.thread_id() == k:
            return


def varying_continue_before(out):
    for k in range(len(out)):
        if ib.thread_id() == k:
            continue
        ib.warp.sync()


def varying_loop_else(out):
    for k in range(len(out)):
        if ib.thread_id() == k:
            break
    else:
        ib.barrier()


def varying_range(out):
    for _ in range(ib.thread_id()):
        ib.barrier()


def varying_while(out):
    k = ib.thread_id()
    while k < len(out):
        k += 1 + ib.block.any(k == 3)


def shared_flag_ends_the_loop(out):
    done = ib.shared(1, ib.i32)
    for _ in range(4):
        done[0] = ib.thread_id()
        ib.barrier()
        if done[0]:
            break


def barrier_in_both_arms(out):
    if ib.thread_id() % 2:
        out[0] = 1
        ib.barrier()
    else:
        ib.barrier()


def short_circuit(out):
    out[0] = ib.thread_id() > 3 and ib.warp.any(True)


def conditional_expression(out):
    out[0] = ib.warp.sum(1) if ib.lane_id() else 0


def warps_leave_before_a_barrier(out):
    if ib.warp_id():
        return
    ib.warp.sync()
    ib.block.broadcast(ib.thread_id())


@pytest.mark.parametrize(
    ("function", "condition"),
    [
        (varying_return, "ib.thread_id() >= 40"),
        (varying_return_in_an_earlier_loop, "ib.thread_id() == k"),
        (varying_break_before, "ib.thread_id() == k"),
        (varying_break_after, "ib.thread_id() == k"),
        (varying_return_after_in_a_loop, "ib.thread_id() == k"),
        (varying_continue_before, "ib.thread_id() == k"),
        (varying_loop_else, "ib.thread_id() == k"),
        (varying_range, "range(ib.thread_id())"),
        (varying_while, "k < len(out)"),
        (shared_flag_ends_the_loop, "if done[0]"),
        (barrier_in_both_arms, "ib.thread_id() % 2"),
        (short_circuit, "ib.thread_id() > 3"),
        (conditional_expression, "ib.lane_id()"),
        (warps_leave_before_a_barrier, "ib.warp_id()"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_divergent_control_is_refused_at_its_condition(function, condition):
    with refused(condition, "broadcast"):
        ib.kernel(function)[1, 64](np.zeros(4, np.int64))


@pytest.mark.parametrize("broadcast", [ib.warp.broadcast, ib.block.broadcast], ids=["warp", "block"])
def test_a_broadcast_needs_a_uniform_source(broadcast):
    @ib.kernel
    def kernel(out):
        out[ib.thread_id()] = broadcast(ib.thread_id(), ib.lane_id())

    with refused("broadcast(ib.thread_id(), ib.lane_id())", "same|uniform|differ"):
        kernel[1, 64](np.zeros(64))


@pytest.mark.parametrize("axis", [0, 1])
def test_warps_that_straddle_rows_or_blocks_are_not_uniform(axis):
    @ib.kernel
    def kernel():
        if ib.global_id(axis) // (1 if axis else 32) == 1:
            ib.barrier()

    with refused("ib.global_id(axis) // (1 if axis else 32) == 1", "broadcast"):
        kernel[2, (24, 2)]()


def test_checks_and_asserts_are_not_divergence(block_backend):
    @ib.kernel
    def kernel(out, a):
        t = ib.thread_id()
        assert a[t] > 0
        out[t] = ib.warp.sum(64 // a[t])

    out = np.zeros(32, np.int64)
    block_backend.grid(kernel, 1, 32)(out, np.arange(1, 33))
    assert (out == sum(64 // k for k in range(1, 33))).all()


def test_an_array_that_steers_a_collective_may_not_overlap_an_output(backend):
    @ib.kernel
    def kernel(out, trips, other):
        for _ in range(trips[0]):
            out[ib.thread_id()] += other[0]
            ib.barrier()

    memory = np.full(40, 2)
    backend.grid(kernel, 1, 32)(memory[:32], memory[32:], memory[39:])
    assert memory.tolist() == [6] * 32 + [2] * 8
    with pytest.raises(ib.LaunchError, match=r"(?s)`trips`.*overlap|overlap.*`trips`"):
        backend.grid(kernel, 1, 32)(memory[:32], memory[31:], memory[39:])
    assert memory.tolist() == [6] * 32 + [2] * 8
    # Only what a collective depends on is held to this.
    backend.grid(kernel, 1, 32)(memory[:33], memory[33:], memory[32:])
    assert memory.tolist() == [10] * 32 + [2] * 8


def test_a_list_that_steers_a_collective_may_not_overlap_an_output(backend):
    @ib.kernel
    def kernel(outs, files):
        for _ in range(files[1][0]):
            outs[0][ib.thread_id()] += 1
            ib.barrier()

    memory = np.full(40, 2)
    backend.grid(kernel, 1, 32)([memory[4:36]], [memory[:4], memory[36:]])
    assert memory.tolist() == [2] * 4 + [4] * 32 + [2] * 4
    with pytest.raises(ib.LaunchError, match="overlap"):
        backend.grid(kernel, 1, 32)([memory[4:36]], [memory[:4], memory[35:]])
