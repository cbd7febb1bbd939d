"""`inbounds doctor`."""

import importlib.metadata

import numpy as np

import inbounds as ib


def test_it_lists_versions_and_tries_every_device(cli):
    with ib.settings.override(require_cuda=False):
        result = cli("doctor")
    assert result.status == 0, result.out
    assert np.__version__ in result.out
    assert all(device.description in result.out for device in ib.devices())
    assert result.out.count("ok: ran a kernel") == len(ib.devices())


def test_no_gpu_is_a_failure_only_if_one_is_required(cli, no_gpu):
    result = cli("doctor")
    assert result.status == 0
    assert "install a driver" in result.out and "install its loader" in result.out
    assert "means cpu" in result.out
    with ib.settings.override(require_cuda=True):
        result = cli("doctor")
    assert result.status == 1
    assert "failed: INBOUNDS_REQUIRE_CUDA is set" in result.out


def test_a_missing_package_comes_with_the_command_that_installs_it(cli, monkeypatch):
    def version(name):
        if name == "cuda-bindings":
            raise importlib.metadata.PackageNotFoundError(name)
        return "1.0"

    monkeypatch.setattr(importlib.metadata, "version", version)
    assert 'cuda-bindings  not installed; for CUDA, run `pip install ".[cuda]"`' in cli("doctor").out


def test_a_device_that_fails(cli, no_gpu, monkeypatch):
    def zeros(*args):
        raise ib.OutOfMemoryError("no memory is left")

    monkeypatch.setattr(ib, "zeros", zeros)
    result = cli("doctor")
    assert result.status == 1
    assert "failed: no memory is left" in result.out
