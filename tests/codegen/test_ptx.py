"""PTX for each generation of GPU, made without one."""

import math
import re

import numpy as np
import pytest
from harness import BACKENDS

import inbounds as ib

TABLE = ib.table(np.arange(8, dtype=np.int16))


@ib.kernel
def everything(reals, halves, brains, words):
    """Uses whatever some generation of GPU has an instruction for and another lacks."""
    t = ib.thread_id()
    slots, mine = ib.shared((32, 400), ib.i32), ib.local(8, ib.f64)
    slots[t, 0] = ib.warp.sum(words[t]) + ib.warp.scan(TABLE[t & 7]) + ib.popcount(ib.warp.ballot(t > 3))
    mine[words[t]] = math.sin(reals[t]) + ib.warp.shuffle_xor(reals[t], 1)
    while ib.block.any(ib.atomic_load(words, 0) > 0):
        ib.atomic_max(reals, 0, mine[words[1]])
        ib.atomic_add(reals, 1, slots[31 - t, 0])
        ib.atomic_store(words, 0, ib.atomic_compare_exchange(slots, (0, 1), 0, 1))
        ib.fence()
    halves[t], brains[t] = brains[t] * reals[t], ib.fma(halves[t], halves[t], brains[t])
    brains[0] = reals[0]
    ib.store_vector(words, 4 * t, ib.load_vector(slots[t], 0, 4))


@pytest.mark.parametrize("capability", [75, 80, 89, 90, 120])
def test_every_generation_assembles(assembler, capability):
    arrays = (np.zeros(128, dtype) for dtype in (np.float64, np.float16, ib.bf16.dtype, np.int32))
    ptx = everything[1, 32].ptx(*arrays, capability=capability)
    assert re.search(rf"^\.target sm_{capability}\b", ptx, re.MULTILINE)
    assembler.assemble(ptx, capability)


@ib.kernel
def axpy(out, a, x, index):
    i = ib.global_id()
    out[i] = a * x[index[i]] + out[i]


AXPY_ARGUMENTS = np.ones(4, np.float32), 2.0, np.ones(4, np.float32), np.zeros(4, np.int32)


def test_asking_for_ptx_runs_nothing():
    assert ".entry" in axpy.forall(4).ptx(*AXPY_ARGUMENTS)
    assert (AXPY_ARGUMENTS[0] == 1).all()


def test_a_fault_never_traps():
    assert not re.search(r"\b(trap|brkpt)\b", axpy.forall(4).ptx(*AXPY_ARGUMENTS))


def test_arithmetic_is_rounded_explicitly_so_that_the_assembler_cannot_fuse_it():
    ptx = axpy.forall(4).ptx(*AXPY_ARGUMENTS)
    assert sorted(set(re.findall(r"\b(?:add|mul|fma|mad)[.\w]*\.f32", ptx))) == ["add.rn.f32", "mul.rn.f32"]


def test_a_gpu_older_than_turing_is_refused():
    with pytest.raises(ib.Error, match=r"7\.5"):
        axpy.forall(4).ptx(*AXPY_ARGUMENTS, capability=70)


def test_the_assemblers_known_hazards_are_avoided():
    arrays = (np.zeros(128, dtype) for dtype in (np.float64, np.float16, ib.bf16.dtype, np.int32))
    ptx = everything[1, 32].ptx(*arrays)
    assert ".func fault" in ptx and ".noreturn" not in ptx
    assert '.pragma "nounroll";' in ptx[: ptx.index(".func")]


@ib.kernel(lineinfo=True)
def decay(counts, totals, x):
    i, count, total = ib.global_id(), 0, 0.0
    value = x[i]
    while count < 21 and value > 1:
        value, count = value * 0.75, count + 1
    for k in range(131):
        total += x[k]
    counts[i], totals[i] = count, total


def test_loops_of_float_arithmetic_are_unrolled_and_keep_their_counts(device):
    x, counts, totals = np.arange(600, dtype=np.float32), np.zeros(600, int), np.zeros(600, np.float32)
    BACKENDS[device].forall(decay, 600)(counts, totals, x)
    np.testing.assert_array_equal(counts, (x[:, None] * 0.75 ** np.arange(21) > 1).sum(axis=1))
    assert (totals == x[:131].sum()).all()
    ptx = decay.forall(600).ptx(counts, totals, x)
    assert ptx.count("mul.rn.f32") >= 8 and ptx.count("add.rn.f32") >= 16
