"""Emits a legalised program, in which each operation is about one instruction, as a SPIR-V module."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from inbounds.checks.access import padded
from inbounds.codegen.vulkan import header
from inbounds.codegen.vulkan.interface import HEADER, DeviceProperties
from inbounds.codegen.vulkan.memory import MemoryEmitter
from inbounds.codegen.vulkan.rewriter import UNFUSED, Call, Read, Write, Zero, refusal
from inbounds.codegen.vulkan.spirv import (
    BuiltIn,
    Capability,
    Decoration,
    Function,
    Glsl,
    MemoryAccess,
    Mode,
    Module,
    Op,
    Scope,
    StorageClass,
)
from inbounds.codegen.vulkan.storage import size_of
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import PROVED, Opcode
from inbounds.ir.types import Pointer, Scalar, boolean, f16, u32, u64

_LOGICAL = {
    Opcode.AND: Op.LogicalAnd,
    Opcode.OR: Op.LogicalOr,
    Opcode.XOR: Op.LogicalNotEqual,
    Opcode.EQ: Op.LogicalEqual,
    Opcode.NE: Op.LogicalNotEqual,
}
_UNSIGNED: dict[Any, Op | Glsl] = {
    Opcode.ADD: Op.IAdd,
    Opcode.SUB: Op.ISub,
    Opcode.MUL: Op.IMul,
    Opcode.FLOORDIV: Op.UDiv,
    Opcode.MOD: Op.UMod,
    Opcode.MIN: Glsl.UMin,
    Opcode.MAX: Glsl.UMax,
    Opcode.AND: Op.BitwiseAnd,
    Opcode.OR: Op.BitwiseOr,
    Opcode.XOR: Op.BitwiseXor,
    Opcode.SHL: Op.ShiftLeftLogical,
    Opcode.SHR: Op.ShiftRightLogical,
    # These two give the position of a bit, or -1. `Arithmetic` makes counts of that.
    Opcode.CLZ: Glsl.FindUMsb,
    Opcode.CTZ: Glsl.FindILsb,
    Opcode.POPCOUNT: Op.BitCount,
    Opcode.BIT_REVERSE: Op.BitReverse,
    Opcode.EQ: Op.IEqual,
    Opcode.NE: Op.INotEqual,
    Opcode.LT: Op.ULessThan,
    Opcode.LE: Op.ULessThanEqual,
}
_SIGNED = _UNSIGNED | {
    Opcode.MIN: Glsl.SMin,
    Opcode.MAX: Glsl.SMax,
    Opcode.SHR: Op.ShiftRightArithmetic,
    Opcode.LT: Op.SLessThan,
    Opcode.LE: Op.SLessThanEqual,
}
_FLOAT: dict[Any, Op | Glsl] = {
    Opcode.ADD: Op.FAdd,
    Opcode.SUB: Op.FSub,
    Opcode.MUL: Op.FMul,
    Opcode.DIV: Op.FDiv,
    Opcode.FMA: Glsl.Fma,
    Opcode.EQ: Op.FOrdEqual,
    Opcode.NE: Op.FUnordNotEqual,
    Opcode.LT: Op.FOrdLessThan,
    Opcode.LE: Op.FOrdLessThanEqual,
    "rint": Glsl.RoundEven,
    "fmin": Glsl.NMin,
    "fmax": Glsl.NMax,
    **{name: Glsl[name.title()] for name in ("floor", "ceil", "trunc", "sqrt")},
    **{name: Glsl[name.title()] for name in ("exp", "exp2", "log", "log2")},
}
_MAY_WRAP = {Opcode.ADD, Opcode.SUB, Opcode.MUL}
_GROUP_OPERATIONS = {Opcode.WARP_SUM: 0, Opcode.WARP_SCAN: 1}  # Reduce and InclusiveScan


class ShaderEmitter:
    """Writes the kernel and the routines that it calls. With a `subgroup_size`, subgroups are its warps."""

    def __init__(
        self,
        program: ir.Program,
        device: DeviceProperties,
        read_only: frozenset[ir.Parameter],
        subgroup_size: int,
    ) -> None:
        self.program, self.device, self.subgroup_size = program, device, subgroup_size
        self.read_only = read_only
        self.module = Module()
        self.routines: dict[ir.Program, int] = {}
        self.tables = bytearray()
        self.table_offsets: dict[bytes, int] = {}

        self.words_in_buffer = HEADER.size + 8 * len(program.parameters) > device.push_constant_bytes
        self.words_address = ir.Parameter(u64, "<words>", ir.Role.SCALAR)
        self.pushed = header.FIELDS + ([self.words_address] if self.words_in_buffer else program.parameters)
        self.push_constants = self.module.variable(StorageClass.PushConstant, self.block(self.pushed))
        self.push_constant_bytes = sum(size_of(parameter.type) for parameter in self.pushed)

    def block(self, parameters: list[ir.Parameter], is_read_only: bool = False) -> int:
        members, offset = [], 0
        for parameter in parameters:
            members.append((self.module.scalar(u32 if parameter.type is u32 else u64), offset))
            offset += size_of(parameter.type)
        return self.module.block(*members, is_read_only=is_read_only)

    def table(self, array: np.ndarray[Any, Any]) -> int:
        """The offset of a table among the shader's."""
        if (data := array.tobytes()) not in self.table_offsets:
            self.table_offsets[data] = len(self.tables)
            self.tables += data.ljust(padded(max(len(data), 1)), b"\0")
        return self.table_offsets[data]

    def routine(self, routine: ir.Program) -> int:
        if routine not in self.routines:
            self.routines[routine] = _FunctionEmitter(self, routine, routine.parameters).emit()
        return self.routines[routine]

    def assemble(self) -> bytes:
        program, module, device = self.program, self.module, self.device
        kernel = _FunctionEmitter(self, program, [])
        if (needed := kernel.storage.shared_bytes) > device.shared_bytes:
            raise refusal(program, f"{needed} bytes of shared memory, and the limit is {device.shared_bytes}")
        entry = kernel.emit()
        assert isinstance(program.geometry, ir.Grid)
        module.modes.append((Mode.LocalSize, *program.geometry.block))
        if self.subgroup_size:
            module.extensions.add("SPV_KHR_maximal_reconvergence")
            module.modes.append((Mode.MaximallyReconvergesKHR,))
        module.control_floats(device)
        return module.assemble(entry)


