"""Puts tiles in shared memory, in the form that `ir/staging.py` describes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from inbounds.frontend.context import Context
from inbounds.frontend.tiles import branches, padding, shared_memory, sources, transfers
from inbounds.frontend.tiles.threads import int32
from inbounds.frontend.tiles.values import LoadedTile, RegisterTile, SharedTile, TileGrid
from inbounds.frontend.values import AnyTile
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.staging import Fetch, Spill
from inbounds.ir.tiles import Shape, SwizzledMatrix
from inbounds.ir.types import Pointer, Scalar, boolean


class Request(NamedTuple):
    """A tile to stage: the first of a grid, or one in registers."""

    origin: TileGrid | RegisterTile
    is_transposed: bool = False
    """Whether shared memory is to hold its transpose."""
    stages: int | None = None
    words: Sequence[ir.Value] = ()
    """The further operands of a `Spill`."""

    @property
    def form(self) -> tuple[Shape, Scalar, bool]:
        if isinstance(self.origin, RegisterTile):
            return self.origin.shape, self.origin.type, self.is_transposed
        assert isinstance(self.origin.view.element, Scalar)
        return self.origin.tile_shape, self.origin.view.element, self.is_transposed


def fits(shape: Shape, type: Scalar) -> bool:
    """Whether a tile can be copied to shared memory: it is one row, or eight or more, of 32 bytes or more."""
    rows = len(shape) == 1 or (len(shape) == 2 and (shape[0] == 1 or shape[0] >= 8))
    return rows and shape[-1] * type.itemsize >= 32 and type is not boolean


def is_column_major(grid: TileGrid) -> bool:
    """Whether a grid's tiles are likely to be contiguous down their columns, and their transposes fit."""
    element = grid.view.element
    if grid.rank != 2 or not isinstance(element, Scalar) or not fits(grid.tile_shape[::-1], element):
        return False
    down, across = grid.view.strides[-2:]
    if isinstance(down, ir.Parameter) and isinstance(across, ir.Parameter):
        # A contiguous last axis would have a constant stride, so the earlier axis is the likelier.
        return down.serial < across.serial
    return constant(down) == element.itemsize != constant(across)


def from_array(cx: Context, tile: AnyTile) -> Request | None:
    """A request to copy a tile straight from its array, if that cannot have changed since the load."""
    if not isinstance(tile, LoadedTile) or tile.epoch != cx.epoch() or not transfers.is_copied(tile.grid):
        return None
    request = Request(tile.grid, is_column_major(tile.grid))
    return request if request.is_transposed or fits(tile.shape, tile.type) else None


def stage(cx: Context, requests: Sequence[Request], in_scratch: bool = False) -> list[SharedTile]:
    """Stages some tiles. They last until this code runs again, or until the scratch memory is used again."""
    matrices = [shared_memory.matrix_for(*each.form) for each in requests]
    scratch = in_scratch and shared_memory.scratch_for_tiles(cx, sum(each.nbytes for each in matrices))
    tiles, writers, offset = list[SharedTile](), list[Callable[[], None]](), 0
    for request, matrix in zip(requests, matrices, strict=True):
        storage = scratch or cx.op(Opcode.SHARED, type=Pointer.SHARED, attribute=matrix.nbytes)
        tile, write = _declared(cx, request, matrix, [storage, int32(offset)])
        tiles.append(tile)
        writers.append(write)
        offset += matrix.nbytes * in_scratch

    pointers = [tile.pointer for tile in tiles]
    copied = [at for at, each in zip(pointers, requests, strict=True) if isinstance(each.origin, TileGrid)]
    with branches.filling(cx, pointers):
        cx.emit(Opcode.BARRIER)
        for pointer, write in zip(pointers, writers, strict=True):
            with branches.filling(cx, [pointer]):
                write()
        if copied:
            with branches.filling(cx, copied):
                cx.emit(Opcode.COMMIT_COPIES)
                cx.emit(Opcode.AWAIT_COPIES, attribute=0)
        cx.emit(Opcode.AWAIT_COPIES)
        cx.emit(Opcode.BARRIER)
    return tiles


def _declared(
    cx: Context, request: Request, matrix: SwizzledMatrix, place: Sequence[ir.Value]
) -> tuple[SharedTile, Callable[[], None]]:
    """Emits a STAGE. Gives its tile, and a function that emits the code to fill it."""
    origin, (shape, type, is_transposed) = request.origin, request.form
    if isinstance(origin, RegisterTile):
        (pointer,) = cx.emit(Opcode.STAGE, [*place, *request.words], [Pointer.SHARED], Spill(matrix))
        tile = SharedTile(shape, type, pointer, matrix, is_transposed, extents=origin.extents)
        tile = dataclasses.replace(tile, validity=origin.validity)
        return tile, lambda: shared_memory.store(cx, origin, tile)
    stored = origin.transposed if is_transposed else origin
    source, operands = (transfers.is_copied(stored) and sources.find(cx, stored, matrix)) or (None, ())
    fetch = Fetch(matrix, source, request.stages, sources.name_of(cx, origin))
    (pointer,) = cx.emit(Opcode.STAGE, [*place, *operands], [Pointer.SHARED], fetch)
    tile = SharedTile(shape, type, pointer, matrix, is_transposed, extents=padding.of_grid(origin))
    target = SharedTile(stored.tile_shape, type, pointer, matrix)
    return tile, lambda: transfers.copy_to_shared(cx, stored, target)
