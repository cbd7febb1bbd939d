"""Prefix sums of an array."""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.kernels.aliasing import unshared
from inbounds.kernels.hardware import supports_lookback
from inbounds.kernels.lookback import sum_before
from inbounds.kernels.precision import sum_type
from inbounds.kernels.prefix import add_up, block_scan, scan_run
from inbounds.kernels.validation import vector
from inbounds.kernels.work_split import load, parts_for, share, spaced, take_tile
from inbounds.kernels.workspace import Workspace, clear

THREADS = 256
RUN_BYTES = 31 * 4
"""At most so much of a tile is one thread's."""


def scan(
    out: ib.Array, values: ib.Array, *, exclusive: bool = False, workspace: Workspace | None = None
) -> None:
    """Set `out[i]` to the sum of `values[: i + 1]`, or with `exclusive` of `values[:i]`.

    `out` may be `values`, or overlap them. Integer sums wrap in its type. Floats are added in f32, or in f64
    if `out` or `values` needs it, and on a GPU in an order that varies from run to run.
    """
    given = vector("values", values)
    dtype = sum_type(vector("out", out, like=given).dtype, "values", given.dtype).dtype
    if given.shape[0]:
        workspace = workspace or Workspace()
        values = unshared(values, out, workspace, in_place=True)
        run = scan_by_tiles if supports_lookback(given.device) else scan_by_parts
        run(out, values, given, dtype, bool(exclusive), workspace)


def scan_by_tiles(
    out: ib.Array, values: ib.Array, given: ib.ArrayInfo, dtype: Any, exclusive: bool, workspace: Workspace
) -> None:
    """A GPU's form, which reads the values once."""
    run = RUN_BYTES // dtype.itemsize - 1 | 1  # An odd length spreads the threads' runs over the banks.
    tiles = -(-given.shape[0] // (THREADS * run))
    state = workspace.empty("sums", 1 + tiles * dtype.itemsize // 4, np.uint64, given.device)
    clear(state, beside=out)
    _scan_tile[tiles, THREADS](out, values, state, dtype, run, exclusive)


@ib.kernel
def _scan_tile(
    out: ib.Array, values: ib.Array, state: ib.Array, dtype: ib.Const, run: ib.Const, exclusive: ib.Const
) -> None:
    thread, threads, tile = ib.thread_id(), ib.block_size(), ib.shared(ib.block_size() * run, dtype)
    number = take_tile(state)
    first = number * len(tile) + thread
    for k, value in enumerate(load(spaced(values, first, threads), run)):
        tile[thread + k * threads] = value
    ib.barrier()

    own = tile[thread * run :][:run]
    before, total = block_scan(add_up(own, tile.dtype(0)))
    if ib.warp_id() == 0:
        total = sum_before(state[1:].reshape((-1, tile.dtype.bits // 32)), number, total)
    scan_run(own, own, ib.block.broadcast(total) + before, exclusive)
    ib.barrier()

    results = spaced(out, first, threads)
    for k in ib.unroll(range(run)):
        if k < len(results):
            results[k] = tile[thread + k * threads]


def scan_by_parts(
    out: ib.Array, values: ib.Array, given: ib.ArrayInfo, dtype: Any, exclusive: bool, workspace: Workspace
) -> None:
    """A CPU's form: each thread adds up a part, and then scans it."""
    parts = parts_for(given.shape[0])
    sums = workspace.empty("sums", parts, dtype, given.device)
    if parts > 1:
        _add_part.forall(parts - 1)(sums, values)
    _scan_part.forall(parts)(out, values, sums, exclusive)


@ib.kernel
def _add_part(sums: ib.Array, values: ib.Array) -> None:
    start, end = share(len(values), ib.global_id(), len(sums))
    sums[ib.global_id()] = add_up(values[start:end], sums.dtype(0))


@ib.kernel
def _scan_part(out: ib.Array, values: ib.Array, sums: ib.Array, exclusive: ib.Const) -> None:
    start, end = share(len(values), ib.global_id(), len(sums))
    scan_run(out[start:end], values[start:end], add_up(sums[: ib.global_id()], sums.dtype(0)), exclusive)