class _FunctionEmitter(MemoryEmitter):
    def __init__(self, shader: ShaderEmitter, program: ir.Program, parameters: list[ir.Parameter]) -> None:
        super().__init__(shader.module, program, shader.device, shader.read_only)
        self.shader = shader
        types = [self.type_of(parameter.type) for parameter in parameters]
        self.f = Function(self.module, program.name, self.result_type(program.body), types)
        self.values.update(zip(parameters, self.f.parameters, strict=True))

    def emit(self) -> int:
        self.region(self.program.body.body)
        return self.f.finish()

    def result_type(self, node: ir.Node) -> int:
        return self.type_of(node.results[0].type) if node.results else self.module.type(Op.TypeVoid)

    def use(self, value: ir.Value) -> int:
        if value not in self.values:
            if isinstance(value, ir.Const):
                self.values[value] = self.module.bits(self.held_as(value.type), _pattern(value))
            elif isinstance(value, Zero):
                self.values[value] = self.module.bits(self.held_as(value.type), 0)
            else:
                assert isinstance(value, ir.Parameter)
                code, self.f.code = self.f.code, self.f.prologue
                self.values[value], self.f.code = self.receive(value), code
        return self.values[value]

    def receive(self, parameter: ir.Parameter) -> int:
        """Loads a field of the header, or a word."""
        f, module, shader, type = self.f, self.module, self.shader, self.type_of(parameter.type)
        access: tuple[int, ...] = ()
        if parameter in shader.pushed:
            space, members, base = StorageClass.PushConstant, shader.pushed, shader.push_constants
        else:
            space, members = StorageClass.PhysicalStorageBuffer, shader.program.parameters
            block = module.pointer(space, shader.block(members, is_read_only=True))
            base, access = (
                f.let(Op.ConvertUToPtr, block, self.use(shader.words_address)),
                (MemoryAccess.Aligned, 8),
            )
        member = module.integer(members.index(parameter))
        return f.let(Op.Load, type, f.let(Op.AccessChain, module.pointer(space, type), base, member), *access)

    def simple(self, node: ir.Node) -> None:
        args, results = [self.use(arg) for arg in node.args], []
        if isinstance(node, ir.Op):
            results = self.operation(node, args)
        elif isinstance(node, Read):
            results = [self.read(node.variable)]
        elif isinstance(node, Write):
            self.f.do(Op.Store, self.variable(node.variable), *args)
        else:
            assert isinstance(node, Call)
            results = [
                self.f.let(Op.FunctionCall, self.result_type(node), self.shader.routine(node.routine), *args)
            ]
        self.values.update(zip(node.results, results, strict=False))

    def operation(self, op: ir.Op, args: list[int]) -> list[int]:
        if op.code in ops.ARITHMETIC:
            return [self.arithmetic(op, args)]
        if op.code in ops.ATOMICS:
            return self.atomic(op, *args)
        match op.code:
            case Opcode.LOAD:
                return self.load(op, self.varying(op.args[0].type, *args))
            case Opcode.STORE:
                self.store(op, *args)
            case Opcode.FENCE:
                self.fence()
            case Opcode.BARRIER:
                self.barrier(Scope.Workgroup)
            case Opcode.WARP_SYNC:
                self.barrier(Scope.Subgroup)
            case Opcode.THREAD_ID | Opcode.BLOCK_ID:
                return [self.position(op)]
            case code if code in ops.WARP_COLLECTIVES:
                return [self.subgroup_operation(op, args)]
            case _:
                return [self.address(op, args)]
        return []

    def varying(self, space: Pointer, address: int) -> int:
        """The same address, plus a zero that the driver must take to differ between lanes."""
        if space is Pointer.LOCAL or not self.device.speculates_uniform_loads:
            return address
        f, type, word = self.f, self.module.scalar(u32), self.held_as(space)
        zero = f.let(Op.ShiftRightLogical, type, self.use(header.GRID[1]), self.module.integer(16))
        zero = f.let(Op.BitwiseAnd, type, zero, self.built_in(BuiltIn.LocalInvocationIndex))
        return f.let(Op.IAdd, self.type_of(space), address, self.resize(zero, u32, word))

    def address(self, op: ir.Op, args: list[int]) -> int:
        f, module, type = self.f, self.module, self.result_type(op)
        match op.code:
            case Opcode.SHARED | Opcode.LOCAL:
                return module.integer(self.storage.offsets[op])
            case Opcode.TABLE:
                offset = module.bits(u64, self.shader.table(op.attribute))
                return f.let(Op.IAdd, type, self.use(header.TABLES), offset)
            case Opcode.ELEMENT:
                word = self.held_as(op.args[0].type)
                index, stride = (self.resize(args[n], op.args[n].type, word) for n in (1, 2))
                return f.let(Op.IAdd, type, args[0], f.let(Op.IMul, type, index, stride))
            case Opcode.ADDRESS:
                address, word = args[0], self.held_as(op.args[0].type)
                if op.args[0].type is not Pointer.GLOBAL:
                    start = module.integer(self.storage.of(op.args[0]).address)
                    address = f.let(Op.IAdd, module.scalar(word), address, start)
                return self.resize(address, word, op.results[0].type)
        raise TypeError(f"cannot emit {op.code}")

    def arithmetic(self, op: ir.Op, args: list[int]) -> int:
        f, code, source, type = self.f, op.code, op.args[0].type, self.result_type(op)
        if code is Opcode.SELECT:
            return f.let(Op.Select, type, *args)
        if code is Opcode.BIT_CAST:
            return self.reinterpret(args[0], source, op.results[0].type)
        if code is Opcode.CAST:
            return self.convert(args[0], source, op.results[0].type)
        if source is boolean:
            return f.let(_LOGICAL[code], type, *args)
        table = _FLOAT if source.is_float else _SIGNED if source.is_signed else _UNSIGNED
        name = table[op.attribute if code is Opcode.MATH else code]
        result = f.extended(name, type, *args) if isinstance(name, Glsl) else f.let(Op(name), type, *args)
        if source.is_float:
            if op.attribute != UNFUSED and code not in ops.COMPARISONS:
                self.exact(result)
        elif op.attribute == PROVED and code in _MAY_WRAP:
            self.module.decorate(
                result, Decoration.NoSignedWrap if source.is_signed else Decoration.NoUnsignedWrap
            )
        return result

    def exact(self, result: int) -> int:
        """Forbids fusing and reordering. Without it, Mesa also cancels two conversions that round."""
        if not self.program.fast_math:
            self.module.decorate(result, Decoration.NoContraction)
        return result

    def convert(self, value: int, source: Scalar, to: Scalar) -> int:
        f, type = self.f, self.type_of(to)
        if source is f16:
            return self.exact(f.let(Op.FConvert, type, f.let(Op.Bitcast, self.module.scalar(f16), value)))
        if to is f16:
            return f.let(Op.Bitcast, type, self.exact(f.let(Op.FConvert, self.module.scalar(f16), value)))
        if source.is_float:
            name = Op.FConvert if to.is_float else Op.ConvertFToS if to.is_signed else Op.ConvertFToU
        elif to.is_float:
            name = Op.ConvertSToF if source.is_signed else Op.ConvertUToF
        else:
            return self.resize(value, source, to)
        return self.exact(f.let(name, type, value))

    def built_in(self, name: BuiltIn, length: int = 1) -> int:
        type = self.module.vector(u32, length)
        return self.f.let(Op.Load, type, self.module.built_in(name, type))

    def position(self, op: ir.Op) -> int:
        f, type, size = self.f, self.module.scalar(u32), self.shader.subgroup_size
        if op.code is Opcode.BLOCK_ID:
            return f.let(Op.CompositeExtract, type, self.built_in(BuiltIn.WorkgroupId, 3), op.attribute)
        if not size:
            return self.built_in(BuiltIn.LocalInvocationIndex)
        # Vulkan does not say which invocations form a subgroup, so threads are numbered by theirs.
        self.module.capabilities.add(Capability.GroupNonUniform)
        first = f.let(Op.IMul, type, self.built_in(BuiltIn.SubgroupId), self.module.integer(size))
        return f.let(Op.IAdd, type, first, self.built_in(BuiltIn.SubgroupLocalInvocationId))

    def subgroup_operation(self, op: ir.Op, args: list[int]) -> int:
        f, module = self.f, self.module
        type, scope = module.scalar(u32), module.integer(Scope.Subgroup)
        if op.code is Opcode.BALLOT:
            module.capabilities.add(Capability.GroupNonUniformBallot)
            words = f.let(Op.GroupNonUniformBallot, module.vector(u32, 4), scope, *args)
            return f.let(Op.CompositeExtract, type, words, 0)
        if op.code is Opcode.SHUFFLE:
            module.capabilities.add(Capability.GroupNonUniformShuffle)
            return f.let(Op.GroupNonUniformShuffle, type, scope, *args)
        module.capabilities.add(Capability.GroupNonUniformArithmetic)
        return f.let(Op.GroupNonUniformIAdd, type, scope, _GROUP_OPERATIONS[op.code], *args)


def _pattern(number: ir.Const) -> int:
    """A constant's bits."""
    type = number.type
    if not type.is_float:
        return int(number.value)
    if type.format:
        return int(type.format.encode(number.value))
    return int.from_bytes(struct.pack(f"<{type.dtype.char}", number.value), "little")
