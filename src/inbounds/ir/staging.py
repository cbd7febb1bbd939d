"""How a program says that a tile is put in shared memory, so that a target can do that in a better way.

A STAGE gives the tile's address. The code that fills it is ordinary and synchronous, and stands in `Scope`s
whose arguments are such addresses:

    x = STAGE(...); y = STAGE(...)
    Scope(x, y): BARRIER; Scope(x): copies; Scope(y): stores; Scope(x): wait; BARRIER

A scope with arguments does nothing but fill those tiles, so a target that provides all of them drops it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.simplify import remove_unused
from inbounds.ir.tiles import VECTOR_BYTES, SwizzledMatrix, TileLayout
from inbounds.ir.types import i32


class TileSource(NamedTuple):
    """The argument of which a tile is a rectangle. Each value is a parameter or a constant.

    The axes start with the one along the tile's rows. If there are several rows, the next axis counts them.
    """

    array: ir.Value
    extents: tuple[ir.Value, ...]
    strides: tuple[ir.Value, ...]
    is_clipped: bool
    """Whether the rows may end before the argument's do, because the tile is from a slice."""


@dataclass(frozen=True, eq=False)
class Fetch:
    """The attribute of a STAGE whose tile is copied from an array.

    If there is a `source`, the STAGE's further operands are the tile's number of rows in the array, and then
    its corner on each axis of the source, all i32.
    """

    matrix: SwizzledMatrix
    source: TileSource | None
    stages: int | None
    """How many such tiles the kernel asks to have in shared memory at once."""
    name: str
    """What a remark calls the array."""

    def __str__(self) -> str:
        return f"fetch {self.matrix.rows} x {self.matrix.columns} {self.matrix.type}"


class Spill(NamedTuple):
    """The attribute of a STAGE whose tile is stored from registers.

    If the tensor cores could read it from there, the STAGE's further operands are the u32s that they need.
    """

    matrix: SwizzledMatrix


@dataclass(frozen=True, eq=False)
class Deposit:
    """The attribute of a STAGE whose tile is in an array, and is stored there from registers.

    The STAGE's further operands are those of a `Fetch`, and then the thread's 32-bit words of the tile.
    """

    matrix: SwizzledMatrix
    source: TileSource | None
    layout: TileLayout

    def __str__(self) -> str:
        return f"deposit {self.matrix.rows} x {self.matrix.columns} {self.matrix.type}"


class ScratchSize(int):
    """The size of the shared memory that tile operations use in turn, as the attribute of its SHARED."""

    without_tiles: int
    """The size that would do if no tile were staged there."""


def stages(region: ir.Region, kind: type | tuple[type, ...]) -> list[ir.Op]:
    """The STAGEs in a region whose attributes are of a kind."""
    return [each for each in ir.walk(region) if isinstance(each, ir.Op) and isinstance(each.attribute, kind)]


def fetches(region: ir.Region) -> list[ir.Op]:
    return stages(region, Fetch)


def in_loops(program: ir.Program, kind: type | tuple[type, ...]) -> list[ir.Op]:
    """The STAGEs of a kind that a thread may run more than once."""
    loops = (node for node in ir.walk(program.body.body) if isinstance(node, ir.AnyLoop))
    return list(dict.fromkeys(op for loop in loops for op in stages(loop.body, kind)))


def fills(node: ir.Node) -> list[ir.Value]:
    """The tiles that a node exists to fill."""
    return node.args if isinstance(node, ir.Scope) else []


def fills_only(node: ir.Node, tiles: Collection[ir.Value]) -> bool:
    """Whether a node does nothing but fill some of these tiles."""
    return bool(fills(node)) and all(each in tiles for each in node.args)


def drop_fills(region: ir.Region, tiles: Collection[ir.Value]) -> None:
    """Removes the code that fills only these tiles."""
    region[:] = [node for node in region if not fills_only(node, tiles)]
    for node in region:
        if fills(node):
            node.args = [each for each in node.args if each not in tiles]
        for inner in node.regions:
            drop_fills(inner, tiles)


def filling_code(region: ir.Region, op: ir.Op) -> tuple[list[ir.Node], list[ir.Node]]:
    """The nodes of a region that fill a STAGE's tile, with those that they need, and all earlier nodes."""
    end = next(at for at, node in enumerate(region) if op.results[0] in fills(node))
    code = [next(node for node in region[end].regions[0] if fills(node) == op.results)]
    wanted = {arg for node in ir.walk(code) for arg in node.args}
    for node in reversed(region[:end]):
        if not wanted.isdisjoint(node.results):
            code.insert(0, node)
            wanted.update(
                op.args[:2] if node is op else (arg for each in ir.walk([node]) for arg in each.args)
            )
    return code, region[:end]


def _storage_sizes(program: ir.Program, provided: Collection[ir.Value]) -> dict[ir.Op, int]:
    """The bytes that each SHARED needs, if some tiles are provided elsewhere."""
    needs: dict[ir.Value, int] = {}
    for op in program.ops({Opcode.STAGE}):
        storage, offset = op.args[:2]
        end = 0 if op.results[0] in provided else (constant(offset) or 0) + op.attribute.matrix.nbytes
        needs[storage] = max(needs.get(storage, 0), end)
    return {
        op: max(needs.get(op.results[0], 0), op.attribute.without_tiles)
        if isinstance(op.attribute, ScratchSize)
        else needs.get(op.results[0], op.attribute)
        for op in program.ops({Opcode.SHARED})
    }


def shared_bytes(program: ir.Program, provided: Collection[ir.Value]) -> int:
    """A bound on a program's shared memory, if some tiles are provided elsewhere."""
    broadcasts = bool(program.ops({Opcode.BLOCK_BROADCAST}))
    return (
        sum(size + -size % VECTOR_BYTES for size in _storage_sizes(program, provided).values())
        + VECTOR_BYTES * broadcasts
    )


def ring_depths(wanted: Mapping[Fetch, int], room: int) -> dict[Fetch, int]:
    """The wanted numbers of stages, lowered until they fit in some bytes, or nothing if two each do not."""
    for most in range(max(wanted.values(), default=0), 1, -1):
        depths = {fetch: min(count, most) for fetch, count in wanted.items()}
        if sum(fetch.matrix.nbytes * depth for fetch, depth in depths.items()) <= room:
            return depths
    return {}


def lower(program: ir.Program) -> None:
    """Turns the STAGEs that are left into plain addresses, and shrinks their storage to fit."""
    for op, size in _storage_sizes(program, ()).items():
        op.attribute = size
    for op in program.ops({Opcode.STAGE}):
        op.code, op.attribute, op.args = Opcode.ELEMENT, None, [*op.args[:2], ir.Const(i32, 1)]
    _dissolve(program.body.body)
    remove_unused(program)


def _dissolve(region: ir.Region) -> None:
    for node in region:
        for inner in node.regions:
            _dissolve(inner)
    region[:] = [each for node in region for each in (node.regions[0][:-1] if fills(node) else [node])]
