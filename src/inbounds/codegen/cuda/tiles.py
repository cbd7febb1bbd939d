"""Lowers matrix products and asynchronous copies to the best instructions of each NVIDIA architecture."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence

from inbounds.codegen.cuda import nvvm, tensor_cores
from inbounds.codegen.cuda.collectives import CudaCollectives
from inbounds.codegen.cuda.nvvm import AMPERE, HOPPER
from inbounds.codegen.cuda.tensor_cores import assembly
from inbounds.codegen.writer import Operand, word
from inbounds.ir import nodes as ir
from inbounds.ir.ops import COLLECTIVES, Opcode
from inbounds.ir.tiles import KEEPS_PREVIOUS_STAGE, PACK_HALVES

_MAY_OVERWRITE_OPERANDS = COLLECTIVES | {Opcode.MATMUL}
_REFILLING = {Opcode.COPY, Opcode.COMMIT_COPIES}


class CudaTiles(CudaCollectives):
    """Adds tensor cores and asynchronous copies to the GPU lowering.

    On Hopper a product is asynchronous. It runs until the thread needs its result or could overwrite its
    operands.
    """

    running: ir.Op | None = None
    chained: ir.Op | None = None  # A product that keeps running into its loop's next iteration.
    # The copies at the start of a chained product's iteration, which are emitted once the product is running.
    refill: Sequence[ir.Op] = ()

    def region(self, region: ir.Region) -> None:
        for node in region:
            if node in self.refill:
                continue
            if self.running and _must_follow(node, self.running):
                self.finish_product()
            running, self.running = self.running, None
            super().region([node])
            self.running = self.running or running

    def finish_product(self) -> None:
        assert self.running
        results, self.running = self.running.results, None
        self.wait_for(results)

    def wait_for(self, sums: Sequence[ir.Value]) -> None:
        self.values.update(zip(sums, tensor_cores.wgmma_wait(self.f, self.uses(sums)), strict=True))

    def counted_loop(self, node: ir.For) -> None:
        product = _chained_product(node) if self.capability == HOPPER and not self.sites else None
        if product is None:
            return super().counted_loop(node)
        self.chained = product
        before = node.body[: node.body.index(product)]
        self.refill = [each for each in before if isinstance(each, ir.Op) and each.code in _REFILLING]
        super().counted_loop(node)
        self.wait_for([node.results[node.carried.index(each)] for each in product.args[3:]])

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
        if self.sites:  # The tensor cores need every thread, so if one has stopped, all do.
            assert isinstance(geometry, ir.Grid)
            present = f.call(
                "i32", "llvm.nvvm.barrier.cta.red.popc.aligned.all", word(0, "i32"), word(1, "i1")
            )
            with f.unless(f.compare("eq", present, geometry.threads)):
                self.end_thread()
        if self.capability != HOPPER or not tensor_cores.suits_wgmma(op.attribute):
            return tensor_cores.mma_sync(f, op.attribute, args)
        copies = [functools.partial(self.op, each) for each in self.refill if op is self.chained]
        sums = tensor_cores.wgmma(f, op.attribute, args, copies)
        if self.sites:
            return tensor_cores.wgmma_wait(f, sums)
        if op is self.chained:
            return tensor_cores.wgmma_wait(f, sums, unfinished=1)
        self.running = op
        return sums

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
        if self.has_copies:
            assembly(self.f, "cp.async.wait_all;")

    @functools.cached_property
    def has_copies(self) -> bool:
        return self.capability >= AMPERE and bool(self.program.ops({Opcode.COPY}))

    def end_thread(self) -> None:
        self.drain()
        nvvm.end_thread(self.f)


def _must_follow(node: ir.Node, product: ir.Op) -> bool:
    inside, results = list(ir.walk([node])), set(product.results)
    return any(
        not results.isdisjoint(each.args)
        or (isinstance(each, ir.Op) and each.code in _MAY_OVERWRITE_OPERANDS)
        or (isinstance(each, ir.Jump) and each.target not in inside)
        for each in inside
    )


def _chained_product(loop: ir.For) -> ir.Op | None:
    """A pipeline's one product, if each iteration makes it, and its sums go only to the next one's."""
    inside, last = list(ir.walk(loop.body)), loop.body[-1]
    found = [each for each in inside if isinstance(each, ir.Op) and each.code in _MAY_OVERWRITE_OPERANDS]
    exits = [each for each in inside if isinstance(each, ir.Jump) and each.target not in inside]
    if len(found) != 2 or any(each not in loop.body for each in found):
        return None
    barrier, product = found
    if product.code is not Opcode.MATMUL or barrier.attribute != KEEPS_PREVIOUS_STAGE:
        return None
    if exits != [last] or exits[0].target is not loop or not tensor_cores.suits_wgmma(product.attribute):
        return None
    uses, sums = collections.Counter(arg for each in inside for arg in each.args), product.args[3:]
    following = dict(zip(loop.carried, last.args, strict=True))
    is_chain = [*map(following.get, sums)] == product.results
    return product if is_chain and all(uses[each] == 1 for each in (*sums, *product.results)) else None
