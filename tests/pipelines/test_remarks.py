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
    held = left[0]
    for k in range(min(len(left), len(right))):
        x = left[order[k] if case in ("paged", "held") else k]
        if case == "checked":
            assert order[ib.thread_id()] >= 0
        total = ib.matmul(-x if case == "computed" else held if case == "held" else x, right[k].T, total)
    out.store(total)


CHECKED = "is loaded after a check or an exit (line 21)"
DIVERGES = "a check, a branch or a tile's place may differ between threads (line 21)"


@pytest.mark.parametrize(
    ("case", "options", "remark"),
    [
        ("plain", {}, "pipelined"),
        ("paged", {}, "pipelined only on Hopper: `a` is loaded after a check or an exit (line 19); `b` is"),
        ("checked", {}, f"not pipelined: `a` {CHECKED}; `b` {CHECKED}; no bulk copies, as {DIVERGES}"),
        ("computed", {}, "pipelined in part: the first factor goes from registers"),
        ("held", {}, "pipelined only on Hopper: `b` is loaded after"),
        ("huge", {}, "not pipelined: two of each tile do not fit"),
        ("plain", {"max_registers": 64}, "pipelined, but not by bulk copies: `max_registers` is set"),
        ("plain", {"debug": True}, "not pipelined: optimisation is switched off"),
        ("plain", {"opt_level": 0}, "not pipelined: optimisation is switched off"),
    ],
)
def test_the_remark(case, options, remark):
    kernel, gpu, (a, b) = ib.kernel(**options)(multiply), ModelGpu(), integers(2, 64, 32)
    args = ib.partition(out := np.zeros((64, 64), np.float32), (64, 64)), a, b, np.arange(128), case
    (message,) = (each.message for each in kernel.tiled(128).explain(*args).remarks)
    assert message.startswith(remark) if ":" in remark else message == remark, message
    gpu.tiled(kernel, 128)(*args)
    np.testing.assert_array_equal(out, {"computed": -a, "held": np.tile(a[:, :16], 2)}.get(case, a) @ b.T)
    assert bool(gpu.latest.roles) == (case not in ("huge", "checked") and not options)


def test_the_remarks_on_unaligned_rows_and_on_too_many_sums():
    a, out = integers(64, 33), ib.partition(np.zeros((64, 64), np.float32), (64, 64))
    report = ib.kernel(multiply).tiled(128).explain(out, a, a, np.arange(1), "plain")
    assert [each.message for each in report.remarks] == [
        "pipelined, but not by bulk copies: the layout of `a` or `b` does not suit them"
    ]
    report = ib.kernel(max_registers=32)(multiply).tiled(128).explain(out, a, a, np.arange(1), "plain")
    assert report.remarks[-1].message == "spills registers: the loop holds 32, and a thread has 32"
