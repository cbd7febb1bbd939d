import pytest
from gpus import (
    GPU,
    cpu_work_leaves_cuda_alone,  # noqa: F401
)

from inbounds.batching import features


@pytest.fixture(params=["cpu", "gpu-config-on-cpu", GPU])
def any_config(request, monkeypatch):
    """Like `device`, but also runs the GPU's kernels on the CPU. That is slow: keep the streams small."""
    if request.param == "gpu-config-on-cpu":
        monkeypatch.setattr(features, "runs_warps", lambda device: True)
        return "cpu"
    return request.param
