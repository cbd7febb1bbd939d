"""Lowers matrix products and asynchronous copies to the best instructions of each NVIDIA architecture."""

from __future__ import annotations

import functools

from inbounds.codegen.cuda import nvvm, tensor_cores
from inbounds.codegen.cuda.bulk_copies import CONSUMER_BARRIER, BulkCopies
from inbounds.codegen.cuda.collectives import CudaCollectives
from inbounds.codegen.cuda.instructions import WARPGROUP, Step
from inbounds.codegen.cuda.nvvm import AMPERE, HOPPER
from inbounds.codegen.cuda.tensor_cores import assembly
from inbounds.codegen.writer import Operand, word
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.tiles import PACK_HALVES


class CudaTiles(CudaCollectives):
    """Adds tensor cores, asynchronous copies and warp specialisation to the GPU lowering."""

    bulk_copies: BulkCopies | None = None
    """The rings of a kernel that has a producer."""
    has_waited = False
    """Whether a wait has followed the latest product."""

    def find_warpgroup(self) -> None:
        """Emits the number of the thread's warpgroup, in a form that the assembler knows to be uniform."""
        own = self.f.binary("udiv", self.f.resize(self.position(Opcode.THREAD_ID, 0), "i32"), WARPGROUP)
        self.warpgroup = self.shuffle_word("index", own, word(0, "i32"))

    def op(self, op: ir.Op) -> None:
        if op.code is not Opcode.NATIVE:
            return super().op(op)
        f, (step, detail), args, results = self.f, op.attribute, self.uses(op.args), list[Operand]()
        if step is Step.AWAIT_PRODUCTS:
            if self.has_waited and not detail:
                tensor_cores.end_basic_block(f, f.compare("slt", self.warpgroup, 0))
            results, self.has_waited = tensor_cores.wgmma_wait(f, args, detail), True
        elif step is Step.BEGIN_BLOCK:
            assert self.bulk_copies
            blocks = f.binary("sub", f.resize(args[0], "i64"), self.position(Opcode.BLOCK_ID, 0))
            self.item = self.item._replace(distance=f.binary("mul", blocks, self.bulk_copies.roles.consumers))
        else:
            assert self.bulk_copies
            results = self.bulk_copies.lower(step, detail, args)
        return self.values.update(zip(op.results, results, strict=True))

    def barrier(self) -> None:
        if not self.bulk_copies:
            return super().barrier()
        assembly(self.f, f"bar.sync {CONSUMER_BARRIER}, {self.bulk_copies.roles.consumers};")
        return None

    def barrier_any(self, condition: Operand) -> Operand:
        if not self.bulk_copies:
            return super().barrier_any(condition)
        code = f"bar.red.or.pred $0, {CONSUMER_BARRIER}, {self.bulk_copies.roles.consumers}, $1;"
        return assembly(self.f, code, [condition], ["i1"])[0]

    def simple(self, op: ir.Op, args: list[Operand]) -> Operand | None:
        if op.code is not Opcode.BYTE_PERMUTE or op.attribute != PACK_HALVES:
            return super().simple(op, args)
        # In this form the assembler rounds two floats with one instruction.
        low, high = (self.f.resize(each, "i16") for each in args[:2])
        return self.f.let("i32", f'call i32 asm "mov.b32 $0, {{$1, $2}};", "=r,h,h"({low}, {high})')

    def matmul(self, op: ir.Op, args: list[Operand]) -> list[Operand]:
        f, geometry = self.f, self.program.geometry
        if self.capability < AMPERE:
            return super().matmul(op, args)
        # The tensor cores need every thread, so if one has stopped, all do.
        if self.sites and not self.bulk_copies:
            assert isinstance(geometry, ir.Grid)
            present = f.call(
                "i32", "llvm.nvvm.barrier.cta.red.popc.aligned.all", word(0, "i32"), word(1, "i1")
            )
            with f.unless(f.compare("eq", present, geometry.threads)):
                self.end_thread()
        if self.capability != HOPPER or not tensor_cores.suits_wgmma(op.attribute):
            return tensor_cores.mma_sync(self.arithmetic, op.attribute, args)
        args[2], self.has_waited = f.binary("mul", self.warpgroup, WARPGROUP), False
        sums = tensor_cores.sums_of(op)
        starts_at_zero = all(isinstance(each, ir.Const) and not each.value for each in sums)
        return tensor_cores.wgmma(f, op.attribute, args, starts_at_zero)

    def copy(self, op: ir.Op, args: list[Operand]) -> None:
        if self.capability < AMPERE:
            super().copy(op, args)
        elif op.code is Opcode.COPY:
            tensor_cores.copy(self.f, *args)
        elif op.code is Opcode.COMMIT_COPIES:
            assembly(self.f, "cp.async.commit_group;")
        else:
            if op.attribute is not None:
                assembly(self.f, f"cp.async.wait_group {op.attribute};")
            if self.capability == HOPPER:  # `wgmma` does not otherwise see what ordinary stores wrote.
                assembly(self.f, "fence.proxy.async.shared::cta;")

    def drain(self) -> None:
        """Waits for the thread's asynchronous copies, since no thread may end while it has some in flight."""
        if self.bulk_copies:
            self.bulk_copies.drain()
        if self.has_copies:
            assembly(self.f, "cp.async.wait_all;")

    @functools.cached_property
    def has_copies(self) -> bool:
        return self.capability >= AMPERE and bool(self.program.ops({Opcode.COPY}))

    def end_thread(self) -> None:
        self.drain()
        nvvm.end_thread(self.f)
