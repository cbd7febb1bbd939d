import fnmatch
import importlib
import pkgutil
import shutil
import subprocess
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from assembler import HOST_KERNELS, Assembler, full_name
from harness import fill_late

import inbounds as ib
from inbounds import archive, compression, image
from inbounds.image.codecs.jpeg.headers.parser import parse_jpeg_headers
from inbounds.plugins import shards


def test_each_pattern_of_host_kernels_matches_a_kernel():
    packages = archive, compression, image, shards
    walks = (pkgutil.walk_packages(each.__path__, f"{each.__name__}.") for each in packages)
    modules = [importlib.import_module(module.name) for walk in walks for module in walk]
    found = [each for module in modules for each in vars(module).values() if isinstance(each, ib.Kernel)]
    names = [full_name(kernel.__wrapped__) for kernel in found]
    assert [pattern for pattern in HOST_KERNELS if not fnmatch.filter(names, pattern)] == []


def test_a_host_kernel_that_runs_on_a_gpu_is_noticed(tmp_path):
    on_gpu = SimpleNamespace(
        analysed=SimpleNamespace(
            function=SimpleNamespace(python=parse_jpeg_headers.__wrapped__),
            dependencies=SimpleNamespace(is_complete=True),
        ),
        device=SimpleNamespace(features=SimpleNamespace(host_memory=False)),
    )
    with pytest.raises(AssertionError, match="parse_jpeg_headers runs on a GPU"):
        Assembler(tmp_path, has_gpu=True).observe(on_gpu)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_one_call_assembles_kernels_of_one_name_and_a_bad_one_is_blamed_on_its_test(tmp_path):
    texts = [fill_late.forall(1).ptx(np.zeros(1, dtype), 1, 1) for dtype in ("i4", "f8")]
    assembler = Assembler(tmp_path, has_gpu=False)
    with mock.patch.object(subprocess, "run", wraps=subprocess.run) as run:
        for text in texts:
            assembler.queue(text)
        assembler.assemble_queued()
    assert run.call_count == 1
    assembler.queue(texts[0] + "\n")
    assembler.queue(texts[1].replace("st.global", "st.nowhere"))
    with pytest.raises(AssertionError, match=r"(?s)a kernel of .*is_blamed_on_its_test.*nowhere"):
        assembler.assemble_queued()
