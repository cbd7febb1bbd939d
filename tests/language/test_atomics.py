"""Atomic operations, alone and under contention."""

import operator
import re

import numpy as np
import pytest
from harness import assert_same, out_of_bounds, product

import inbounds as ib

INTEGERS = ["int32", "uint32", "int64", "uint64"]


def check_updates(backend, values, operations, expected):
    """Applies each operation to each pair of values, in global memory and in shared."""
    atomics = tuple(operations)

    @ib.kernel
    def kernel(cells, olds, operands):
        i, t = ib.global_id(), ib.thread_id()
        slots = ib.shared(ib.block_size(), cells.dtype)
        for k, atomic in enumerate(atomics):
            olds[0, k, i] = atomic(cells, (0, k, i), operands[i])
            slots[t] = cells[1, k, i]
            olds[1, k, i] = atomic(slots, t, operands[i])
            cells[1, k, i] = slots[t]

    initial, operands = product(values, values)
    cells = np.tile(initial, (2, len(atomics), 1))
    olds = np.zeros_like(cells)
    backend.grid(kernel, len(values), len(values))(cells, olds, operands)
    assert_same(olds, np.broadcast_to(initial, olds.shape))
    with np.errstate(all="ignore"):
        assert_same(cells, [[function(initial, operands) for function in expected]] * 2)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_updates_return_the_old_value(backend, dtype):
    info = np.iinfo(dtype)
    operations = {
        ib.atomic_add: operator.add,
        ib.atomic_min: np.minimum,
        ib.atomic_max: np.maximum,
        ib.atomic_and: operator.and_,
        ib.atomic_or: operator.or_,
        ib.atomic_xor: operator.xor,
        ib.atomic_exchange: lambda old, new: new,
    }
    values = np.array([info.min, 1, 6, info.max // 2 + 1, info.max], dtype)
    check_updates(backend, values, operations, operations.values())


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_float_updates_return_the_old_value(backend, dtype):
    operations = {
        ib.atomic_add: operator.add,
        ib.atomic_min: np.fmin,
        ib.atomic_max: np.fmax,
        ib.atomic_exchange: lambda old, new: new,
    }
    values = np.array([-np.inf, -2.5, -0.1, 0, 0.3, 7, np.nan], dtype)
    check_updates(backend, values, operations, operations.values())


@pytest.mark.parametrize("type", [ib.f16, ib.bf16])
def test_contended_halves_round_each_sum_and_leave_their_neighbours_alone(backend, type):
    @ib.kernel
    def kernel(cells, olds, tiny):
        i, slots = ib.global_id(), ib.shared(3, cells.dtype)
        if ib.thread_id() < 3:
            ib.atomic_store(slots, ib.thread_id(), 0)
        ib.barrier()
        olds[0, i] = ib.atomic_add(cells, 0, 1)
        olds[1, i] = ib.atomic_add(slots, i % 2 + 1, 1)
        olds[2, i] = ib.atomic_exchange(cells, 1, i + 1)
        ib.atomic_max(cells, 2, i)
        ib.atomic_min(cells, 3, -i)
        ib.atomic_add(cells, 4, tiny)  # It is subnormal.
        ib.atomic_add(cells, 5, 0.75 + ib.atomic_load(slots, 0))  # Each sum is rounded, up to 1.
        if i == 77:
            cells[6] = 5  # This plain store shares a word with the cell before it.
        ib.atomic_add(cells, 7, -1)

    def stored(*values):
        return np.array([type(value) for value in values], type.dtype)

    # The guards share a word with each end of the view. Adding even a zero would change a signalling NaN.
    large, tiny = (1024, 2.0**-24) if type is ib.f16 else (128, 2.0**-133)
    whole, olds = stored(0, 0, 0, 0, 0, 0, large, 0, 0, 0), np.zeros((3, 128), np.float32)
    whole.view(np.uint16)[[0, -1]] = 0x7F81 if type is ib.bf16 else 0x7C01
    cells = whole[1:-1]
    backend.grid(kernel, 4, 32)(cells, olds, type(tiny))
    (last,) = set(range(129)) - set(olds[2].tolist())
    assert cells.tobytes() == stored(128, last, 127, -127, 128 * tiny, large + 128, 5, -128).tobytes()
    assert_same(np.sort(olds[:2]), [np.arange(128), np.arange(128) // 8])


@pytest.mark.parametrize(("capability", "instruction"), [(75, "cas.b16"), (90, "add.noftz.bf16")])
def test_a_gpu_updates_a_half_with_a_16_bit_instruction(assembler, capability, instruction):
    @ib.kernel
    def kernel(a, b):
        ib.atomic_add(a, 0, 1)
        ib.atomic_add(b, 0, 1)

    ptx = kernel.forall(9).ptx(np.zeros(1, np.float16), np.zeros(1, ib.bf16.dtype), capability=capability)
    assert set(re.findall(r"(?:atom|red)\.relaxed\.gpu\.global\.(\S+16) ", ptx)) == {
        "add.noftz.f16",
        instruction,
    }
    assembler.assemble(ptx, capability)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_compare_exchange_load_and_store(backend, dtype):
    @ib.kernel
    def kernel(cells, olds, big):
        olds[0] = ib.atomic_compare_exchange(cells, 0, big, 5)
        olds[1] = ib.atomic_compare_exchange(cells, 1, big, 5)
        ib.atomic_store(cells, 2, big)
        ib.fence()
        olds[2] = ib.atomic_load(cells, 2)

    big = np.iinfo(dtype).max
    cells, olds = np.array([big, big // 2, 0], dtype), np.zeros(3, dtype)
    backend.forall(kernel, 1)(cells, olds, cells[0])
    assert cells.tolist() == [5, big // 2, big]
    assert olds.tolist() == [big, big // 2, big]


def test_contended_updates_lose_nothing(backend):
    @ib.kernel
    def kernel(tickets, counter, reals):
        i = ib.global_id()
        tickets[i] = ib.atomic_add(counter, 0, 1)
        ib.atomic_add(reals, 0, 0.5)
        ib.atomic_max(reals, 1, i)
        ib.atomic_min(reals, 2, -i)

    n = len(backend.thin(np.empty(50_000)))
    tickets, counter, reals = np.zeros(n, np.int32), np.zeros(1, np.int32), np.zeros(3, np.float32)
    backend.forall(kernel, n)(tickets, counter, reals)
    assert (np.sort(tickets) == np.arange(n)).all()
    assert (counter[0], *reals) == (n, n / 2, n - 1, 1 - n)


def test_a_compare_exchange_loop(backend):
    @ib.kernel
    def kernel(cell, threads):
        seen = ib.atomic_load(cell, 0)
        # Each failure is another thread's success, so this many tries are enough.
        for _ in range(threads):
            old = ib.atomic_compare_exchange(cell, 0, seen, seen * 3)
            if old == seen:
                break
            seen = old

    cell = np.ones(1, np.uint32)
    backend.grid(kernel, 8, 64)(cell, 512)
    assert cell[0] == pow(3, 512, 2**32)


def test_a_histogram_in_shared_memory(block_backend):
    @ib.kernel
    def kernel(counts, data):
        t = ib.thread_id()
        bins = ib.shared(16, ib.u32)
        if t < 16:
            bins[t] = 0
        ib.barrier()
        for k in range(ib.global_id(), len(data), ib.grid_size() * ib.block_size()):
            ib.atomic_add(bins, data[k], 1)
        ib.barrier()
        if t < 16:
            ib.atomic_add(counts, t, bins[t])

    data, counts = np.random.default_rng(7).integers(0, 16, 1000, np.uint8), np.zeros(16, np.uint32)
    block_backend.grid(kernel, 3, 48)(counts, data)
    assert (counts == np.bincount(data)).all()


def test_a_block_waits_for_an_earlier_one(block_backend):
    @ib.kernel
    def chain(totals, ready, counter, values, patience):
        if ib.thread_id() == 0:
            # Tickets follow the order in which blocks start, which their ids need not.
            ticket = ib.atomic_add(counter, 0, 1)
            before = 0
            if ticket > 0:
                while ib.atomic_load(ready, ticket - 1) == 0 and patience > 0:
                    patience -= 1
                before = totals[ticket - 1]
            totals[ticket] = before + values[ticket]
            ib.atomic_store(ready, ticket, 1)
        ib.barrier()

    values, totals = np.arange(1, 41), np.zeros(40, np.int64)
    flags = np.zeros(40, np.int32), np.zeros(1, np.int32)
    block_backend.grid(chain, 40, 32)(totals, *flags, values, block_backend.patience // 8)
    assert (totals == values.cumsum()).all()


def test_the_last_block_sees_what_the_others_fenced(block_backend):
    @ib.kernel
    def kernel(total, parts, counter):
        parts[ib.global_id()] = ib.global_id()
        ib.fence()
        ib.barrier()
        last = ib.thread_id() == 0 and ib.atomic_add(counter, 0, 1) == ib.grid_size() - 1
        if last:
            ib.fence()
            for part in parts:
                total[0] += part

    total = np.zeros(1, np.int64)
    block_backend.grid(kernel, 20, 16)(total, np.zeros(320, np.int64), np.zeros(1, np.int32))
    assert total[0] == sum(range(320))


def test_atomics_are_checked(backend):
    @ib.kernel
    def kernel(a, index):
        ib.atomic_add(a, (0, index[0]), 1)
        ib.atomic_compare_exchange(a[0], index[1], 0, 1)
        ib.atomic_store(a[1], index[2], 1)
        a[0, 0] = ib.atomic_load(a[1], index[3])

    accesses = [
        ("ib.atomic_add(a, (0, index[0]), 1)", (2, 3)),
        ("ib.atomic_compare_exchange(a[0], index[1], 0, 1)", (3,)),
        ("ib.atomic_store(a[1], index[2], 1)", (3,)),
        ("ib.atomic_load(a[1], index[3])", (3,)),
    ]
    for position, (source, shape) in enumerate(accesses):
        for bad in (3, -1):
            with out_of_bounds(source, bad, shape):
                backend.forall(kernel, 1)(np.zeros((2, 3), np.int32), np.eye(4, dtype=int)[position] * bad)
