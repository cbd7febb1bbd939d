"""Fixtures for every suite: the corpus, the devices, and proof without a GPU that kernels assemble."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import inbounds as ib

pytest.register_assert_rewrite("harness")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") is None or ib.cuda_available():
        return
    try:
        ib.device("cuda")
    except ib.DeviceUnavailableError as error:
        reason = str(error).splitlines()[0]
    if ib.settings.require_cuda:
        pytest.fail(f"INBOUNDS_REQUIRE_CUDA is set, but {reason}", pytrace=False)
    pytest.skip(f"needs an NVIDIA GPU: {reason}")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests, and the processes that they start, never use the user's cache. A session's workers share one.

    INBOUNDS_TEST_CACHE names a folder that keeps it from one session to the next.
    """
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = os.environ.get("INBOUNDS_TEST_CACHE") or str(base / "cache")
    with pytest.MonkeyPatch.context() as patch, ib.settings.override(cache_dir=folder):
        patch.setenv("INBOUNDS_CACHE_DIR", folder)
        yield


@pytest.fixture(scope="session")
def corpus():
    """The folder of real image files."""
    folder = os.environ.get("INBOUNDS_CORPUS")
    if not folder:
        pytest.skip("needs real image files: set INBOUNDS_CORPUS to their folder")
    if not Path(folder).is_dir():
        pytest.fail(f"INBOUNDS_CORPUS is {folder}, which is not a folder", pytrace=False)
    return Path(folder)


CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return request.param


@pytest.fixture(params=["interpreter", "cpu", CUDA])
def backend(request):
    from harness import BACKENDS

    return BACKENDS[request.param]


@pytest.fixture(params=["interpreter", "cpu", "cpu-reversed", CUDA])
def block_backend(request):
    """For kernels whose threads cooperate, where the order in which they run could matter."""
    from harness import BACKENDS

    return BACKENDS[request.param]


@pytest.fixture(autouse=True)
def no_fault_is_left_behind(request):
    """A GPU fault that a test did not collect fails that test, instead of the next one."""
    yield
    if request.node.get_closest_marker("gpu"):
        ib.synchronize()


class Assembler:
    """Compiles CPU kernels for the GPU too, as far as the installed tools go."""

    def __init__(self, folder):
        self.folder = folder
        self.ptxas = shutil.which("ptxas")
        self.pending = []
        self.assembled = set()

    def observe(self, specialisation):
        if specialisation.device.name == "cpu" and not (ib.settings.interpret or ib.settings.detect_races):
            self.pending.append(specialisation)

    def assemble_pending(self):
        pending, self.pending = self.pending, []
        for specialisation in pending:
            if specialisation.analysed.has_ir:  # or else it came from the cache, and so has been here
                self.assemble(specialisation.ptx())

    def assemble(self, ptx, capability=90):
        assert ".entry" in ptx
        digest = hashlib.sha256(f"{capability}\n{ptx}".encode()).hexdigest()
        if self.ptxas is None or digest in self.assembled:
            return
        source = self.folder / f"{digest[:16]}.ptx"
        source.write_text(ptx)
        target = f"-arch=sm_{capability}{'a' * ('wgmma' in ptx)}"
        command = [self.ptxas, target, "--compile-only", "-o", os.devnull, str(source)]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, f"ptxas refused {source}:\n{result.stderr}"
        source.unlink()
        self.assembled.add(digest)


@pytest.fixture(scope="session")
def assembler(tmp_path_factory):
    from inbounds.runtime.compile.specialisation import observers

    assembler = Assembler(tmp_path_factory.mktemp("ptx"))
    if ib.cuda_available():
        # The tests' CUDA variants go through the driver's own assembler.
        yield assembler
        return
    observers.append(assembler.observe)
    yield assembler
    observers.remove(assembler.observe)


@pytest.fixture(autouse=True)
def cpu_kernels_assemble(assembler):
    yield
    assembler.assemble_pending()
