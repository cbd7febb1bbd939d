"""Lowers the operations of warp specialisation: bulk tensor copies and the mbarriers of their rings."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from inbounds.codegen.cuda.instructions import Outbox, Ring, Step
from inbounds.codegen.cuda.nvvm import special_register
from inbounds.codegen.cuda.producer_launch import CLIP_ROWS, TENSOR_MAP_BYTES
from inbounds.codegen.cuda.roles import Roles
from inbounds.codegen.cuda.tensor_cores import assembly, shared_address
from inbounds.codegen.matmul import xor_steps
from inbounds.codegen.writer import FunctionBuilder, Operand, word
from inbounds.ir.ops import WARP_SIZE
from inbounds.ir.tiles import LANE_BITS, SwizzledMatrix

CONSUMER_BARRIER = 1  # The barrier of the whole block is 0.
_WAIT = "{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra AGAIN; }"


class _RingState(NamedTuple):
    """Where a ring is, and the thread's place in it."""

    tiles: Operand
    barriers: Operand
    """The address of the first stage's "full" mbarrier. Its "empty" one follows, and then the next stage."""
    tensor_map: Operand
    stage: Operand
    phase: Operand


def barrier_bytes(roles: Roles) -> int:
    return 16 * sum(ring.stages for ring in roles.rings)


