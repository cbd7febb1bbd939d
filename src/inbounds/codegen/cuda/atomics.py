"""The atomics that LLVM does not emit well.

It would widen one on 16-bit floats to 32 bits, which may reach outside the array. And it leaves it to the
assembler to drop an unused result, which that does not do in a kernel that can record a fault.
"""

from __future__ import annotations

import functools

from inbounds.codegen.cuda.nvvm import CONSTRAINTS, GLOBAL, HOPPER, SHARED, VECTOR_REDUCTION
from inbounds.codegen.cuda.tiles import CudaTiles
from inbounds.codegen.writer import Operand
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Scalar, bf16, f16, f32


class CudaAtomics(CudaTiles):
    """Adds PTX's 16-bit atomics to the lowering, and its reductions: atomics that give no result."""

    has_ptx_81: bool

    def has_wide_atomic_add(self, type: Scalar) -> bool:
        return self.capability >= HOPPER and self.has_ptx_81 and type in (f16, bf16, f32)

    @functools.cached_property
    def unread(self) -> set[ir.Value]:
        """The results of atomics that nothing needs. A fence does: it acquires through earlier reads."""
        if self.program.ops({Opcode.FENCE}):
            return set()
        used = {arg for node in ir.walk(self.program.body.body) for arg in node.args}
        return {op.results[0] for op in self.program.ops({Opcode.ATOMIC})} - used

    def atomic(self, op: ir.Op, args: list[Operand]) -> Operand | None:
        if op.code is not Opcode.ATOMIC:
            return super().atomic(op, args)
        type, (pointer, *values) = op.args[1].type, args
        if len(values) > 1:
            self._add_vector(type, pointer, values)
            return None
        operation = self._reduction(op.attribute, type)
        if operation and pointer.type == GLOBAL and self.unread.issuperset(op.results):
            self._red(f"red.relaxed.gpu.global.{operation}", pointer, values)
            return Operand(values[0].type, "poison") if op.results else None
        old = super().atomic(op, args)
        return old if op.results else None

    def _reduction(self, name: str, type: Scalar) -> str | None:
        """The end of the name of a `red` instruction, if there is one."""
        if (
            name == "exchange"
            or (type.is_float and name != "add")
            or (type is bf16 and self.capability < HOPPER)
        ):
            return None
        if type.is_float:
            return f"add{'.noftz' * (type.bits == 16)}.{type.name}"
        kind = "b" if name in ("and", "or", "xor") else "s" if type.is_signed and name != "add" else "u"
        return f"{name}.{kind}{type.bits}"

    def _add_vector(self, type: Scalar, pointer: Operand, values: list[Operand]) -> None:
        self._red(
            f"{VECTOR_REDUCTION}{len(values)}{'.noftz' * (type.bits == 16)}.{type.name}", pointer, values
        )

    def _red(self, instruction: str, pointer: Operand, values: list[Operand]) -> None:
        places = ", ".join(f"${1 + n}" for n in range(len(values)))
        text = f"{instruction} [$0], {places if len(values) == 1 else f'{{{places}}}'};"
        registers = ",".join(CONSTRAINTS[value.type] for value in values)
        args = ", ".join(map(str, (self.f.convert("ptrtoint", pointer, "i64"), *values)))
        self.f.do(f'call void asm sideeffect "{text}", "l,{registers},~{{memory}}"({args})')

    def compare_exchange(self, pointer: Operand, expected: Operand, value: Operand) -> Operand:
        if value.type != "i16":
            return super().compare_exchange(pointer, expected, value)
        return self._atom("cas.b16", pointer, expected, value)

    def update_half(self, name: str, type: Scalar, pointer: Operand, value: Operand) -> Operand:
        if name != "add" or (type is not f16 and self.capability < HOPPER):
            return super().update_half(name, type, pointer, value)
        return self._atom(f"add.noftz.{type.name}", pointer, value)

    def _atom(self, operation: str, pointer: Operand, *values: Operand) -> Operand:
        space = "shared" if pointer.type == SHARED else "global"
        places = "".join(f", ${2 + n}" for n in range(len(values)))
        text = f"atom.relaxed.gpu.{space}.{operation} $0, [$1]{places};"
        args = ", ".join(map(str, (self.f.convert("ptrtoint", pointer, "i64"), *values)))
        return self.f.let(
            "i16", f'call i16 asm sideeffect "{text}", "=h,l{",h" * len(values)},~{{memory}}"({args})'
        )
