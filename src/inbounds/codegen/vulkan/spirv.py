"""Writes SPIR-V's binary form. The names and numbers are those of its specification."""

from __future__ import annotations

import array
import enum
import itertools
import struct
from collections.abc import Hashable

from inbounds.codegen.vulkan.interface import DeviceProperties
from inbounds.ir.types import Scalar, boolean, u32

_MAGIC, _VERSION = 0x07230203, 0x00010500
_GL_COMPUTE, _PHYSICAL_ADDRESSES, _VULKAN_MEMORY_MODEL = 5, 5348, 3


class Op(enum.IntEnum):
    Name, Extension, ExtInstImport, ExtInst, MemoryModel = 5, 10, 11, 12, 14
    EntryPoint, ExecutionMode, Capability = 15, 16, 17
    TypeVoid, TypeBool, TypeInt, TypeFloat, TypeVector = 19, 20, 21, 22, 23
    TypeArray, TypeStruct, TypePointer, TypeFunction = 28, 30, 32, 33
    ConstantTrue, ConstantFalse, Constant, ConstantNull = 41, 42, 43, 46
    Function, FunctionParameter, FunctionEnd, FunctionCall = 54, 55, 56, 57
    Variable, Load, Store, AccessChain, Decorate, MemberDecorate = 59, 61, 62, 65, 71, 72
    CompositeConstruct, CompositeExtract = 80, 81
    ConvertFToU, ConvertFToS, ConvertSToF, ConvertUToF = 109, 110, 111, 112
    UConvert, SConvert, FConvert, ConvertUToPtr, Bitcast = 113, 114, 115, 120, 124
    IAdd, FAdd, ISub, FSub, IMul, FMul, UDiv, FDiv, UMod = 128, 129, 130, 131, 132, 133, 134, 136, 137
    LogicalEqual, LogicalNotEqual, LogicalOr, LogicalAnd, Select = 164, 165, 166, 167, 169
    IEqual, INotEqual, ULessThan, SLessThan, ULessThanEqual, SLessThanEqual = 170, 171, 176, 177, 178, 179
    FOrdEqual, FUnordNotEqual, FOrdLessThan, FOrdLessThanEqual = 180, 183, 184, 188
    ShiftRightLogical, ShiftRightArithmetic, ShiftLeftLogical = 194, 195, 196
    BitwiseOr, BitwiseXor, BitwiseAnd, BitReverse, BitCount = 197, 198, 199, 204, 205
    ControlBarrier, MemoryBarrier = 224, 225
    AtomicLoad, AtomicStore, AtomicExchange, AtomicCompareExchange, AtomicIAdd = 227, 228, 229, 230, 234
    AtomicSMin, AtomicUMin, AtomicSMax, AtomicUMax = 236, 237, 238, 239
    AtomicAnd, AtomicOr, AtomicXor, AtomicFAddEXT = 240, 241, 242, 6035
    LoopMerge, SelectionMerge, Label, Branch, BranchConditional, Switch = 246, 247, 248, 249, 250, 251
    Return, ReturnValue, Unreachable = 253, 254, 255
    GroupNonUniformBallot, GroupNonUniformShuffle, GroupNonUniformIAdd = 339, 345, 349


class Glsl(enum.IntEnum):
    """The extended instructions of GLSL.std.450."""

    RoundEven, Trunc, Floor, Ceil, Exp, Log, Exp2, Log2 = 2, 3, 8, 9, 27, 28, 29, 30
    Sqrt, UMin, SMin, UMax, SMax, Fma, FindILsb, FindUMsb, NMin, NMax = 31, 38, 39, 41, 42, 50, 73, 75, 79, 80


class Capability(enum.IntEnum):
    Shader, Float16, Float64, Int64, Int64Atomics, Int16, Int8 = 1, 9, 10, 11, 12, 22, 39
    GroupNonUniform, GroupNonUniformArithmetic, GroupNonUniformBallot, GroupNonUniformShuffle = 61, 63, 64, 65
    WorkgroupMemoryExplicitLayoutKHR = 4428
    WorkgroupMemoryExplicitLayout8BitAccessKHR, WorkgroupMemoryExplicitLayout16BitAccessKHR = 4429, 4430
    StorageBuffer16BitAccess, StorageBuffer8BitAccess = 4433, 4448
    DenormPreserve, SignedZeroInfNanPreserve, RoundingModeRTE = 4464, 4466, 4467
    VulkanMemoryModel, PhysicalStorageBufferAddresses, AtomicFloat32AddEXT = 5345, 5347, 6033


