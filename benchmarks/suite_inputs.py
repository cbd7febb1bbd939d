"""The arguments of the kernel suite."""

import functools
from collections.abc import Callable

import torch


def workloads(device: str) -> dict[str, Callable[[], list[torch.Tensor]]]:
    """Each kernel's arguments, far beyond any cache."""
    n, side = (1 << 28, 1 << 14) if device == "cuda" else (1 << 26, 1 << 13)
    floats, zeros = (functools.partial(make, device=device) for make in (torch.rand, torch.zeros))
    integers = functools.partial(torch.randint, dtype=torch.int32, device=device)

    def sparse() -> list[torch.Tensor]:
        rows = n // 32
        lengths = integers(4, 29, (rows + 1,))
        lengths[0] = 0
        start = lengths.cumsum(0, dtype=torch.int32)
        near = torch.arange(rows, dtype=torch.int32, device=device).repeat_interleave(lengths[1:])
        columns = (near + integers(-4096, 4096, near.shape)) % rows
        return [zeros(rows), start, columns, floats(len(columns)), floats(rows)]

    return {
        "add": lambda: [zeros(n), floats(n), floats(n)],
        "gather": lambda: [zeros(n // 4), floats(n), integers(n, (n // 4,))],
        "transpose": lambda: [zeros(side, side), floats(side, side)],
        "reduction": lambda: [zeros(1), floats(2 * n)],
        "histogram": lambda: [zeros(256, dtype=torch.int32), integers(256, (2 * n,), dtype=torch.uint8)],
        "stencil": lambda: [zeros(side, side), floats(side, side)],
        "vector_stencil": lambda: [zeros(side, side), floats(side, side)],
        "csr": sparse,
        "softmax": lambda: [zeros(n // 4096, 4096), floats(n // 4096, 4096)],
    }
