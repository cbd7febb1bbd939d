"""Software pipelining: copies a loop's tiles to a ring buffer in shared memory, some iterations early.

An iteration starts by waiting for its copies, passing a barrier, and refilling a stage. That cannot happen at
the end of the previous iteration, where a tile that outlives that iteration is still to be read. With three
stages or more, the previous iteration's stage is left alone, so that asynchronous tensor cores can go on
reading it.

The last iterations refill with empty tiles, which read nothing. So there is no branch round the copies, and
they can go between the steps of a product.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from inbounds.frontend import memory, numbers
from inbounds.frontend.context import Context
from inbounds.frontend.memory import int64
from inbounds.frontend.tiles import (
    branches,
    grids,
    matmul,
    padding,
    shared_memory,
    transfers,
)
from inbounds.frontend.tiles.values import Pipeline, SharedTile, TileGrid
from inbounds.frontend.values import describe
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import KEEPS_PREVIOUS_STAGE, SwizzledMatrix
from inbounds.ir.types import Pointer, Scalar

_MOST_STAGES = 8


def pipeline(cx: Context, *sequences: Any, stages: Any = 3) -> Pipeline:
    count = numbers.constant_integer(cx, stages, "`stages`")
    if not 2 <= count <= _MOST_STAGES or not sequences:
        cx.fail(f"a pipeline has 2 to {_MOST_STAGES} stages, and at least one row or column of tiles")
    for each in sequences:
        if not (isinstance(each, TileGrid) and len(each.open_axes) == 1):
            cx.fail(
                f"a pipeline runs along rows or columns of tiles, such as `grid[i, :]`, not {describe(each)}"
            )
        assert isinstance(each.view.element, Scalar)
        matmul.require_stageable(cx, each.tile_shape, each.view.element)
    return Pipeline(sequences, count)


class PipelineRing:
    """The ring buffers of one pipelined loop. The constructor emits the first copies."""

    def __init__(self, cx: Context, pipeline: Pipeline) -> None:
        self.cx, self.sequences, self.stages = cx, pipeline.sequences, pipeline.stages
        lengths = [grids.counts(cx, each)[0] for each in self.sequences]
        self.trip_count = functools.reduce(functools.partial(cx.op, Opcode.MIN), lengths)
        for each in self.sequences:
            grids.require_uniform_grid(cx, each)
        self.sequences = tuple(  # A longer one is not read beyond the last iteration.
            grids.moved(cx, each, each.open_axes[0], int64(0), self.trip_count) for each in self.sequences
        )
        self.matrices = [SwizzledMatrix(*each.tile_shape, each.view.element) for each in self.sequences]  # type: ignore[arg-type, call-arg]
        self.rings = [
            cx.op(Opcode.SHARED, type=Pointer.SHARED, attribute=self.stages * m.nbytes) for m in self.matrices
        ]
        self.ahead = max(self.stages - 2, 1)
        shared_memory.publish(cx, 0)  # An earlier run of this loop may have been left half way.
        with branches.counting(cx, int64(0), self.ahead, 1) as iteration:
            self._fetch(iteration)

    def begin(self, iteration: ir.Value) -> Any:
        """Starts an iteration, and gives its tiles: a tuple, unless there is only one."""
        self.cx.emit(Opcode.AWAIT_COPIES, attribute=self.ahead - 1)
        self.cx.emit(Opcode.BARRIER, attribute=KEEPS_PREVIOUS_STAGE if self.stages > 2 else None)
        self._fetch(self.cx.op(Opcode.ADD, iteration, self.ahead))
        sources = (grids.moved(self.cx, each, each.open_axes[0], iteration) for each in self.sequences)
        tiles = tuple(
            dataclasses.replace(tile, extents=padding.of_grid(source))
            for tile, source in zip(self._stage(iteration), sources, strict=True)
        )
        return tiles if len(tiles) > 1 else tiles[0]

    def _stage(self, iteration: ir.Value) -> tuple[SharedTile, ...]:
        cx, stage = self.cx, self.cx.op(Opcode.MOD, iteration, self.stages)
        return tuple(
            shared_memory.tile_at(
                memory.advance(cx, ring, stage, int64(matrix.nbytes)), matrix[:2], matrix.type
            )
            for ring, matrix in zip(self.rings, self.matrices, strict=True)
        )

    def _fetch(self, iteration: ir.Value) -> None:
        cx = self.cx
        for each, target in zip(self.sequences, self._stage(iteration), strict=True):
            transfers.copy_to_shared(cx, grids.tile_or_empty(cx, each, iteration), target)
        cx.emit(Opcode.COMMIT_COPIES)
