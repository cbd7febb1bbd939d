"""The transpose of a matrix, as a copy."""

from typing import Any

import inbounds as ib
from inbounds.kernels.hardware import limits
from inbounds.kernels.tiling import require_shape, shape_of

_LONG = 1024  # With a shorter side, large tiles would be too few, or partly empty.


@ib.mutates("out")
def transpose(out: ib.Array, x: ib.Array) -> None:
    """Copies the transpose of a matrix, as `out[:] = x.T` does."""
    shape = shape_of("x", x, 2)
    require_shape(shape[::-1], out=out)
    info = ib.array_info(x)
    side = 128 if min(shape) >= _LONG and info.dtype.itemsize <= 2 else 64
    if side * (side + 2) * info.dtype.itemsize > limits(info.device).shared_memory_per_block:
        side //= 2
    _transpose.tiled(256)(ib.partition(out, (side, side)), x)


@ib.kernel(strict=True)
def _transpose(out: Any, x: ib.Array) -> None:
    out.store(ib.tiles(x, out.tile_shape[::-1])[out.index[::-1]].T)
