"""Stable sorting of an array of numbers, a byte of the keys at a time."""

from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.kernels.aliasing import copy_if_overlapping
from inbounds.kernels.counting_sort import sort_by_parts
from inbounds.kernels.hardware import supports_lookback
from inbounds.kernels.onesweep import sort_by_tiles
from inbounds.kernels.validation import describe_vector, require_capacity
from inbounds.kernels.workspace import Workspace


class Pass(NamedTuple):
    """The inputs and outputs of one pass of a radix sort. An output that nobody needs is None."""

    new_keys: Any
    new_order: Any
    keys: Any
    order: Any
    """The original index of each key. It is None in the first pass."""


@ib.mutates("out")
def sort(
    out: ib.Array, keys: ib.Array, *, descending: bool = False, workspace: Workspace | None = None
) -> None:
    """Fills `out`, which may overlap `keys`, with the sorted keys. It is stable, and NaNs are greatest."""
    info, workspace = describe_vector("keys", keys), workspace or Workspace()
    if (dtype := describe_vector("out", out, like=info).dtype) != info.dtype:
        raise TypeError(f"`out` must have the dtype of `keys`, {info.dtype}, not {dtype}")
    spare = workspace.empty("keys", info.shape, dtype, info.device)
    buffers = [keys, *[spare, out] * dtype.itemsize]
    passes = [Pass(buffers[k + 1], None, buffers[k], None) for k in range(dtype.itemsize)]
    _run(passes, info, descending, workspace)
    if dtype.itemsize == 1:
        ib.copy(out, spare)


@ib.mutates("order")
def argsort(
    order: ib.Array, keys: ib.Array, *, descending: bool = False, workspace: Workspace | None = None
) -> None:
    """Fills `order` with the indices that sort `keys`. It is stable, and NaNs are greatest."""
    info, workspace = describe_vector("keys", keys), workspace or Workspace()
    (length,), dtype = info.shape, describe_vector("order", order, like=info, integers=True).dtype
    require_capacity("order", dtype, "index", length - 1)
    if info.dtype.itemsize == 1:  # The only pass both reads `keys` and writes `order`.
        keys = copy_if_overlapping(keys, order, workspace, in_place=False)

    def between_passes(name: str, dtype: Any) -> list[ib.Array]:
        indices = range(info.dtype.itemsize - 1)
        return [workspace.empty(f"{name} {index % 2}", length, dtype, info.device) for index in indices]

    all_keys = [keys, *between_passes("keys", info.dtype), None]
    orders = [None, *between_passes("order", np.uint32 if length <= 1 << 32 else np.uint64), order]
    _run(list(map(Pass, all_keys[1:], orders[1:], all_keys, orders)), info, descending, workspace)


def _run(passes: list[Pass], info: ib.ArrayInfo, descending: bool, workspace: Workspace) -> None:
    if info.shape[0]:
        run = sort_by_tiles if supports_lookback(info.device) else sort_by_parts
        run(passes, info, bool(descending), workspace)
