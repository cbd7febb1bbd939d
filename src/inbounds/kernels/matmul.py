"""The matrix product."""

from typing import Any

import inbounds as ib
from inbounds.kernels.hardware import is_hopper, limits
from inbounds.kernels.precision import Precision, float_type, require_factors, require_precision
from inbounds.kernels.tiling import require_shape, shape_of

_STEP_BYTES = 128
_EXACT_DEPTH = 16  # Without tensor cores, three stages of this depth take 48 KiB at most.
_MIN_OCCUPANCY = 0.75  # Large tiles are used only if they occupy more than this part of the multiprocessors.


def matmul(out: ib.Array, a: ib.Array, b: ib.Array, precision: Precision = "ieee") -> None:
    """Computes `out = a @ b` for factors of one float type, summed in f32, or in f64 if they are.

    With `precision="tf32"`, factors of f32 are cut to 11 significant bits, for the tensor cores.
    """
    (rows, inner), (_, columns) = shape_of("a", a, 2), shape_of("b", b, 2)
    require_shape((inner, columns), b=b)
    require_shape((rows, columns), out=out)
    require_factors(a=a, b=b)
    require_precision(precision)
    float_type(out=out)
    left, right = ib.array_info(a), ib.array_info(b)
    transposed = tuple(abs(each.strides[0]) < abs(each.strides[1]) for each in (left, right))
    size = left.dtype.itemsize
    if size == 8 or (size == 4 and precision == "ieee"):
        is_large = size == 4 and _fills(left.device, rows * columns // (128 * 128))
        tile, threads = ((128, 128), 256) if is_large else ((64, 64), 128)
        depth, stages = _EXACT_DEPTH, 3
    else:
        is_large = is_hopper(left.device) and _fills(left.device, rows * columns // (128 * 256))
        tile, threads, stages = ((128, 256), 256, 4) if is_large else ((64, 64), 128, 3)
        if size == 4 and transposed != (False, True):
            stages = 3  # A factor needs shared memory in which to be transposed.
        depth = _STEP_BYTES // size
    _matmul.tiled(threads)(ib.partition(out, tile), a, b, depth, stages, transposed, precision)


def _fills(device: str, tiles: int) -> bool:
    return tiles > _MIN_OCCUPANCY * limits(device).multiprocessors


@ib.kernel(strict=True)
def _matmul(
    out: Any,
    a: ib.Array,
    b: ib.Array,
    depth: ib.Const,
    stages: ib.Const,
    transposed: ib.Const,
    precision: ib.Const,
) -> None:
    """Computes one tile. A factor with contiguous columns is `transposed`, and read as its transpose."""
    (rows, columns), (i, j) = out.tile_shape, out.index
    left = ib.tiles(a.T, (depth, rows))[:, i] if transposed[0] else ib.tiles(a, (rows, depth))[i, :]
    right = ib.tiles(b.T, (columns, depth))[j, :] if transposed[1] else ib.tiles(b, (depth, columns))[:, j]
    total = ib.tile.zeros(out.tile_shape, ib.f64 if a.dtype == ib.f64 else ib.f32)
    for x, y in ib.tile.pipeline(left, right, stages=stages):
        total = ib.matmul(x.T if transposed[0] else x, y.T if transposed[1] else y, total, precision)
    out.store(total)
