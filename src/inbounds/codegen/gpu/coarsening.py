"""Thread coarsening: decides how many indices of a `forall` each GPU thread takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from inbounds.checks.options import CompileOptions
from inbounds.codegen.gpu.stencils import Stencil, find_stencil
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer

# One access at a time from each thread is too few to fill the memory bus, so a short kernel gets several.
_ITEMS_PER_THREAD = 4
_LONGEST = 160  # nodes
# Most of a stencil's loads hit the cache, so it needs more items to keep as many bytes on the bus, and a
# register limit so that no fewer threads are resident. The assembler spills rather than delay a load, so this
# is only for a stencil whose loaded values all fit in registers.
_STENCIL_ITEMS_PER_THREAD = 8
_STENCIL_REGISTERS = 40
_REGISTERS_PER_ARRAY = 7  # The registers that an array's addresses take.
_LONGEST_STENCIL = 48  # nodes
_COSTLY = frozenset({Opcode.DIV, Opcode.FLOORDIV, Opcode.MOD, Opcode.MATH})


class Coarsening(NamedTuple):
    """How many indices each thread takes, and the register limit and stencil that go with that number."""

    items_per_thread: int
    max_registers: int | None
    stencil: Stencil | None = None


def choose_coarsening(program: ir.Program, options: CompileOptions) -> Coarsening:
    """Gives several items to each thread of a short `forall` kernel without loops, and one to any other."""
    if not isinstance(program.geometry, ir.Forall) or obstacle_to_coarsening(program, options):
        return Coarsening(1, options.max_registers)
    stencil = find_stencil(program, _STENCIL_ITEMS_PER_THREAD)
    if stencil and not options.max_registers and _is_light(program, stencil):
        return Coarsening(_STENCIL_ITEMS_PER_THREAD, _STENCIL_REGISTERS, stencil)
    return Coarsening(_ITEMS_PER_THREAD, options.max_registers, find_stencil(program, _ITEMS_PER_THREAD))


def obstacle_to_coarsening(program: ir.Program, options: CompileOptions) -> ir.Remark | None:
    """Why each thread of a `forall` must take one index, if it must."""
    nodes, whole = list(ir.walk(program.body.body)), program.body.where
    if not (options.optimise and options.opt_level > 0 and not options.sanitize):
        return ir.Remark(whole, "optimisation is switched off")
    used = {arg for node in nodes for arg in node.args}
    for node in nodes:
        if isinstance(node, ir.Loop | ir.For):
            return ir.Remark(node.where, "the kernel has a loop, so each index keeps a GPU thread of its own")
        code = node.code if isinstance(node, ir.Op) else None
        if code is Opcode.LOCAL:
            return ir.Remark(node.where, "the kernel has a local array")
        if code in ops.ATOMICS and (code is not Opcode.ATOMIC or node.results[0] in used):
            return ir.Remark(node.where, "this atomic does more than update an element")
    if len(nodes) > _LONGEST or not isinstance(program.body.body[-1], ir.Jump):
        return ir.Remark(whole, "the kernel is too long to be copied for several indices")
    return None


def _is_light(program: ir.Program, stencil: Stencil) -> bool:
    """Whether a stencil is short and cheap enough for more items within `_STENCIL_REGISTERS`."""
    arrays = {op.args[0] for op in program.ops({Opcode.ELEMENT}) if isinstance(op.args[0], ir.Parameter)}
    types = {result.type for node in program.body.body for result in node.results}
    return (
        stencil.loaded + _REGISTERS_PER_ARRAY * len(arrays) <= _STENCIL_REGISTERS
        and len(program.body.body) <= _LONGEST_STENCIL
        and [len(store.args[1:]) for store in program.ops({Opcode.STORE})] == [1]
        and not program.ops(_COSTLY)
        and all(isinstance(type, Pointer) or type.itemsize <= 4 for type in types)
    )


def reciprocals(shape: Sequence[int]) -> list[int]:
    """The reciprocals of a `forall`'s extents but the first, which the launch passes after the parameters.

    With the multiplier in the low half and the shift in the high one, `n * multiplier >> shift` is
    `n // extent` for every n below 2**31.
    """
    shifts = [31 + (extent - 1).bit_length() for extent in shape[1:]]
    return [shift << 32 | (1 << shift) // extent + 1 for shift, extent in zip(shifts, shape[1:], strict=True)]
