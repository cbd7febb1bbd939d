"""Runs the command in this process, where the decoder is compiled only once."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from gpus import cuda_left_alone

import inbounds as ib
from inbounds.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command line in an empty folder. Any exception that would be a traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*args):
        is_on_cpu = "cpu" in args or args[:1] == ("info",)
        with cuda_left_alone() if is_on_cpu else contextlib.nullcontext(), pytest.raises(SystemExit) as stop:
            main(list(args))
        return Result(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def image(cli):
    """Writes a lossless HTJ2K file of noise in the command's folder, and gives its pixels."""
    rng = np.random.default_rng(0)

    def make(name, shape=(20, 30), dtype=np.uint8, **options):
        limits = np.iinfo(dtype)
        pixels = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(imagecodecs.htj2k_encode(pixels, reversible=True, planar=False, **options))
        return pixels

    return make


@pytest.fixture
def no_gpu(monkeypatch):
    """Makes any machine look like one without a GPU."""
    real_device, cpu = ib.device, ib.devices()[0]

    def device(name):
        if name.startswith("vulkan"):
            raise ib.DeviceUnavailableError("Vulkan is not available: install its loader")
        if name.startswith("cuda") or (name == "auto" and ib.settings.require_cuda):
            raise ib.DeviceUnavailableError("CUDA is not available: install a driver")
        return real_device("cpu" if name == "auto" else name)

    monkeypatch.setattr(ib, "device", device)
    monkeypatch.setattr(ib, "devices", lambda: [cpu])
    monkeypatch.setattr(ib, "cuda_available", lambda: False)
    with ib.settings.override(require_cuda=False):
        yield
