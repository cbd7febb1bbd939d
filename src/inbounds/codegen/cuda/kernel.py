"""The CUDA target's entry point: lowers a kernel to LLVM IR for NVIDIA GPUs."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from inbounds.checks.access import padded
from inbounds.checks.host_values import HostValues
from inbounds.checks.options import CompileOptions, TargetTraits
from inbounds.codegen.cuda import faults, tile_passes
from inbounds.codegen.cuda.arithmetic import CudaArithmetic
from inbounds.codegen.cuda.atomics import CudaAtomics
from inbounds.codegen.cuda.bulk_copies import BulkCopies, barrier_bytes
from inbounds.codegen.cuda.debug_info import LineTable
from inbounds.codegen.cuda.nvvm import GLOBAL, HOPPER, REGISTER_FILE, SHARED
from inbounds.codegen.cuda.producer_launch import TENSOR_MAP_BYTES, ProducerLaunch, TensorMap
from inbounds.codegen.cuda.roles import Roles
from inbounds.codegen.writer import Operand
from inbounds.ir import nodes as ir
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.tiles import OPERAND_ALIGNMENT
from inbounds.ir.types import NARROW_FLOATS, Pointer, f64, u32

TRAITS = TargetTraits(slow_int64=True, branches_delay_loads=True, stages_tiles=True)
STATIC_SHARED_LIMIT = 48 << 10


class CudaSource(NamedTuple):
    """A kernel's LLVM text, and what a launch must provide for it."""

    llvm: str
    entry: str
    dynamic_shared_bytes: int
    indices_per_block: int  # under `forall`, whose blocks have FORALL_BLOCK threads
    host_floats: list[tuple[str, str]]
    """The `struct` format and the host expression of each float that the launcher computes."""
    producer: ProducerLaunch | None


def lower(
    program: ir.Program,
    unshared: frozenset[ir.Parameter],
    capability: int,
    options: CompileOptions,
    has_ptx_81: bool = True,
) -> CudaSource:
    """Lowers a placed program for a compute capability, such as 90 for 9.0."""
    program, roles = tile_passes.run(program, unshared, capability, options)
    kernel = _CudaKernel(program, unshared, capability, options, has_ptx_81, roles)
    floats = [
        ("d" if value.type is f64 else "f4x", text) for value, text in kernel.host_floats.passed.items()
    ]
    indices = kernel.items_per_thread * ir.FORALL_BLOCK
    producer = roles and producer_launch(roles, kernel.host_floats)
    return CudaSource(str(kernel.module), kernel.f.name, kernel.dynamic_bytes, indices, floats, producer)


def producer_launch(roles: Roles, host: HostValues) -> ProducerLaunch:
    """What a launch must provide for a program that has these roles."""
    maps = [
        TensorMap(
            ring.matrix.type.itemsize,
            *ring.box,
            ring.source.is_clipped,
            [
                str(host.text(each))
                for each in (ring.source.array, *ring.source.extents, *ring.source.strides[1:])
            ],
        )
        for ring in roles.buffers
    ]
    return ProducerLaunch(roles.threads, roles.cluster, roles.is_persistent, maps)


