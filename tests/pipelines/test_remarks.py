"""`explain` says which loops are pipelined, and the passes do as it says."""

import numpy as np
import pytest

import inbounds as ib
from pipelines.kernels import integers
from pipelines.model import ModelGpu

pytestmark = pytest.mark.opt_level(0)


def multiply(out, a, b, order, case: ib.Const):
    depth = 512 if case == "huge" else 16
    left, right = ib.tiles(a, (64, depth))[0], ib.tiles(b, (64, depth))[0]
    total = ib.tile.zeros(out.tile_shape, ib.f32)
    for k in range(min(len(left), len(right))):
        x = left[order[k] if case == "paged" else k]
        if case == "checked":
            assert order[ib.thread_id()] >= 0
        total = ib.matmul(-x if case == "computed" else x, right[k].T, total)
    out.store(total)


@pytest.mark.parametrize(
    ("case", "options", "remark"),
    [
        ("plain", {}, "pipelined"),
        ("paged", {}, "pipelined only on Hopper: a check or an exit comes before it"),
        ("checked", {}, "not pipelined: a check or an exit comes before it; nor by bulk copies: a check, a"),
        ("computed", {}, "not pipelined: a factor is not as it was loaded"),
        ("huge", {}, "pipelined, but not by bulk copies: two of each tile do not fit"),
        ("plain", {"max_registers": 64}, "pipelined, but not by bulk copies: `max_registers` is set"),
        ("plain", {"debug": True}, "not pipelined: optimisation is switched off"),
        ("plain", {"opt_level": 0}, "not pipelined: optimisation is switched off"),
    ],
)
def test_the_remark(case, options, remark):
    kernel, gpu, (a, b) = ib.kernel(**options)(multiply), ModelGpu(), integers(2, 64, 32)
    args = ib.partition(out := np.zeros((64, 64), np.float32), (64, 64)), a, b, np.arange(128), case
    messages = [each.message for each in kernel.tiled(128).explain(*args).remarks]
    assert any(each == remark or (":" in remark and each.startswith(remark)) for each in messages), messages
    gpu.tiled(kernel, 128)(*args)
    np.testing.assert_array_equal(out, (-a if case == "computed" else a) @ b.T)
    assert bool(gpu.latest.roles) == (case not in ("huge", "checked") and not options)
