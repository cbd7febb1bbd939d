"""The library's matmul and attention as Hopper gets them: on the model, and from the assembler."""

import dataclasses
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from gpus import HOPPER

import inbounds as ib
from inbounds import kernels
from inbounds.kernels import hardware
from inbounds.runtime.launch.kernel import TiledLaunch
from pipelines import kernels as pipelined
from pipelines.kernels import exact, integers
from pipelines.model import ModelGpu

pytestmark = pytest.mark.opt_level(0)


@pytest.fixture
def launches(monkeypatch):
    """Runs the library's launches on the model, with the largest tiles, and collects them."""
    found, gpu = [], ModelGpu()

    def launch(self, *args):
        gpu._launch(self, args)
        found.append((gpu.latest, self.ptx(*args)))

    monkeypatch.setattr(hardware, "CPU", dataclasses.replace(HOPPER, multiprocessors=2))
    monkeypatch.setattr(TiledLaunch, "__call__", launch)
    return found


def assert_assembles_well(ptx, folder):
    """`setmaxnreg` waits for ever if the kernel starts with fewer registers than the roles share out."""
    if not shutil.which("ptxas"):
        pytest.skip("needs ptxas")
    (path := folder / "kernel.ptx").write_text(ptx)
    command = ["ptxas", "-v", "-arch=sm_90a", "-o", os.devnull, path]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "Potential Performance Loss" not in log
    given, threads = int(re.search(r"Used (\d+) registers", log)[1]), int(re.search(r"reqntid (\d+)", ptx)[1])
    more, fewer = (int(re.search(rf"setmaxnreg\.{way}\S* (\d+)", ptx)[1]) for way in ("inc", "dec"))
    assert 24 <= fewer <= given <= more and more * (threads - 128) + fewer * 128 <= given * threads <= 1 << 16


def test_matmul(launches, tmp_path):
    a, b, out = integers(251, 136), integers(248, 136), np.zeros((251, 248), np.float16)
    kernels.matmul(out, a, b.T)
    np.testing.assert_array_equal(out, exact(a, b))
    ((code, ptx),) = launches
    assert code.roles.cluster == 2 and code.roles.outboxes and not code.program.checks()
    assert "m64n256k16" in ptx and "wgmma.wait_group.sync.aligned 1" in ptx and "fault" not in ptx
    assert_assembles_well(ptx, tmp_path)


def test_attention(launches, tmp_path):
    q, k, v, out = integers(4, 1, 1, 300, 64) / 2
    kernels.attention(out, q, k, v, causal=True)
    powers = np.tril(np.exp(exact(q, k) / 8))
    np.testing.assert_allclose(out, powers / powers.sum(-1, keepdims=True) @ v, atol=2e-3)
    ((code, ptx),) = launches
    assert code.roles.is_persistent and code.roles.outboxes and not code.program.checks()
    assert "wgmma.wait_group.sync.aligned 1" in ptx and "fault" not in ptx
    assert_assembles_well(ptx, tmp_path)


@pytest.mark.parametrize("threads", [256, 512])
def test_a_small_kernel_with_a_check_starts_with_all_its_registers(threads, tmp_path):
    arguments = pipelined.paged_arguments(1, threads // 2)
    assert_assembles_well(pipelined.paged[1, threads].ptx(*arguments, threads // 2), tmp_path)


@pytest.mark.parametrize(("threads", "columns", "most"), [(128, 128, 64), (1024, 128, None)])
def test_a_product_that_is_too_wide_for_the_registers_assembles(threads, columns, most, assembler):
    @ib.kernel(max_registers=most)
    def kernel(out, a, b):
        out.store(ib.tiles(a, (threads // 2, 16))[0, 0] @ ib.tiles(b, (16, columns))[0, 0])

    a = np.zeros((16, 16), np.float16)
    assembler.assemble(kernel.tiled(threads).ptx(ib.partition(a.copy(), (threads // 2, columns)), a, a))
