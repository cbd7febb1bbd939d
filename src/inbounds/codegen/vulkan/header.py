"""The fields of `interface.HEADER`, as parameters that the kernel and every routine can use."""

from __future__ import annotations

from inbounds.codegen.vulkan.rewriter import Rewriter
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, u32, u64

FIRST_BLOCK = ir.Parameter(u32, "<first block>", ir.Role.SCALAR)
GRID = [ir.Parameter(u32, f"<grid {axis}>", ir.Role.SCALAR) for axis in range(3)]
FAULT_STATE = ir.Parameter(Pointer.GLOBAL, "<fault state>", ir.Role.DATA)
LAUNCH_NUMBER = ir.Parameter(u64, "<launch>", ir.Role.SCALAR)
TABLES = ir.Parameter(Pointer.GLOBAL, "<tables>", ir.Role.DATA)
FIELDS = [FIRST_BLOCK, *GRID, FAULT_STATE, LAUNCH_NUMBER, TABLES]


def block_id(out: Rewriter, axis: int) -> ir.Value:
    """The block's position in the whole grid, as a u32."""
    workgroup = out.position(Opcode.BLOCK_ID, axis)
    return workgroup if axis else out.op(Opcode.ADD, workgroup, FIRST_BLOCK)