class Mode(enum.IntEnum):
    """The execution modes."""

    LocalSize, MaximallyReconvergesKHR = 17, 6023
    DenormPreserve, SignedZeroInfNanPreserve, RoundingModeRTE = 4459, 4461, 4462


class Decoration(enum.IntEnum):
    Block, ArrayStride, BuiltIn, Aliased, NonWritable, Offset = 2, 6, 11, 20, 24, 35
    NoContraction, NoSignedWrap, NoUnsignedWrap = 42, 4469, 4470


class BuiltIn(enum.IntEnum):
    WorkgroupId, LocalInvocationIndex, SubgroupId, SubgroupLocalInvocationId = 26, 29, 40, 41


class StorageClass(enum.IntEnum):
    Input, Workgroup, Function, PushConstant, PhysicalStorageBuffer = 1, 4, 7, 9, 5349


class Scope(enum.IntEnum):
    Workgroup, Subgroup, QueueFamily = 2, 3, 5


class Semantics(enum.IntFlag):
    Acquire, Release, AcquireRelease, UniformMemory, WorkgroupMemory = 0x2, 0x4, 0x8, 0x40, 0x100
    MakeAvailable, MakeVisible, Volatile = 0x2000, 0x4000, 0x8000


class MemoryAccess(enum.IntFlag):
    Aligned, NonPrivatePointer = 0x2, 0x20


def encode(op: Op, *operands: int) -> tuple[int, ...]:
    return (len(operands) + 1 << 16 | op, *operands)


def string(text: str) -> array.array[int]:
    data = text.encode()
    return array.array("I", data + bytes(4 - len(data) % 4))


