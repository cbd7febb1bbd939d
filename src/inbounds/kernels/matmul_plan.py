"""The choice of tiles for a matrix product, from its shape and the device."""

from typing import NamedTuple

import inbounds as ib
from inbounds.kernels.hardware import is_hopper, limits
from inbounds.kernels.precision import Precision

_STEP_BYTES = 128
_ROOM = 64 << 10  # Every plan fits this much shared memory. A device with less takes shorter steps.
_EXACT_DEPTH = 16  # Without tensor cores, three stages of this depth take 48 KiB at most.
_MIN_OCCUPANCY = 0.75  # Large tiles are used only if they occupy more than this part of the multiprocessors.
_THIN_ROWS, _LONG_INNER = 16, 1024
_MIN_STEPS = 8  # Each part of a split inner axis has at least this many.


class Plan(NamedTuple):
    """A block computes one `tile` of the result, and takes `depth` elements of the inner axis at a step."""

    tile: tuple[int, int]
    threads: int
    depth: int
    stages: int
    transposed: tuple[bool, bool]
    """Whether each factor has contiguous columns, and so is read as its transpose."""


def plan_for(a: ib.ArrayInfo, b: ib.ArrayInfo, matrices: int, rows: int, precision: Precision) -> Plan:
    """Plans `matrices` products, each of `rows` rows of `a` and a matrix of `b`."""
    plan = _plan_with_room(a, b, matrices, rows, precision)
    if (limit := limits(a.device).shared_memory_per_block) < _ROOM:
        return plan._replace(depth=plan.depth // 2, stages=plan.stages if limit >= _ROOM // 2 else 2)
    return plan


def _plan_with_room(a: ib.ArrayInfo, b: ib.ArrayInfo, matrices: int, rows: int, precision: Precision) -> Plan:
    device, size, (inner, columns) = a.device, a.dtype.itemsize, b.shape[-2:]
    transposed = abs(a.strides[-2]) < abs(a.strides[-1]), abs(b.strides[-2]) < abs(b.strides[-1])

    def fills(height: int, width: int) -> bool:
        tiles = _count_tiles(matrices, rows, columns, (height, width))
        is_wasteful = 2 * rows <= height or 2 * columns <= width
        return not is_wasteful and tiles > _MIN_OCCUPANCY * limits(device).multiprocessors

    if size == 8 or (size == 4 and precision == "ieee"):
        side = 128 if size == 4 and fills(128, 128) else 64
        return Plan((side, side), 2 * side, _EXACT_DEPTH, 3, transposed)
    # Unless it has 16 bits, a factor whose inner axis is not contiguous takes shared memory to be transposed.
    depth, stages = _STEP_BYTES // size, 4 if size == 2 or transposed == (False, True) else 3
    if rows <= _THIN_ROWS and inner >= _LONG_INNER and not transposed[0]:
        # Reading `b` is all the work, so many narrow blocks each keep much of it in flight.
        return Plan((_THIN_ROWS, 32), 128, 2 * depth, stages, transposed)
    for tile in ((128, 256), (128, 128)) if is_hopper(device) else ():
        if fills(*tile):
            return Plan(tile, 256, depth, stages, transposed)
    return Plan((64, 64), 128, depth, 3, transposed)


def count_parts(plan: Plan, device: str, rows: int, inner: int, columns: int) -> int:
    """Returns the number of parts into which to split the inner axis, so that no multiprocessor is idle."""
    wanted = limits(device).multiprocessors // _count_tiles(1, rows, columns, plan.tile)
    return max(min(wanted, inner // (_MIN_STEPS * plan.depth)), 1)


def _count_tiles(matrices: int, rows: int, columns: int, tile: tuple[int, int]) -> int:
    return matrices * -(-rows // tile[0]) * -(-columns // tile[1])
