"""The shared memory of tile code: scratch space, and tiles that are stored swizzled for the tensor cores."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from inbounds.frontend import memory
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import branches, threads
from inbounds.frontend.tiles.threads import int32
from inbounds.frontend.tiles.values import RegisterTile, SharedTile
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.staging import ScratchSize
from inbounds.ir.tiles import OPERAND_ALIGNMENT, VECTOR_BYTES, Shape, SwizzledMatrix, TileLayout
from inbounds.ir.types import Pointer, Scalar


def scratch(cx: Context, nbytes: int) -> ir.Value:
    """Scratch shared memory, which may be used until the next call, whose barrier ends this use."""
    pointer = cx.op(Opcode.SHARED, type=Pointer.SHARED, attribute=nbytes)
    cx.scratch[pointer] = False
    cx.emit(Opcode.BARRIER)
    return pointer


def scratch_for_tiles(cx: Context, nbytes: int) -> ir.Value:
    """The scratch memory as the storage of STAGEs. The code that fills them has the barrier."""
    pointer = cx.op(Opcode.SHARED, type=Pointer.SHARED, attribute=nbytes)
    cx.scratch[pointer] = True
    return pointer


def merge_scratch(program: ir.Program, uses: Mapping[ir.Value, bool]) -> None:
    """Merges all scratch allocations into one. The program's storage must all be declared at its start."""
    body = program.body.body
    if found := [
        node for node in body if isinstance(node, ir.Op) and node.results[:1] and node.results[0] in uses
    ]:
        first, unit = found[0], OPERAND_ALIGNMENT if program.ops({Opcode.MATMUL}) else 1
        sizes = {op.results[0]: -(-op.attribute // unit) * unit for op in found}
        first.attribute = ScratchSize(max(sizes.values()))
        first.attribute.without_tiles = max((size for at, size in sizes.items() if not uses[at]), default=0)
        body[:] = [node for node in body if node is first or node not in found]
        for node in ir.walk(body):
            node.args = [first.results[0] if arg in uses else arg for arg in node.args]


def swizzled_places(cx: Context, tile: SharedTile, layout: TileLayout, run: int) -> Iterator[ir.Value]:
    """The address in a shared tile of each of the thread's runs of `run` elements."""
    own = threads.xor_steps(cx, layout.steps(tile.place))
    for offset in list(layout.offsets)[::run]:
        yield memory.advance(cx, tile.pointer, cx.op(Opcode.XOR, own, tile.place(*offset)), int32(1))


def matrix_for(shape: Shape, type: Scalar, is_transposed: bool) -> SwizzledMatrix:
    """How a tile is stored. A row takes at least one vector, which is the unit of the swizzle."""
    rows, columns = shape[::-1] if is_transposed else (1, *shape)[-2:]
    return SwizzledMatrix(rows, max(columns, VECTOR_BYTES // type.itemsize), type)


def store(cx: Context, tile: RegisterTile, target: SharedTile) -> None:
    """Stores a tile in shared memory."""
    run = 1 if target.is_transposed else threads.vector_length(tile.layout, tile.type)
    with branches.when(cx, threads.is_first_copy(cx, tile.layout.copies)):
        for k, place in enumerate(swizzled_places(cx, target, tile.layout, run)):
            cx.emit(Opcode.STORE, [place, *tile.values[k * run :][:run]])
