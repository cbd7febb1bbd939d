import importlib

import pytest
from gpus import (
    GPU,
    cpu_work_leaves_cuda_alone,  # noqa: F401
)


@pytest.fixture(params=["cpu", "cpu-tiles", GPU])
def library_device(request, monkeypatch):
    """A device. With `cpu-tiles`, the CPU runs the kernels that are made for a GPU."""
    if request.param == "cpu-tiles":
        for name, verb in ("scan", "scan"), ("sort", "sort"), ("histogram", "count"):
            module = importlib.import_module(f"inbounds.kernels.{name}")
            monkeypatch.setattr(module, f"{verb}_by_parts", getattr(module, f"{verb}_by_tiles"))
    return request.param.removesuffix("-tiles")
