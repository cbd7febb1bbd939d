"""The library's attention as a torch operator with gradients."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from inbounds import kernels
from inbounds.kernels.attention_tiles import require_flag
from inbounds.kernels.precision import Precision
from inbounds.plugins.torch_operators import custom_op


def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    precision: Precision = "ieee",
    query_offsets: torch.Tensor | None = None,
    key_offsets: torch.Tensor | None = None,
) -> torch.Tensor:
    """Returns the result of `ib.kernels.attention`, which has gradients for `q`, `k` and `v`."""
    require_flag(causal)  # torch would convert a number.
    return _attention(q, k, v, causal, scale, precision, query_offsets, key_offsets)[0]


class _TorchWorkspace(kernels.Workspace):
    """Takes scratch memory from torch, whose allocator also works while it captures a graph."""

    def empty(self, name: str, shape: int | tuple[int, ...], dtype: Any, device: str) -> Any:
        return torch.empty(shape, dtype=getattr(torch, np.dtype(dtype).name), device=device)


def _new_logsumexp(q: torch.Tensor, query_offsets: torch.Tensor | None) -> torch.Tensor:
    return q.new_empty(q.shape[:3] if query_offsets is None else q.shape[:2][::-1], dtype=torch.float32)


def _backward(
    grad_q: Any,
    grad_k: Any,
    grad_v: Any,
    grad_out: Any,
    out: Any,
    logsumexp: Any,
    q: Any,
    k: Any,
    v: Any,
    causal: bool,
    scale: float | None,
    precision: Any,
    query_offsets: Any,
    key_offsets: Any,
) -> None:
    if grad_out.stride(-1) != 1:  # It is read many times, and the gradient of a sum is broadcast.
        grad_out = grad_out.contiguous()
    kernels.attention_backward(
        *(grad_q, grad_k, grad_v, grad_out, out, logsumexp, q, k, v),
        causal=causal,
        scale=scale,
        precision=precision,
        query_offsets=query_offsets,
        key_offsets=key_offsets,
        workspace=_TorchWorkspace(),
    )


@custom_op("inbounds::attention", outputs={"out": "q", "logsumexp": _new_logsumexp}, backward=_backward)
def _attention(
    out: Any,
    logsumexp: Any,
    q: Any,
    k: Any,
    v: Any,
    causal: bool,
    scale: float | None,
    precision: str,
    query_offsets: Any = None,
    key_offsets: Any = None,
) -> None:
    options = {"precision": precision, "query_offsets": query_offsets, "key_offsets": key_offsets}
    kernels.attention(out, q, k, v, causal, scale, logsumexp=logsumexp, **options)
