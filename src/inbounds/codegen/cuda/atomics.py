"""Atomics on 16-bit floats. LLVM would widen them to 32 bits, which may reach outside the array."""

from __future__ import annotations

from inbounds.codegen.cuda.nvvm import HOPPER, SHARED
from inbounds.codegen.cuda.tiles import CudaTiles
from inbounds.codegen.writer import Operand
from inbounds.ir.types import Scalar, f16


class CudaAtomics(CudaTiles):
    """Adds PTX's 16-bit atomics to the lowering."""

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
