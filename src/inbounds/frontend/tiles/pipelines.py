"""`ib.tile.pipeline`: a loop whose tiles are copied straight to shared memory.

Each iteration copies its own tiles and waits for them. A GPU target then moves the copies some iterations
earlier, where that cannot change a result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from inbounds.frontend import numbers
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import grids, matmul, staging
from inbounds.frontend.tiles.values import Pipeline, TileGrid
from inbounds.frontend.values import describe
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Scalar

_MOST_STAGES = 8


def pipeline(cx: Context, *sequences: Any, stages: Any = None) -> Pipeline:
    count = None if stages is None else numbers.constant_integer(cx, stages, "`stages`")
    if (count is not None and not 2 <= count <= _MOST_STAGES) or not sequences:
        cx.fail(f"a pipeline has 2 to {_MOST_STAGES} stages, and at least one row or column of tiles")
    for each in sequences:
        if not (isinstance(each, TileGrid) and len(each.open_axes) == 1):
            cx.fail(
                f"a pipeline runs along rows or columns of tiles, such as `grid[i, :]`, not {describe(each)}"
            )
        assert isinstance(each.view.element, Scalar)
        matmul.require_stageable(cx, each.tile_shape, each.view.element)
    return Pipeline(sequences, count)


def count_and_items(cx: Context, over: Pipeline) -> tuple[ir.Value, Callable[[ir.Value], Any]]:
    """The number of iterations, and a function that gives an iteration's tiles: a tuple, or the only one."""
    lengths = [grids.counts(cx, each)[0] for each in over.sequences]
    for each in over.sequences:
        grids.require_uniform_grid(cx, each)

    def request(sequence: TileGrid, iteration: ir.Value) -> staging.Request:
        grid = grids.moved(cx, sequence, sequence.open_axes[0], iteration)
        return staging.Request(grid, staging.is_column_major(grid), over.stages)

    def tiles_at(iteration: ir.Value) -> Any:
        tiles = staging.stage(cx, [request(each, iteration) for each in over.sequences])
        return tuple(tiles) if len(tiles) > 1 else tiles[0]

    return functools.reduce(functools.partial(cx.op, Opcode.MIN), lengths), tiles_at
