"""Stable sorting of an array of numbers, a byte of the keys at a time."""

from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.kernels.aliasing import unshared
from inbounds.kernels.counting_sort import sort_by_parts
from inbounds.kernels.hardware import supports_lookback
from inbounds.kernels.onesweep import sort_by_tiles
from inbounds.kernels.validation import require_capacity, vector
from inbounds.kernels.workspace import Workspace


class Pass(NamedTuple):
    """What is sorted by one digit, and where to. A result that nobody needs is None."""

    new_keys: Any
    new_order: Any
    keys: Any
    order: Any
    """Where each key was at first. It is None while they are still there."""


def sort(
    out: ib.Array, keys: ib.Array, *, descending: bool = False, workspace: Workspace | None = None
) -> None:
    """Fill `out`, which may overlap `keys`, with the keys in order. It is stable, and NaNs are greatest."""
    given, workspace = vector("keys", keys), workspace or Workspace()
    if (dtype := vector("out", out, like=given).dtype) != given.dtype:
        raise TypeError(f"`out` must have the dtype of `keys`, {given.dtype}, not {dtype}")
    spare = workspace.empty("keys", given.shape, dtype, given.device)
    stations = [keys, *[spare, out] * dtype.itemsize]
    passes = [Pass(stations[k + 1], None, stations[k], None) for k in range(dtype.itemsize)]
    _run(passes, given, descending, workspace)
    if dtype.itemsize == 1:
        ib.copy(out, spare)


def argsort(
    order: ib.Array, keys: ib.Array, *, descending: bool = False, workspace: Workspace | None = None
) -> None:
    """Fill `order` with the indices that sort `keys`. It is stable, and NaNs are the greatest."""
    given, workspace = vector("keys", keys), workspace or Workspace()
    (length,), dtype = given.shape, vector("order", order, like=given, integers=True).dtype
    require_capacity("order", dtype, "index", length - 1)
    if given.dtype.itemsize == 1:  # The only pass both reads `keys` and writes `order`.
        keys = unshared(keys, order, workspace, in_place=False)

    def between_passes(name: str, dtype: Any) -> list[ib.Array]:
        turns = range(given.dtype.itemsize - 1)
        return [workspace.empty(f"{name} {turn % 2}", length, dtype, given.device) for turn in turns]

    all_keys = [keys, *between_passes("keys", given.dtype), None]
    orders = [None, *between_passes("order", np.uint32 if length <= 1 << 32 else np.uint64), order]
    _run(list(map(Pass, all_keys[1:], orders[1:], all_keys, orders)), given, descending, workspace)


def _run(passes: list[Pass], given: ib.ArrayInfo, descending: bool, workspace: Workspace) -> None:
    if given.shape[0]:
        run = sort_by_tiles if supports_lookback(given.device) else sort_by_parts
        run(passes, given, bool(descending), workspace)