class Module:
    """A compute shader. Equal types and equal constants have one id."""

    def __init__(self) -> None:
        self.fresh = itertools.count(1).__next__
        self.capabilities = {
            Capability.Shader,
            Capability.VulkanMemoryModel,
            Capability.PhysicalStorageBufferAddresses,
        }
        self.extensions: set[str] = set()
        self.modes: list[tuple[int, ...]] = []
        self.float_widths: set[int] = set()
        self.glsl = self.fresh()
        self.variables: list[int] = []
        self.names: list[int] = []
        self.decorations: list[int] = []
        self.declarations: list[int] = []
        self.functions: list[int] = []
        self.known: dict[Hashable, int] = {}

    def decorate(self, target: int, decoration: Decoration, *operands: int) -> None:
        self.decorations += encode(Op.Decorate, target, decoration, *operands)

    def type(self, op: Op, *operands: int) -> int:
        if (key := (op, *operands)) not in self.known:
            self.known[key] = self.fresh()
            self.declarations += encode(op, self.known[key], *operands)
        return self.known[key]

    def scalar(self, type: Scalar) -> int:
        """The type of a number. Integers have no sign."""
        if type is boolean:
            return self.type(Op.TypeBool)
        if type not in self.known:
            kind, sign = ("Float", ()) if type.is_float else ("Int", (0,))
            if type.is_float:
                self.float_widths.add(type.bits)
            if type.bits != 32:
                self.capabilities.add(Capability[f"{kind}{type.bits}"])
            self.known[type] = self.type(Op[f"Type{kind}"], type.bits, *sign)
        return self.known[type]

    def vector(self, type: Scalar, length: int) -> int:
        return self.type(Op.TypeVector, self.scalar(type), length) if length > 1 else self.scalar(type)

    def pointer(self, storage: StorageClass, type: int) -> int:
        return self.type(Op.TypePointer, storage, type)

    def array(self, element: int, length: int, stride: int = 0) -> int:
        """A new array type. Only one in memory with an explicit layout may have a stride."""
        type, count = self.fresh(), self.integer(length)
        self.declarations += encode(Op.TypeArray, type, element, count)
        if stride:
            self.decorate(type, Decoration.ArrayStride, stride)
        return type

    def block(self, *members: tuple[int, int], is_read_only: bool = False) -> int:
        """A structure with an explicit layout, from the type and the offset of each member."""
        if (key := (Op.TypeStruct, is_read_only, *members)) not in self.known:
            type = self.known[key] = self.fresh()
            self.declarations += encode(Op.TypeStruct, type, *(member for member, _ in members))
            self.decorate(type, Decoration.Block)
            for number, (_, offset) in enumerate(members):
                self.decorations += encode(Op.MemberDecorate, type, number, Decoration.Offset, offset)
                if is_read_only:
                    self.decorations += encode(Op.MemberDecorate, type, number, Decoration.NonWritable)
        return self.known[key]

    def constant(self, op: Op, type: int, *operands: int) -> int:
        if (key := (op, type, *operands)) not in self.known:
            self.known[key] = self.fresh()
            self.declarations += encode(op, type, self.known[key], *operands)
        return self.known[key]

    def bits(self, type: Scalar, pattern: int) -> int:
        """The constant that has this bit pattern."""
        if type is boolean:
            return self.constant(Op.ConstantTrue if pattern else Op.ConstantFalse, self.scalar(type))
        pattern &= (1 << type.bits) - 1
        words = struct.unpack("<II", struct.pack("<Q", pattern)) if type.bits == 64 else (pattern,)
        return self.constant(Op.Constant, self.scalar(type), *words)

    def integer(self, value: int) -> int:
        return self.bits(u32, value)

    def variable(self, storage: StorageClass, type: int) -> int:
        pointer = self.pointer(storage, type)
        self.variables.append(self.fresh())
        self.declarations += encode(Op.Variable, pointer, self.variables[-1], storage)
        return self.variables[-1]

    def built_in(self, name: BuiltIn, type: int) -> int:
        if (key := (Decoration.BuiltIn, name)) not in self.known:
            self.known[key] = self.variable(StorageClass.Input, type)
            self.decorate(self.known[key], Decoration.BuiltIn, name)
        return self.known[key]

    def control_floats(self, device: DeviceProperties) -> None:
        """Asks for each float control that the device has, at the widths that the module uses."""
        controls = {
            Mode.DenormPreserve: device.preserves_denormals,
            Mode.SignedZeroInfNanPreserve: device.preserves_specials,
            Mode.RoundingModeRTE: device.rounds_to_even,
        }
        for mode, widths in controls.items():
            for width in sorted(self.float_widths.intersection((16, *widths))):
                self.capabilities.add(Capability[mode.name])
                self.modes.append((mode, width))

    def assemble(self, entry: int) -> bytes:
        header = [
            *(encode(Op.Capability, capability) for capability in sorted(self.capabilities)),
            *(encode(Op.Extension, *string(name)) for name in sorted(self.extensions)),
            encode(Op.ExtInstImport, self.glsl, *string("GLSL.std.450")),
            encode(Op.MemoryModel, _PHYSICAL_ADDRESSES, _VULKAN_MEMORY_MODEL),
            encode(Op.EntryPoint, _GL_COMPUTE, entry, *string("main"), *self.variables),
            *(encode(Op.ExecutionMode, entry, *mode) for mode in self.modes),
        ]
        sections = self.names, self.decorations, self.declarations, self.functions
        words = itertools.chain((_MAGIC, _VERSION, 0, self.fresh(), 0), *header, *sections)
        return array.array("I", words).tobytes()


class Function:
    """A function that is being written."""

    def __init__(self, module: Module, name: str, result: int, parameters: list[int]) -> None:
        self.module, self.id = module, module.fresh()
        module.names += encode(Op.Name, self.id, *string(name))
        signature = module.type(Op.TypeFunction, result, *parameters)
        self.code = list(encode(Op.Function, result, self.id, 0, signature))
        self.parameters = [self.let(Op.FunctionParameter, type) for type in parameters]
        self.begin(module.fresh())
        self.head, self.prologue, self.code = self.code, list[int](), list[int]()
        self.parts = [self.head, self.prologue, self.code]

    def do(self, op: Op, *operands: int) -> None:
        self.code += encode(op, *operands)

    def let(self, op: Op, type: int, *operands: int) -> int:
        result = self.module.fresh()
        self.code += encode(op, type, result, *operands)
        return result

    def extended(self, op: Glsl, type: int, *operands: int) -> int:
        return self.let(Op.ExtInst, type, self.module.glsl, op, *operands)

    def begin(self, label: int) -> None:
        self.do(Op.Label, label)

    def variable(self, type: int, *initial: int) -> int:
        pointer, result = self.module.pointer(StorageClass.Function, type), self.module.fresh()
        self.head += encode(Op.Variable, pointer, result, StorageClass.Function, *initial)
        return result

    def gap(self) -> list[int]:
        """A place for instructions that only later code shows to be needed."""
        gap, self.code = self.code, []
        self.parts.append(self.code)
        return gap

    def finish(self) -> int:
        self.do(Op.FunctionEnd)
        self.module.functions += itertools.chain(*self.parts)
        return self.id
