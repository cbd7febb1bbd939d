"""The model finds each kind of mistake that the passes could make."""

import numpy as np
import pytest

import inbounds as ib
from inbounds.codegen.cuda import tile_passes
from inbounds.codegen.cuda.instructions import Instruction, Step, step_of
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import boolean, i32
from pipelines import kernels, model
from pipelines.kernels import COLUMNS, exact, integers
from pipelines.model import ModelGpu
from pipelines.warps import Violation

pytestmark = pytest.mark.opt_level(0)


def steps(program, step):
    return [node for node in ir.walk(program.body.body) if step_of(node) is step]


def remove(program, nodes):
    for region in program.regions():
        region[:] = [node for node in region if node not in nodes]


def no_release(program, roles):
    remove(program, steps(program, Step.RELEASE)[:1])


def no_drain(program, roles):
    remove(program, steps(program, Step.DRAIN))


def short_wait(program, roles):
    steps(program, Step.AWAIT_PRODUCTS)[0].attribute = Instruction(Step.AWAIT_PRODUCTS, 2)


def no_last_wait(program, roles):
    wait = steps(program, Step.AWAIT_PRODUCTS)[-1]
    given = dict(zip(wait.results, wait.args, strict=True))
    wait.args, wait.results = [], []
    for node in ir.walk(program.body.body):
        node.args = [given.get(each, each) for each in node.args]


def always_paired(program, roles):
    for release in steps(program, Step.RELEASE):
        release.args[1] = ir.Const(boolean, True)


def always_multicast(program, roles):
    earlier, later = steps(program, Step.FILL)
    later.args[0] = earlier.args[0]


def wrong_corner(program, roles):
    steps(program, Step.FILL)[0].args[2] = ir.Const(i32, 0)


def copies_not_awaited(program, roles):
    for op in program.ops({Opcode.AWAIT_COPIES}):
        op.attribute = 9


def no_barriers(program, roles):
    remove(program, program.ops({Opcode.BARRIER}))


@pytest.mark.parametrize(
    ("plant", "capability", "error", "message"),
    [
        (no_release, 90, Violation, "deadlock"),
        (no_drain, 90, Violation, "a block that has ended"),
        (short_wait, 90, Violation, "released stage|stage in use"),
        (no_last_wait, 90, Violation, "before its product is awaited"),
        (always_paired, 90, Violation, "deadlock|a block that has ended"),
        (always_multicast, 90, AssertionError, "not equal"),
        (wrong_corner, 90, AssertionError, "not equal"),
        (copies_not_awaited, 80, Violation, "not awaited"),
        (no_barriers, 80, Violation, "race|not awaited"),
    ],
)
def test_it_is_found(monkeypatch, plant, capability, error, message):
    def run_and_plant(*args, run=tile_passes.run):
        plant(*(found := run(*args)))
        return found

    monkeypatch.setattr(tile_passes, "run", run_and_plant)
    monkeypatch.setattr(model, "compiled", model.Compiled)
    gpu, a, b = ModelGpu(capability=capability), integers(128, 64), integers(3 * COLUMNS, 64)
    with pytest.raises(error, match=message):
        for _ in range(20):  # Each launch has another schedule.
            out = np.zeros((len(a), len(b)), np.float32)
            gpu.tiled(kernels.matmul, 256)(ib.partition(out, (128, COLUMNS)), a, b)
            np.testing.assert_array_equal(out, exact(a, b))
