"""NVIDIA's instructions for a thread's position, barriers, votes and shuffles."""

from __future__ import annotations

import functools

from inbounds.codegen.cuda.nvvm import AMPERE, special_register
from inbounds.codegen.gpu.butterflies import Butterfly, find_butterflies
from inbounds.codegen.gpu.lowering import ALL_LANES, GpuLowering
from inbounds.codegen.writer import Operand, word
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode

_REGISTERS = {Opcode.THREAD_ID: "tid", Opcode.BLOCK_ID: "ctaid", Opcode.GRID_SIZE: "nctaid"}
# The PTX name of each shuffle, and the lane beyond which a source counts as past the edge.
_SHUFFLES = {"index": ("idx", 31), "xor": ("bfly", 31), "up": ("up", 0), "down": ("down", 31)}


class CudaCollectives(GpuLowering):
    """Supplies the primitives of `GpuLowering`, and quicker sums and scans of 32-bit numbers."""

    capability: int

    def position(self, code: Opcode, axis: int) -> Operand:
        return special_register(self.f, _REGISTERS[code], axis)

    def barrier(self) -> None:
        self.f.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", word(0, "i32"))

    def barrier_any(self, condition: Operand) -> Operand:
        return self.f.call("i1", "llvm.nvvm.barrier.cta.red.or.aligned.all", word(0, "i32"), condition)

    def warp_sync(self) -> None:
        self.f.call("void", "llvm.nvvm.bar.warp.sync", ALL_LANES)

    def ballot(self, condition: Operand) -> Operand:
        return self.f.call("i32", "llvm.nvvm.vote.ballot.sync", ALL_LANES, condition)

    def shuffle_word(self, mode: str, value: Operand, operand: Operand) -> Operand:
        name, edge = _SHUFFLES[mode]
        intrinsic = f"llvm.nvvm.shfl.sync.{name}.i32"
        return self.f.call("i32", intrinsic, ALL_LANES, value, operand, word(edge, "i32"))

    @functools.cached_property
    def butterflies(self) -> dict[ir.Op, Butterfly]:
        """The reduction that each step belongs to, if `redux` does its work."""
        steps: dict[ir.Op, Butterfly] = {}
        for butterfly in find_butterflies(self.program) if self.capability >= AMPERE else ():
            if steps.keys().isdisjoint(butterfly.steps):
                steps.update(dict.fromkeys(butterfly.steps, butterfly))
        return steps

    def op(self, op: ir.Op) -> None:
        if (butterfly := self.butterflies.get(op)) is None:
            super().op(op)
        elif op is butterfly.steps[-1]:
            sign = "u" * (op.code is not Opcode.ADD and not op.results[0].type.is_signed)
            name = f"llvm.nvvm.redux.sync.{sign}{op.code.name.lower()}"
            self.define(op.results[0], self.f.call("i32", name, self.use(butterfly.source), ALL_LANES))

    def warp_sum(self, value: Operand, is_float: bool) -> Operand:
        if value.type == "i32" and self.capability >= AMPERE:
            return self.f.call("i32", "llvm.nvvm.redux.sync.add", value, ALL_LANES)
        return super().warp_sum(value, is_float)

    def scan_step(self, value: Operand, distance: int, lane: Operand, is_float: bool) -> Operand:
        if value.type not in ("i32", "float"):
            return super().scan_step(value, distance, lane, is_float)
        # The shuffle's own predicate says whether its source lane exists.
        register, add = ("f", "add.rn.f32") if is_float else ("r", "add.s32")
        fetch = f"shfl.sync.up.b32 t|p, $0, {distance}, 0, -1;"
        code = f"{{ .reg .b32 t; .reg .pred p; {fetch} @p {add} $0, $0, t; }}"
        call = f'call {value.type} asm sideeffect "{code}", "={register},0"({value}) convergent'
        return self.f.let(value.type, call)
