"""Tensors for the tests that compare matrix products and attention with torch."""

import contextlib

import pytest
from gpus import HOPPER

from inbounds.kernels import hardware, matmul_plan

torch = pytest.importorskip("torch")

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64


def on_gpu(*cases):
    """Marks cases whose kernels would take the CPU too long to compile."""
    return [pytest.param("cuda", *case, marks=pytest.mark.gpu) for case in cases]


def everywhere(*cases):
    return [("cpu", *case) for case in cases] + on_gpu(*cases)


def random(device, dtype, *shape, layout="n"):
    """Returns a tensor that lies in a larger one of NaNs, if its type has them.

    The `layout` "n" has aligned rows, "t" has aligned columns, and "s" has no contiguous axis.
    """
    values = torch.randn(shape) if dtype.is_floating_point else torch.randint(256, shape)
    if layout == "t":
        return random(device, dtype, *values.mT.shape).mT
    step = 1 + (layout == "s")
    whole = torch.full((*shape[:-1], shape[-1] * step // 16 * 16 + 32), torch.nan).to(device, dtype)
    return whole[..., 16 : 16 + shape[-1] * step : step].copy_(values.to(dtype))


@contextlib.contextmanager
def outputs(device, dtype, *shapes):
    """Gives tensors of stale values, and verifies that nothing round them is written."""
    frames = [torch.full((*shape[:-1], shape[-1] + 16), 77, dtype=dtype, device=device) for shape in shapes]
    yield [each[..., 8:-8] for each in frames]
    assert all((each[..., :8] == 77).all() and (each[..., -8:] == 77).all() for each in frames)


def use_hopper_tiles(monkeypatch):
    """Makes the CPU take the largest tiles."""
    monkeypatch.setattr(matmul_plan, "_MIN_OCCUPANCY", -1)
    monkeypatch.setattr(hardware, "CPU", HOPPER)
