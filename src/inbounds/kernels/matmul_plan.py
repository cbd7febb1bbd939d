"""The choice of tiles for a matrix product, from its shape and the device."""

import functools
from typing import NamedTuple

import inbounds as ib
from inbounds.kernels.hardware import HOPPER, limits
from inbounds.kernels.precision import Precision
from inbounds.kernels.tiling import next_power_of_2

_STEP_BYTES = 128
_EXACT_DEPTH = 16
_MIN_OCCUPANCY = 0.75  # Large tiles are used only if they occupy more than this part of the multiprocessors.
_THIN_ROWS, _LONG_INNER = 32, 1024
_HOPPER_TILES = {(128, 256): 1.0, (128, 128): 0.56, (64, 128): 0.36, (64, 64): 0.24, (64, 32): 0.18}
"""The time that a multiprocessor takes for a tile of each shape, beside the largest."""
_MIN_STEPS = 8  # Each part of a split inner axis has at least this many.


class Plan(NamedTuple):
    """A block computes one `tile` of the result, and takes `depth` elements of the inner axis at a step."""

    tile: tuple[int, int]
    threads: int
    depth: int


@functools.lru_cache(maxsize=1024)
def plan_for(
    device: ib.DeviceInfo, a: ib.ArrayInfo, b: ib.ArrayInfo, matrices: int, rows: int, precision: Precision
) -> Plan:
    """Plans `matrices` products, each of `rows` rows of `a` and a matrix of `b`."""
    (inner, columns), itemsize, multiprocessors = b.shape[-2:], a.dtype.itemsize, device.multiprocessors

    def count(tile: tuple[int, int]) -> int:
        return _count_tiles(matrices, rows, columns, tile)

    if itemsize == 8 or (itemsize == 4 and precision == "ieee"):
        fills = min(rows, columns) > 64 and count((128, 128)) > _MIN_OCCUPANCY * multiprocessors
        side = 128 if itemsize == 4 and fills else 64
        return Plan((side, side), 2 * side, _EXACT_DEPTH)
    depth, is_hopper = _STEP_BYTES // itemsize, device.compute_capability == HOPPER
    if rows <= _THIN_ROWS and inner >= _LONG_INNER:
        # Reading `b` is all the work, so many narrow blocks each keep much of it in flight.
        return Plan((max(next_power_of_2(rows), 16), 32), 128, depth * (4 if is_hopper else 2))
    if not is_hopper:
        return Plan((64, 64), 128, depth)
    tile = min(_HOPPER_TILES, key=lambda each: -(-count(each) // multiprocessors) * _HOPPER_TILES[each])
    # Long steps spare a narrow tile some waits, and 8-bit floats some additions to their sums.
    # A factor of those that had to be transposed would leave no room for them.
    is_promoted = a.dtype in (ib.f8e4m3.dtype, ib.f8e5m2.dtype) and precision != "fast"
    is_long = tile[1] <= 64 or (is_promoted and a.strides[-1] == b.strides[-2] == 1)
    return Plan(tile, 2 * tile[0], depth * (2 if is_long and inner >= _LONG_INNER else 1))


def count_parts(plan: Plan, device: str, rows: int, inner: int, columns: int) -> int:
    """Returns the number of parts into which to split the inner axis, so that no multiprocessor is idle."""
    wanted = limits(device).multiprocessors // _count_tiles(1, rows, columns, plan.tile)
    return max(min(wanted, inner // (_MIN_STEPS * plan.depth)), 1)


def _count_tiles(matrices: int, rows: int, columns: int, tile: tuple[int, int]) -> int:
    return matrices * -(-rows // tile[0]) * -(-columns // tile[1])
