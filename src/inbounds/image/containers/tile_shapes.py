"""The sizes that the streams of tiles should have, and the check that they do."""

from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.rounding import round_up
from inbounds.image.containers.mosaic import Mosaic
from inbounds.image.containers.tiled import TileFormat
from inbounds.image.core.shape import OutputShape

_MCU_ROWS = 16  # Some writers code the last strip up to the end of its last row of MCUs.


def declared_shapes(mosaic: Mosaic, windows: ib.Array, tile_format: TileFormat) -> tuple[ib.Array, ib.Array]:
    """The `shapes` and the `row_bounds` of the windows' `StreamSpec`, for a codec without headers."""
    grid, sizes = mosaic.grid, np.empty((len(windows), 5), np.int64)
    rows = grid.y.full_tile * tile_format.tile_depth
    sizes[:] = rows, grid.x.full_tile, grid.tile_channels, rows, rows + tile_format.spare_rows
    if tile_format.row_bytes:
        sizes[:, 0] = sizes[:, 3] = sizes[:, 4] = windows["full_height"]
    elif tile_format.tile_depth == 1:
        sizes[:, 3] = windows["full_height"]
    if not tile_format.pads_edge_tiles:
        sizes[:, :2] = _full_extents(windows)
    if tile_format.chroma_subsampling:
        is_chroma, (down, across) = _is_chroma(mosaic, windows), tile_format.chroma_subsampling
        sizes[is_chroma] = -(-sizes[is_chroma] // (down, across, 1, down, down))
    return sizes[:, :3], sizes[:, 3:]


def set_subsampling(mosaic: Mosaic, windows: ib.Array, sizes: ib.Array, factors: tuple[int, int]) -> None:
    """Give the declared factors to the windows of chroma planes, given the sizes of their streams.

    Writers leave a default subsampling over full planes too, so a stream's size must bear it out.
    """
    nominal = -(-np.array([mosaic.grid.y.full_tile, mosaic.grid.x.full_tile]) // factors)
    is_small = (sizes <= (round_up(nominal[0], _MCU_ROWS), nominal[1])).all(axis=1)
    is_unpadded = (sizes == _full_extents(windows)).all(axis=1) & (sizes != nominal).any(axis=1)
    is_subsampled = _is_chroma(mosaic, windows) & is_small & ~is_unpadded
    windows["down"], windows["across"] = np.where(is_subsampled[:, None], factors, 1).T


def _full_extents(windows: ib.Array) -> ib.Array:
    return np.stack([windows["full_height"], windows["full_width"]], axis=1)


def _is_chroma(mosaic: Mosaic, windows: ib.Array) -> ib.Array:
    """For each window, whether its tile is in plane 1 or 2."""
    return np.isin(mosaic.planes_of(mosaic.tiles[windows["tile"]]), (1, 2))


@ib.kernel(checks="in_place", opt_level=1)
def _check_shapes(
    is_wrong: ib.Array,
    windows: ib.Array,
    sizes: ib.Array,
    is_described: ib.Array,
    shapes: ib.Array,
    error_codes: ib.Array,
    tile: OutputShape,
) -> None:
    index = ib.global_id()
    window, shape = windows[index].copy(), shapes[index].copy()
    box, (height, width) = window.stream_box, window.stream_extent
    covers = (
        height <= sizes[index, 0] <= round_up(tile.height, _MCU_ROWS)
        and width <= sizes[index, 1] <= tile.width
    )
    has_type = (
        shape.channels == tile.channels
        and shape.itemsize <= tile.itemsize
        and shape.is_float == tile.is_float
    )
    fits = has_type and shape.height >= box.height and shape.width >= box.width
    is_wrong[index] = (is_described[index] and not covers) or (error_codes[index] == 0 and not fits)


def wrong_shapes(
    mosaic: Mosaic,
    windows: ib.Array,
    dtype: np.dtype[Any],
    sizes: ib.Array,
    is_described: ib.Array,
    shapes: ib.Array,
    error_codes: ib.Array,
) -> list[int]:
    """List the windows whose streams have the wrong size or type. An edge tile may end with the image.

    The last four arguments are a `Batch`'s, with a row for each window.
    """
    grid, is_wrong = mosaic.grid, np.empty(len(windows), bool)
    tile = OutputShape(
        grid.y.full_tile, grid.x.full_tile, grid.tile_channels, dtype.itemsize, is_float=dtype.kind == "f"
    )
    # One stream's is dense, and a strided array would compile again. NumPy copies records field by field.
    dense = shapes.view(f"V{shapes.itemsize}").copy().view(shapes.dtype)
    _check_shapes.forall(len(windows))(is_wrong, windows, sizes, is_described, dense, error_codes, tile)
    return is_wrong.nonzero()[0].tolist()
