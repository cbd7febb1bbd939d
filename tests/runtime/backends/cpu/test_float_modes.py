"""Kernels give the same results whatever floating-point mode their caller is in."""

import numpy as np
import pytest
from float_modes import every_mode, in_mode
from harness import run_script

import inbounds as ib


@ib.kernel
def scale(out, a, by):
    for _ in range(1):  # A kernel with a loop is shared out among all the workers.
        out[ib.global_id()] = a[ib.global_id()] * by[0]


@every_mode
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_worker_rounds_to_nearest_and_keeps_denormals(mode, dtype):
    a = np.random.default_rng(0).random(1 << 16).astype(dtype)
    a[::2] *= np.finfo(dtype).smallest_normal
    out, by = np.zeros_like(a), np.full(1, 0.3, dtype)
    expected = a * by
    for threads in (1, 3):
        with ib.settings.override(cpu_threads=threads), in_mode(mode):
            scale.forall(len(a))(out, a, by)
        assert out.tobytes() == expected.tobytes()


@every_mode
def test_the_callers_mode_comes_back_after_a_fault(mode):
    with in_mode(mode), pytest.raises(ib.BoundsError):
        scale.forall(4)(np.zeros(3), np.zeros(4), np.zeros(1))


def test_helpers_that_start_under_another_mode_do_not_keep_it(tmp_path):
    script = """
        import numpy as np
        import inbounds as ib
        from float_modes import in_mode

        @ib.kernel
        def meet(out, a, arrived):
            ib.atomic_add(arrived, 0, 1)
            while ib.atomic_load(arrived, 0) < len(out):
                pass
            out[ib.block_id()] = a[0] + a[0]

        out, a, ib.settings.cpu_threads = np.zeros(3), np.array([1e-310]), 3
        with in_mode("flush"):
            meet[3, 1](out, a, np.zeros(1, np.int32))
        print(*out)
    """
    assert run_script(tmp_path, script).stdout.split() == ["2e-310"] * 3
