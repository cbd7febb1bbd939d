"""The matrix product, on tensor cores."""

from typing import Any

import inbounds as ib
from inbounds.kernels.hardware import is_hopper, limits
from inbounds.kernels.precision import float_type, require_factors
from inbounds.kernels.tiling import require_shape, shape_of

_STEP_BYTES = 128
_MIN_OCCUPANCY = 0.75  # Large tiles are used only if they occupy more than this part of the multiprocessors.


def matmul(out: ib.Array, a: ib.Array, b: ib.Array) -> None:
    """Computes `out = a @ b`, summed in f32. The factors are both f16, both bf16, or both f32 cut to tf32."""
    (rows, inner), (_, columns) = shape_of("a", a, 2), shape_of("b", b, 2)
    require_shape((inner, columns), b=b)
    require_shape((rows, columns), out=out)
    require_factors(a=a, b=b)
    float_type(out=out)
    left, right = ib.array_info(a), ib.array_info(b)
    transposed = tuple(abs(each.strides[0]) < abs(each.strides[1]) for each in (left, right))
    large_tiles = rows * columns // (128 * 256)
    is_large = is_hopper(left.device) and large_tiles > _MIN_OCCUPANCY * limits(left.device).multiprocessors
    tile, threads, stages = ((128, 256), 256, 4) if is_large else ((64, 64), 128, 3)
    if left.dtype.itemsize == 4 and transposed != (False, True):
        stages = 3  # A factor needs shared memory in which to be transposed.
    depth = _STEP_BYTES // left.dtype.itemsize
    _matmul.tiled(threads)(ib.partition(out, tile), a, b, depth, stages, transposed)


@ib.kernel(strict=True)
def _matmul(
    out: Any, a: ib.Array, b: ib.Array, depth: ib.Const, stages: ib.Const, transposed: ib.Const
) -> None:
    """Computes one tile. A factor with contiguous columns is `transposed`, and read as its transpose."""
    (rows, columns), (i, j) = out.tile_shape, out.index
    left = ib.tiles(a.T, (depth, rows))[:, i] if transposed[0] else ib.tiles(a, (rows, depth))[i, :]
    right = ib.tiles(b.T, (columns, depth))[j, :] if transposed[1] else ib.tiles(b, (depth, columns))[:, j]
    total = ib.tile.zeros(out.tile_shape, ib.f32)
    for x, y in ib.tile.pipeline(left, right, stages=stages):
        total = ib.matmul(x.T if transposed[0] else x, y.T if transposed[1] else y, total)
    out.store(total)
