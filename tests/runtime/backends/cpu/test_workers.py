"""How a CPU launch is shared out among the workers."""

import numpy as np
import pytest

import inbounds as ib


@ib.kernel
def visit(counts, times):
    for _ in range(times):
        ib.atomic_add(counts, (ib.global_id(0), ib.global_id(1)), 1)


@ib.kernel
def visit_lightly(counts):
    counts[ib.global_id()] += 1


@pytest.mark.parametrize("workers", [1, 2, 3, 7])
def test_forall_runs_each_index_once(workers):
    shapes = [(1, n) for n in (1, 0, 2, 3, 8, 63, 64, 65, 127, 129, 449, 897)] + [(7, 64), (0, 5), (301, 11)]
    with ib.settings.override(cpu_threads=workers):
        for shape in shapes:
            counts = np.zeros(shape, np.int32)
            visit.forall(shape)(counts, 1)
            assert (counts == 1).all(), shape
        for length in (5, 0, 65535, 65536, 100_001, 7 * 32768 + 1, 1_000_003):
            counts = np.zeros(length, np.int8)
            visit_lightly.forall(length)(counts)
            assert (counts == 1).all(), length
