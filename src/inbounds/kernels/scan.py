"""Prefix sums of an array."""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.kernels.aliasing import copy_if_overlapping
from inbounds.kernels.hardware import limits, supports_lookback
from inbounds.kernels.lookback import sum_before
from inbounds.kernels.precision import sum_type
from inbounds.kernels.prefix import accumulate, block_scan, scan_serial
from inbounds.kernels.validation import describe_vector
from inbounds.kernels.work_split import claim_tile, load_items, part_range, parts_for, strided
from inbounds.kernels.workspace import Workspace, clear

THREADS = 256
BYTES_PER_THREAD = 31 * 4
"""The most bytes of a tile that one thread scans."""


@ib.mutates("out")
def scan(
    out: ib.Array, values: ib.Array, *, exclusive: bool = False, workspace: Workspace | None = None
) -> None:
    """Sets `out[i]` to the sum of `values[: i + 1]`, or with `exclusive` to the sum of `values[:i]`.

    `out` may be `values`, or overlap them. Integer sums wrap in the type of `out`. Floats are added in f32,
    or in f64 if `out` or `values` needs it. On a GPU, the order of float additions varies from run to run.
    """
    info = describe_vector("values", values)
    dtype = sum_type(describe_vector("out", out, like=info).dtype, "values", info.dtype).dtype
    if info.shape[0]:
        workspace = workspace or Workspace()
        values = copy_if_overlapping(values, out, workspace, in_place=True)
        run = scan_by_tiles if supports_lookback(info.device) else scan_by_parts
        run(out, values, info, dtype, bool(exclusive), workspace)


def scan_by_tiles(
    out: ib.Array, values: ib.Array, info: ib.ArrayInfo, dtype: Any, exclusive: bool, workspace: Workspace
) -> None:
    """Scans in one pass with decoupled look-back, and so reads the values only once."""
    room = limits(info.device).shared_memory_per_block // THREADS - 1
    # An odd length spreads the threads' runs over the banks.
    run = min(BYTES_PER_THREAD, room) // dtype.itemsize - 1 | 1
    tiles = -(-info.shape[0] // (THREADS * run))
    state = workspace.empty("sums", 1 + tiles * dtype.itemsize // 4, np.uint64, info.device)
    clear(state, stream_of=out)
    _scan_tile[tiles, THREADS](out, values, state, dtype, run, exclusive)


@ib.kernel
def _scan_tile(
    out: ib.Array, values: ib.Array, state: ib.Array, dtype: ib.Const, run: ib.Const, exclusive: ib.Const
) -> None:
    thread, threads, tile = ib.thread_id(), ib.block_size(), ib.shared(ib.block_size() * run, dtype)
    tile_index = claim_tile(state)
    first = tile_index * len(tile) + thread
    for k, value in enumerate(load_items(strided(values, first, threads), run)):
        tile[thread + k * threads] = value
    ib.barrier()

    own = tile[thread * run :][:run]
    before, total = block_scan(accumulate(own, tile.dtype(0)))
    if ib.warp_id() == 0:
        total = sum_before(state[1:].reshape((-1, tile.dtype.bits // 32)), tile_index, total)
    scan_serial(own, own, ib.block.broadcast(total) + before, exclusive)
    ib.barrier()

    results = strided(out, first, threads)
    for k in ib.unroll(range(run)):
        if k < len(results):
            results[k] = tile[thread + k * threads]


def scan_by_parts(
    out: ib.Array, values: ib.Array, info: ib.ArrayInfo, dtype: Any, exclusive: bool, workspace: Workspace
) -> None:
    """Scans in two launches, on any device. Each thread adds up a part, and then scans it."""
    parts = parts_for(info.shape[0])
    sums = workspace.empty("sums", parts, dtype, info.device)
    if parts > 1:
        _add_part.forall(parts - 1)(sums, values)
    _scan_part.forall(parts)(out, values, sums, exclusive)


@ib.kernel
def _add_part(sums: ib.Array, values: ib.Array) -> None:
    start, end = part_range(len(values), ib.global_id(), len(sums))
    sums[ib.global_id()] = accumulate(values[start:end], sums.dtype(0))


@ib.kernel
def _scan_part(out: ib.Array, values: ib.Array, sums: ib.Array, exclusive: ib.Const) -> None:
    start, end = part_range(len(values), ib.global_id(), len(sums))
    scan_serial(
        out[start:end], values[start:end], accumulate(sums[: ib.global_id()], sums.dtype(0)), exclusive
    )
