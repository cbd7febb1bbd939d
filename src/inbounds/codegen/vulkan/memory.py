"""Emits loads, stores, atomics and barriers, under Vulkan's memory model."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from inbounds.codegen.vulkan.control import ControlEmitter
from inbounds.codegen.vulkan.interface import DeviceProperties
from inbounds.codegen.vulkan.rewriter import RELAXED, refusal
from inbounds.codegen.vulkan.spirv import (
    Capability,
    Decoration,
    MemoryAccess,
    Module,
    Op,
    Scope,
    Semantics,
    StorageClass,
)
from inbounds.codegen.vulkan.storage import Segment, Storage, size_of
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.ops import Opcode
from inbounds.ir.types import UNSIGNED, Pointer, Scalar, Type, boolean, f32, f64, u8, u32, u64

_WIDEST = 16  # bytes in one access
_ALL_MEMORY = Semantics.UniformMemory | Semantics.WorkgroupMemory
_ACQUIRE = Semantics.Acquire | Semantics.MakeVisible | _ALL_MEMORY
_RELEASE = Semantics.Release | Semantics.MakeAvailable | _ALL_MEMORY
_FENCE = Semantics.AcquireRelease | Semantics.MakeVisible | Semantics.MakeAvailable | _ALL_MEMORY
_UPDATES = {"add": "IAdd", "and": "And", "or": "Or", "xor": "Xor", "exchange": "Exchange"}
_BUFFER_ACCESS = {1: Capability.StorageBuffer8BitAccess, 2: Capability.StorageBuffer16BitAccess}
_SHARED_ACCESS = {
    1: Capability.WorkgroupMemoryExplicitLayout8BitAccessKHR,
    2: Capability.WorkgroupMemoryExplicitLayout16BitAccessKHR,
}


class _Cell(NamedTuple):
    """The type of one access: a number, or a vector of them."""

    part: Scalar
    length: int = 1

    @property
    def size(self) -> int:
        return self.part.itemsize * self.length


class MemoryEmitter(ControlEmitter):
    def __init__(
        self,
        module: Module,
        program: ir.Program,
        device: DeviceProperties,
        read_only: frozenset[ir.Parameter],
    ) -> None:
        super().__init__(module, program)
        self.device, self.storage = device, Storage(program, read_only, device.explicit_layout)
        self.views: dict[tuple[Segment, _Cell], int] = {}
        self.synchronises = bool(program.ops(ops.ATOMICS | {Opcode.BARRIER, Opcode.WARP_SYNC, Opcode.FENCE}))

    def held_as(self, type: Type) -> Scalar:
        """The number that stands for a value. Without f64, a device can still move one's bits."""
        if isinstance(type, Pointer):
            return u64 if type is Pointer.GLOBAL else u32
        is_native = type in (boolean, f32) or (type is f64 and self.device.f64)
        return type if is_native else UNSIGNED[type.itemsize]

    def type_of(self, type: Type) -> int:
        return self.module.scalar(self.held_as(type))

    def resize(self, value: int, source: Scalar, to: Scalar) -> int:
        """Converts between integers and bools."""
        f, bits, type = self.f, self.module.bits, self.module.scalar(to)
        if source.bits == to.bits:
            return value
        if source is boolean:
            return f.let(Op.Select, type, value, bits(to, 1), bits(to, 0))
        if to is boolean:
            return f.let(Op.INotEqual, type, value, bits(source, 0))
        return f.let(Op.SConvert if source.is_signed and to.bits > source.bits else Op.UConvert, type, value)

    def reinterpret(self, value: int, source: Type, to: Type) -> int:
        source, to = self.held_as(source), self.held_as(to)
        if source.is_float is to.is_float:
            return self.resize(value, source, to)
        return self.f.let(Op.Bitcast, self.module.scalar(to), value)

    # Addresses

    def cell(self, segment: Segment, size: int) -> _Cell:
        """The type in which to move `size` bytes, by one access or several."""
        if segment.space is Pointer.GLOBAL or (
            segment.space is Pointer.SHARED and self.device.explicit_layout
        ):
            return _Cell(UNSIGNED[min(size, 4)], -(-min(size, _WIDEST) // 4))
        narrowest = min(*segment.widths, *segment.atomic_widths, 8 if segment.atomic_widths else 4)
        if segment.atomic_widths - {narrowest}:
            need = "atomics on shared memory that it also accesses in smaller parts"
            raise refusal(self.program, f"{need} (VK_KHR_workgroup_memory_explicit_layout)")
        return _Cell(UNSIGNED[narrowest])

    def pointer(self, segment: Segment, address: int, cell: _Cell, number: int = 0) -> int:
        """A SPIR-V pointer to the cell that is `number` cells after an address."""
        f, module, type = self.f, self.module, self.module.vector(*cell)
        word = self.held_as(segment.space)
        if number:
            address = f.let(Op.IAdd, module.scalar(word), address, module.bits(word, number * cell.size))
        if segment.space is Pointer.GLOBAL:
            module.capabilities.add(_BUFFER_ACCESS.get(cell.size, Capability.Shader))
            space, path = StorageClass.PhysicalStorageBuffer, [module.integer(0)]
            block = module.block((type, 0), is_read_only=segment.is_read_only)
            base = f.let(Op.ConvertUToPtr, module.pointer(space, block), address)
        else:
            space = StorageClass.Workgroup if segment.space is Pointer.SHARED else StorageClass.Function
            is_block = space is StorageClass.Workgroup and self.device.explicit_layout
            shift = module.integer(cell.size.bit_length() - 1)
            path = [
                *[module.integer(0)] * is_block,
                f.let(Op.ShiftRightLogical, module.scalar(u32), address, shift),
            ]
            if (segment, cell) not in self.views:
                self.views[segment, cell] = self.declare(segment, cell, is_block)
            base = self.views[segment, cell]
        return f.let(Op.AccessChain, module.pointer(space, type), base, *path)

    def declare(self, segment: Segment, cell: _Cell, is_block: bool) -> int:
        """A variable that shows a segment as an array of cells. All blocks in shared memory overlap."""
        module, length = self.module, max(segment.size // cell.size, 1)
        array = module.array(module.vector(*cell), length, cell.size * is_block)
        if segment.space is Pointer.LOCAL:
            return self.f.variable(array)
        if not is_block:
            return module.variable(StorageClass.Workgroup, array)
        module.extensions.add("SPV_KHR_workgroup_memory_explicit_layout")
        module.capabilities.add(Capability.WorkgroupMemoryExplicitLayoutKHR)
        module.capabilities.add(_SHARED_ACCESS.get(cell.size, Capability.Shader))
        variable = module.variable(StorageClass.Workgroup, module.block((array, 0)))
        module.decorate(variable, Decoration.Aliased)
        return variable

    def access(self, segment: Segment, cell: _Cell) -> tuple[int, ...]:
        """The memory operands of a load or a store. Barriers and atomics order only non-private ones."""
        is_shared = self.synchronises and not segment.is_read_only and segment.space is not Pointer.LOCAL
        flags = MemoryAccess.NonPrivatePointer if is_shared else 0
        return (flags | MemoryAccess.Aligned, cell.size) if segment.space is Pointer.GLOBAL else (flags,)

    # Loads and stores

    def regroup(self, parts: list[int], source: Scalar, to: Scalar) -> list[int]:
        """The same bytes as unsigned integers of another size."""
        f, module = self.f, self.module
        if source is to:
            return parts
        if u64 in (source, to) and u32 not in (source, to):
            return self.regroup(self.regroup(parts, source, u32), u32, to)
        if source is u64:
            pairs = [f.let(Op.Bitcast, module.vector(u32, 2), part) for part in parts]
            return [half for pair in pairs for half in self.split(pair, _Cell(u32, 2))]
        if source.bits > to.bits:
            shifts, type = range(0, source.bits, to.bits), module.scalar(source)
            moved = [f.let(Op.ShiftRightLogical, type, p, module.integer(s)) for p in parts for s in shifts]
            return [self.resize(part, source, to) for part in moved]
        return [self.concatenate(group, source, to) for group in _batched(parts, to.bits // source.bits)]

    def concatenate(self, parts: list[int], source: Scalar, to: Scalar) -> int:
        f, type = self.f, self.module.scalar(to)
        if to is u64:
            return f.let(Op.Bitcast, type, self.join(parts, _Cell(u32, 2)))
        whole, *others = (self.resize(part, source, to) for part in parts)
        for shift, part in zip(itertools.count(source.bits, source.bits), others):
            placed = f.let(Op.ShiftLeftLogical, type, part, self.module.integer(shift))
            whole = f.let(Op.BitwiseOr, type, whole, placed)
        return whole

    def split(self, value: int, cell: _Cell) -> list[int]:
        if cell.length == 1:
            return [value]
        type = self.module.scalar(cell.part)
        return [self.f.let(Op.CompositeExtract, type, value, at) for at in range(cell.length)]

    def join(self, parts: list[int], cell: _Cell) -> int:
        return self.f.let(Op.CompositeConstruct, self.module.vector(*cell), *parts) if parts[1:] else parts[0]

    def load(self, op: ir.Op, address: int) -> list[int]:
        segment, type = self.storage.of(op.args[0]), op.results[0].type
        size, parts = size_of(type) * len(op.results), []
        cell, bits = self.cell(segment, size), UNSIGNED[size_of(type)]
        for number in range(size // cell.size):
            pointer = self.pointer(segment, address, cell, number)
            loaded = self.f.let(Op.Load, self.module.vector(*cell), pointer, *self.access(segment, cell))
            parts += self.split(loaded, cell)
        return [self.reinterpret(value, bits, type) for value in self.regroup(parts, cell.part, bits)]

    def store(self, op: ir.Op, address: int, *values: int) -> None:
        segment, type = self.storage.of(op.args[0]), op.args[1].type
        cell, bits = self.cell(segment, type.itemsize * len(values)), UNSIGNED.get(type.itemsize, u8)
        parts = self.regroup([self.reinterpret(value, type, bits) for value in values], bits, cell.part)
        for number, group in enumerate(_batched(parts, cell.length)):
            pointer = self.pointer(segment, address, cell, number)
            self.f.do(Op.Store, pointer, self.join(group, cell), *self.access(segment, cell))

    # Atomics and barriers

    def atomic(self, op: ir.Op, address: int, *values: int) -> list[int]:
        f, module, segment = self.f, self.module, self.storage.of(op.args[0])
        type, name = (op.results or op.args[1:])[0].type, op.attribute
        self.cell(segment, type.itemsize)  # It refuses a segment that has no cells of this size.
        if type.bits == 64:
            module.capabilities.add(Capability.Int64Atomics)
        scope = Scope.QueueFamily if segment.space is Pointer.GLOBAL else Scope.Workgroup
        place = self.pointer(segment, address, _Cell(self.held_as(type))), module.integer(scope)
        relaxed = module.integer(0)
        if op.code is Opcode.ATOMIC_STORE:
            f.do(Op.AtomicStore, *place, relaxed if name == RELAXED else module.integer(_RELEASE), *values)
            return []
        if op.code is Opcode.ATOMIC_LOAD:  # It is volatile, so that it stays in a loop that waits.
            code = Op.AtomicLoad
            operands = [module.integer(Semantics.Volatile | (0 if name == RELAXED else _ACQUIRE))]
        elif op.code is Opcode.COMPARE_EXCHANGE:
            code, operands = Op.AtomicCompareExchange, [relaxed, relaxed, *reversed(values)]
        elif type is f32:
            module.extensions.add("SPV_EXT_shader_atomic_float_add")
            module.capabilities.add(Capability.AtomicFloat32AddEXT)
            code, operands = Op.AtomicFAddEXT, [relaxed, *values]
        else:
            code = Op["Atomic" + _UPDATES.get(name, ("S" if type.is_signed else "U") + name.title())]
            operands = [relaxed, *values]
        return [f.let(code, self.type_of(type), *place, *operands)]

    def barrier(self, scope: Scope) -> None:
        self.f.do(Op.ControlBarrier, *[self.module.integer(scope)] * 2, self.module.integer(_FENCE))

    def fence(self) -> None:
        self.f.do(Op.MemoryBarrier, self.module.integer(Scope.QueueFamily), self.module.integer(_FENCE))


def _batched(parts: list[int], count: int) -> list[list[int]]:
    return [parts[first : first + count] for first in range(0, len(parts), count)]