class _CudaKernel(CudaAtomics):
    """Completes the lowering with CUDA's entry point, shared memory and faults. The constructor writes it."""

    pointer_types: ClassVar = {Pointer.GLOBAL: GLOBAL, Pointer.SHARED: SHARED, Pointer.LOCAL: "ptr"}
    atomic_scope = 'syncscope("device")'
    vectorises = True
    arithmetic: CudaArithmetic

    def __init__(
        self,
        program: ir.Program,
        unshared: frozenset[ir.Parameter],
        capability: int,
        options: CompileOptions,
        has_ptx_81: bool,
        roles: Roles | None,
    ) -> None:
        name = "ib_" + re.sub(r"\W", "_", program.name, flags=re.ASCII)
        super().__init__(program, unshared, name, options)
        f, self.capability, self.has_ptx_81, self.roles = self.f, capability, has_ptx_81, roles
        self.arithmetic = CudaArithmetic(f, program.fast_math, capability)
        self.lines = LineTable(self.module, name, program.body.where) if options.lineinfo else None
        self.locate(program.body)
        self.receive_parameters()
        if roles:
            nbytes = len(roles.buffers) * TENSOR_MAP_BYTES
            self.tensor_maps = f.parameter("ptr", f'byval([{nbytes} x i8]) align 64 "nvvm.grid_constant"')
        self.fault_state, self.launch = f.parameter(GLOBAL), f.parameter("i64")
        self.plan_shared_memory()
        if capability == HOPPER and program.ops({Opcode.MATMUL}):
            self.find_warpgroup()
        if self.write_body():
            self.drain()
            f.do("ret void")
        f.finish(prefix="ptx_kernel", attributes=self.attributes())

    def attributes(self) -> str:
        """The function's attributes: the block's shape, the register limit and the debug information."""
        geometry, registers = self.program.geometry, self.coarsening.max_registers
        block = geometry.block if isinstance(geometry, ir.Grid) else (ir.FORALL_BLOCK,)
        if self.roles:
            block, registers = (self.roles.threads, 1, 1), self.roles.registers
        text = f'convergent "nvvm.reqntid"="{",".join(map(str, block))}"'
        if self.roles and self.roles.cluster > 1:
            text += f' "nvvm.cluster_dim"="{self.roles.cluster},1,1"'
        # A limit above what the block's size leaves would replace it, and the launch would be refused.
        warps = 4 * -(-math.prod(block) // (4 * WARP_SIZE))
        if registers and registers <= REGISTER_FILE // (warps * WARP_SIZE) // 8 * 8:
            text += f' "nvvm.maxnreg"="{registers}"'
        return text + (f" !dbg {self.lines.function}" if self.lines else "")

    def locate(self, node: ir.Node) -> None:
        if self.lines:
            self.f.attachment = self.lines.attachment(node.where)

    def plan_shared_memory(self) -> None:
        """Chooses between static and dynamic shared memory, and places what has to come first."""
        program = self.program
        arrays, broadcasts = program.ops({Opcode.SHARED}), bool(program.ops({Opcode.BLOCK_BROADCAST}))
        needed = sum(padded(op.attribute) for op in arrays) + 16 * broadcasts
        self.is_dynamic, self.dynamic_bytes = needed > STATIC_SHARED_LIMIT or bool(self.roles), 0
        buffers = self.roles.buffers if self.roles else []
        tiles = [self.shared(each.nbytes, OPERAND_ALIGNMENT) for each in buffers]
        # What may hold a matrix for the tensor cores comes first, where it needs no padding to be aligned.
        self.matrices = {
            op: self.shared(op.attribute, OPERAND_ALIGNMENT)
            for op in (arrays if program.ops({Opcode.MATMUL}) else ())
            if op.attribute % OPERAND_ALIGNMENT == 0
        }
        if broadcasts:
            self.broadcast_slot = self.shared(8)
        if self.roles:
            barriers = self.shared(barrier_bytes(self.roles))
            self.bulk_copies = BulkCopies(self.f, self.roles, tiles, barriers, self.tensor_maps)

    def storage(self, op: ir.Op) -> Operand:
        if op.code is Opcode.SHARED:
            return self.matrices.get(op) or self.shared(op.attribute)
        return self.f.allocate(f"[{op.attribute} x i8]")

    def shared(self, size: int, alignment: int = 16) -> Operand:
        definitions = self.module.definitions
        if self.is_dynamic:
            definitions.setdefault(
                "shared", f"@shared = external addrspace(3) global [0 x i8], align {alignment}"
            )
            self.dynamic_bytes += padded(size)
            return self.f.offset(Operand(SHARED, "@shared"), self.dynamic_bytes - padded(size))
        name = f"shared{len(definitions)}"
        definitions[name] = (
            f"@{name} = internal addrspace(3) global [{max(size, 1)} x i8] undef, align {alignment}"
        )
        return Operand(SHARED, f"@{name}")

    def store(self, op: ir.Op, pointer: Operand, values: list[Operand]) -> None:
        type = op.args[1].type
        if type in NARROW_FLOATS and (words := self.arithmetic.packed(values, type)):
            op, values = dataclasses.replace(op, args=[op.args[0], *(ir.Value(u32) for _ in words)]), words
        super().store(op, pointer, values)

    def fault_handler(self, site: int, reported: Sequence[Operand]) -> Callable[[], None]:
        offset = self.item.distance

        def fault() -> None:
            faults.record(self.f, self.fault_state, self.launch, site, offset, reported)
            self.end_thread()

        return fault

    def has_faulted(self) -> Operand:
        return faults.has_faulted(self.f, self.fault_state, self.launch)
