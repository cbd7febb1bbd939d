"""The NATIVE operations of the CUDA target, which its passes for Hopper make."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.staging import Deposit, Fetch, TileSource
from inbounds.ir.tiles import LANE_BITS, SwizzledMatrix
from inbounds.ir.types import Type
from inbounds.support.location import Location

WARPGROUP = 128  # threads
WORKING_REGISTERS = 48  # What a thread needs besides the sums and factors of its products.
_TALLEST_BOX, _LEAST_HALVED, _WARP_ROWS = 256, 16, 16  # rows


@dataclass(eq=False)
class Ring:
    """The stages of one fetch in shared memory. Each has an mbarrier for "full", and one for "empty".

    The producer and every consumer go round it in step, and each keeps its own place.
    """

    fetch: Fetch
    stages: int
    is_read_by_threads: bool
    """Whether anything reads it but `wgmma`."""
    is_multicast: bool = False
    """Whether the two blocks of a cluster fill and release it together."""

    @property
    def source(self) -> TileSource:
        assert self.fetch.source
        return self.fetch.source

    @property
    def matrix(self) -> SwizzledMatrix:
        return self.fetch.matrix

    @property
    def nbytes(self) -> int:
        return self.stages * self.matrix.nbytes

    @property
    def box(self) -> tuple[int, int]:
        """The rows and columns that one bulk copy moves. The blocks of a cluster each make half of them."""
        matrix = self.fetch.matrix
        rows, columns = min(matrix.rows, _TALLEST_BOX), matrix.width // matrix.type.itemsize
        return rows // 2 if self.is_multicast and (rows, columns) == matrix[:2] else rows, columns

    @property
    def can_multicast(self) -> bool:
        return self.fetch.matrix.rows >= _LEAST_HALVED


@dataclass(eq=False)
class Outbox:
    """Each warp's buffers in shared memory, through which it stores its rows of a tile by bulk copies."""

    deposit: Deposit
    buffers: int

    @property
    def source(self) -> TileSource:
        assert self.deposit.source
        return self.deposit.source

    @property
    def matrix(self) -> SwizzledMatrix:
        return self.deposit.matrix

    @property
    def box(self) -> tuple[int, int]:
        """The rows and columns of a buffer."""
        return _WARP_ROWS, self.matrix.width // self.matrix.type.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all the warps' buffers."""
        warps = 1 << len(self.deposit.layout.owners) - LANE_BITS
        return warps * self.buffers * _WARP_ROWS * self.matrix.width


class Step(enum.Enum):
    """What a NATIVE does. The comments give the operands, the results and the `detail`."""

    START = enum.auto()  # Initialises the mbarriers, and waits for every thread that will use them.
    ELECT = enum.auto()  # () -> bool, which is true in one lane of the warp
    SET_REGISTERS = enum.auto()  # Detail: "inc" or "dec", and the number for each thread of the warpgroup.
    BEGIN_BLOCK = enum.auto()  # (i32): says which block of the kernel's grid runs next, for fault records
    # (bool, operands of the Fetch...): waits for an empty stage, and starts to fill it. Detail: the ring.
    # The bool says that the cluster's other block wants the same tile.
    FILL = enum.auto()
    DRAIN = enum.auto()  # Waits until all stages are empty. Detail: the ring.
    ACQUIRE = enum.auto()  # () -> (pointer, i32 stage): waits for a full stage. Detail: the ring.
    # (i32 stage or -1, bool): gives a stage back. Detail: the ring. The bool says that the cluster's other
    # block has work too.
    RELEASE = enum.auto()
    STORE = enum.auto()  # (operands of the Deposit...): starts to store a tile. Detail: the outbox.
    # (sums...) -> sums, which may now be read. Detail: how many later products may still be running.
    AWAIT_PRODUCTS = enum.auto()


class Instruction(NamedTuple):
    """The attribute of a NATIVE."""

    step: Step
    detail: Any = None


def native(
    where: Location, step: Step, detail: Any = None, args: Sequence[ir.Value] = (), types: Sequence[Type] = ()
) -> ir.Op:
    return ir.Op(list(args), [*map(ir.Value, types)], where, Opcode.NATIVE, Instruction(step, detail))


def step_of(node: ir.Node) -> Step | None:
    return node.attribute.step if isinstance(node, ir.Op) and node.code is Opcode.NATIVE else None