class BulkCopies:
    """Emits the instructions of one kernel's rings. `tensor_maps` points to one map for each buffer."""

    def __init__(
        self,
        f: FunctionBuilder,
        roles: Roles,
        tiles: Sequence[Operand],
        barriers: Operand,
        tensor_maps: Operand,
    ) -> None:
        self.f, self.roles, self.rings = f, roles, dict[Ring, _RingState]()
        self.thread = f.resize(special_register(f, "tid", 0), "i32")
        self.rank = f.binary("and", f.resize(special_register(f, "ctaid", 0), "i32"), 1)
        first = shared_address(f, barriers)
        offsets = range(0, len(tiles) * TENSOR_MAP_BYTES, TENSOR_MAP_BYTES)
        maps = [f.convert("ptrtoint", f.offset(tensor_maps, at), "i64") for at in offsets]
        places = dict(zip(roles.buffers, zip(tiles, maps, strict=True), strict=True))
        self.outboxes = {outbox: places[outbox] for outbox in roles.outboxes}
        for ring in roles.rings:
            own, tensor_map = places[ring]
            state = self.rings[ring] = _RingState(
                own, first, tensor_map, f.allocate("i32"), f.allocate("i32")
            )
            f.store(word(0, "i32"), state.stage)
            f.store(word(0, "i32"), state.phase)
            first = f.binary("add", first, 16 * ring.stages)

    def lower(self, step: Step, detail: Any, args: Sequence[Operand]) -> list[Operand]:
        f = self.f
        match step:
            case Step.START:
                self.start()
            case Step.ELECT:
                return assembly(f, "elect.sync _|$0, -1;", outputs=["i1"])
            case Step.SET_REGISTERS:
                assembly(f, "setmaxnreg.{}.sync.aligned.u32 {};".format(*detail))
            case Step.FILL:
                self.fill(detail, *args)
            case Step.DRAIN:
                with f.counting(word(0, "i32"), detail.stages):
                    self.advance(detail, is_producer=True)
            case Step.ACQUIRE:
                stage, _ = self.advance(detail, is_producer=False)
                return [self.tile(detail, stage), stage]
            case Step.RELEASE:
                self.release(detail, *args)
            case Step.STORE:
                self.store(detail, args)
        return []

    def start(self) -> None:
        f = self.f
        with f.when(f.compare("eq", self.thread, 0)):
            for ring, state in self.rings.items():
                assembly(f, "prefetch.tensormap [$0];", [state.tensor_map])
                counts = 1, self.roles.consumers // WARP_SIZE * (1 + ring.is_multicast)
                for number, count in enumerate(counts * ring.stages):
                    assembly(
                        f, f"mbarrier.init.shared::cta.b64 [$0 + {8 * number}], {count};", [state.barriers]
                    )
            assembly(f, "fence.mbarrier_init.release.cluster;")
        is_clustered = self.roles.cluster > 1
        assembly(
            f, "barrier.cluster.arrive.relaxed; barrier.cluster.wait;" if is_clustered else "bar.sync 0;"
        )

    def tile(self, ring: Ring, stage: Operand) -> Operand:
        return self.f.offset(
            self.rings[ring].tiles, self.f.binary("mul nuw nsw", stage, ring.fetch.matrix.nbytes)
        )

    def full(self, ring: Ring, stage: Operand) -> Operand:
        return self.f.binary("add", self.rings[ring].barriers, self.f.binary("shl", stage, 4))

    def advance(self, ring: Ring, is_producer: bool) -> tuple[Operand, Operand]:
        """Waits for the thread's next stage. Gives its number, and the address of its "full" mbarrier."""
        f, state = self.f, self.rings[ring]
        stage, phase = f.load("i32", state.stage), f.load("i32", state.phase)
        full = self.full(ring, stage)
        # A new mbarrier counts as having passed the phase before its first, so every stage starts empty.
        assembly(
            f, _WAIT, [f.binary("add", full, 8), f.binary("xor", phase, 1)] if is_producer else [full, phase]
        )
        following = f.binary("add", stage, 1)
        wraps = f.compare("eq", following, ring.stages)
        f.store(f.select(wraps, word(0, "i32"), following), state.stage)
        f.store(f.binary("xor", phase, f.resize(wraps, "i32")), state.phase)
        return stage, full

    def fill(self, ring: Ring, is_shared: Operand, rows: Operand, *corner: Operand) -> None:
        f, matrix, (height, width) = self.f, ring.fetch.matrix, ring.box
        stage, full = self.advance(ring, is_producer=True)
        nbytes = matrix.rows * matrix.columns * matrix.type.itemsize
        assembly(f, f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {nbytes};", [full])
        tile = shared_address(f, self.tile(ring, stage))

        def copy(column: Operand, row: Operand, is_multicast: bool = False) -> None:
            at = _coordinates(f, ring, [rows, *corner], row, column)
            offset = f.binary(
                "add",
                f.binary("mul", column, matrix.rows * matrix.type.itemsize),
                f.binary("mul", row, matrix.width),
            )
            places = ", ".join(f"${3 + axis}" for axis in range(len(at)))
            name = f"cp.async.bulk.tensor.{len(at)}d.shared::cluster.global.mbarrier::complete_tx::bytes"
            name += ".multicast::cluster" * is_multicast
            code = f"{name} [$0], [$1, {{{places}}}], [$2]{', 3' * is_multicast};"
            assembly(f, code, [f.binary("add", tile, offset), self.rings[ring].tensor_map, full, *at])

        boxes = [
            (word(column, "i32"), word(row, "i32"))
            for column, row in itertools.product(
                range(0, matrix.columns, width), range(0, matrix.rows, height)
            )
        ]
        if ring.is_multicast:
            with f.when(is_shared):
                is_second = f.compare("ne", self.rank, 0)
                for first, second in zip(boxes[::2], boxes[1::2], strict=True):
                    column, row = (f.select(is_second, *pair) for pair in zip(second, first, strict=True))
                    copy(column, row, is_multicast=True)
        with f.when(f.binary("xor", is_shared, 1)):
            for box in boxes:
                copy(*box)

    def store(self, outbox: Outbox, args: Sequence[Operand]) -> None:
        """Each warp puts its rows of a tile in its buffers in turn, and one lane copies each out."""
        f, matrix, layout, (height, width) = self.f, outbox.matrix, outbox.deposit.layout, outbox.box
        (storage, tensor_map), count = self.outboxes[outbox], 1 + len(outbox.source.extents)
        buffer, packed = SwizzledMatrix(height, width, matrix.type), 4 // matrix.type.itemsize
        words = dict(zip(list(layout.offsets)[::packed], args[count:], strict=True))
        warp, size = self.uniform(f.binary("lshr", self.thread, LANE_BITS)), height * matrix.width
        own = f.offset(storage, f.binary("mul", warp, outbox.buffers * size))
        top = f.binary("mul", warp, height)
        lane = xor_steps(f, self.thread, layout.steps(buffer.place)[:LANE_BITS])
        boxes = [at for at in layout.offsets if not at[0] % height and not at[1] % width]
        for number, (row, column) in enumerate(boxes):
            start = f.offset(own, number % outbox.buffers * size)
            assembly(f, f"cp.async.bulk.wait_group.read {outbox.buffers - 1}; bar.warp.sync -1;")
            for down, across in itertools.product(range(0, height, 8), range(0, width, 8)):
                pair = [words[row + down, column + across + k] for k in range(2 // packed)]
                code = "st.shared.b32 [$0], $1;" if packed == 2 else "st.shared.v2.b32 [$0], {$1, $2};"
                place = f.offset(start, f.binary("xor", lane, buffer.place(down, across)))
                assembly(f, code, [shared_address(f, place), *pair])
            assembly(f, "fence.proxy.async.shared::cta; bar.warp.sync -1;")
            at = _coordinates(f, outbox, args[:count], f.binary("add", top, row), word(column, "i32"))
            self.copy_out(start, tensor_map, at)

    def uniform(self, value: Operand) -> Operand:
        """An i32 that all lanes have, in a form that the assembler knows to be uniform."""
        mask, lane, last = (word(each, "i32") for each in (-1, 0, WARP_SIZE - 1))
        return self.f.call("i32", "llvm.nvvm.shfl.sync.idx.i32", mask, value, lane, last)

    def copy_out(self, buffer: Operand, tensor_map: Operand, at: Sequence[Operand]) -> None:
        """One lane starts the bulk copy of a box to its array."""
        places = ", ".join(f"${2 + axis}" for axis in range(len(at)))
        code = f"@p cp.async.bulk.tensor.{len(at)}d.global.shared::cta.bulk_group [$1, {{{places}}}], [$0];"
        code = f"{{ .reg .pred p; elect.sync _|p, -1; {code} cp.async.bulk.commit_group; }}"
        assembly(self.f, code, [shared_address(self.f, buffer), tensor_map, *at])

    def drain(self) -> None:
        """Waits until the thread's stores have left shared memory."""
        if self.outboxes:
            assembly(self.f, "cp.async.bulk.wait_group.read 0;")

    def release(self, ring: Ring, stage: Operand, is_paired: Operand) -> None:
        """Each warp arrives once at each block that fills the stage. A block that is alone arrives twice."""
        f, lane = self.f, self.f.binary("and", self.thread, WARP_SIZE - 1)
        if ring.is_read_by_threads:
            assembly(f, "fence.proxy.async.shared::cta; bar.warp.sync -1;")
        arrives = f.binary("and", f.compare("ule", lane, int(ring.is_multicast)), f.compare("sge", stage, 0))
        empty = f.binary("add", self.full(ring, stage), 8)
        if not ring.is_multicast:
            assembly(f, "@$1 mbarrier.arrive.shared::cta.b64 _, [$0];", [empty, arrives])
            return
        target = f.select(is_paired, f.binary("and", lane, 1), self.rank)
        code = "{ .reg .b32 at; mapa.shared::cluster.u32 at, $0, $2; "
        code += "@$1 mbarrier.arrive.shared::cluster.b64 _, [at]; }"
        assembly(f, code, [empty, arrives, target])


def _coordinates(
    f: FunctionBuilder, buffer: Ring | Outbox, operands: Sequence[Operand], row: Operand, column: Operand
) -> list[Operand]:
    """The coordinates in its tensor map of the box that starts at a row and a column of a tile."""
    (rows, first, *others), height = operands, word(buffer.box[0], "i32")
    if buffer.matrix.rows > 1:
        others[0] = f.binary("add", others[0], row)
    if buffer.source.is_clipped:  # `TensorMap` explains these three axes.
        wanted = f.intrinsic("smin", f.intrinsic("smax", f.binary("sub", rows, row), word(0, "i32")), height)
        length = word(CLIP_ROWS, "i32")
        others[:1] = f.binary("sub", length, wanted), f.binary("add", others[0], wanted), length
    return [f.binary("add", first, column), *others]
