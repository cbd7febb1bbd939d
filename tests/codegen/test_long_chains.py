"""Long chains of dependent loads, which are written so that LLVM compiles them in about linear time."""

import re

import numpy as np
import pytest

import inbounds as ib
from inbounds.codegen import llvm

STEPS = 60


def chain(out, a, steps: ib.Const):
    s = a[0]
    for k in ib.unroll(range(steps)):
        s += a[s + k]
    out[ib.global_id()] = s


def test_the_sum_and_a_late_fault_are_right(backend):
    a, out = np.random.default_rng(0).integers(0, 3, 300), np.zeros(2, np.int64)
    s = a[0]
    for k in range(STEPS):
        s += a[last := s + k]
    launch = backend.forall(ib.kernel(chain), 2)
    launch(out, a, STEPS)
    assert out.tolist() == [s, s]
    with pytest.raises(ib.BoundsError, match=f"index {last} is out of bounds"):
        launch(out, a[:last], STEPS)


@pytest.mark.parametrize(("steps", "is_long"), [(8, False), (STEPS, True)])
def test_only_a_long_chain_is_kept_from_llvms_slow_passes(monkeypatch, steps, is_long):
    def optimise(module, *args, optimise=llvm.optimise, **keywords):
        optimise(module, *args, **keywords)
        texts.append(str(module))

    texts, arguments = [], (np.zeros(2, np.int64), np.zeros(300, np.int64), steps)
    monkeypatch.setattr(llvm, "optimise", optimise)
    with ib.settings.override(cache=False):
        launch = ib.kernel(chain).forall(2)
        launch(*arguments)
        (text,) = (text for text in texts if "@work(" in text and "@record" in text)
        assert bool(re.search(r"\.split\.us", text)) != is_long  # which names an unswitched loop's blocks
        assert ('asm ""' in text) == is_long
        launch.ptx(*arguments)
        assert ('asm "mov.b32' in texts[-1]) == is_long
