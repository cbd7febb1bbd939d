"""The shaders by which the runtime tries a driver's loops, subgroups and floats before it trusts them."""

from __future__ import annotations

from inbounds.codegen.vulkan.interface import DeviceProperties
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
from inbounds.ir.types import boolean, f32, f64, u32, u64


def shader(threads: int, has_subgroups: bool) -> bytes:
    """A shader whose push constants are an address and a number of trips.

    Each thread stores two words there. The first is 3 to the power of the trips, which a loop computes. With
    subgroups, the second is the sum of its own lane's number and of the number that the lane at the other
    end of 32 passes to it. That is 31 if there are 32 lanes.
    """
    m = Module()
    word, wide, number = m.scalar(u32), m.scalar(u64), m.integer
    f = Function(m, "main", m.type(Op.TypeVoid), [])
    m.modes.append((Mode.LocalSize, threads, 1, 1))
    pushed = m.variable(StorageClass.PushConstant, m.block((wide, 0), (word, 8)))
    address, trips = (
        f.let(
            Op.Load,
            type,
            f.let(Op.AccessChain, m.pointer(StorageClass.PushConstant, type), pushed, number(n)),
        )
        for n, type in enumerate((wide, word))
    )

    def store(position: int, value: int) -> None:
        thread = f.let(Op.Load, word, m.built_in(BuiltIn.LocalInvocationIndex, word))
        offset = f.let(Op.IAdd, word, f.let(Op.IMul, word, thread, number(8)), number(4 * position))
        place = f.let(Op.IAdd, wide, address, f.let(Op.UConvert, wide, offset))
        pointer = f.let(Op.ConvertUToPtr, m.pointer(StorageClass.PhysicalStorageBuffer, word), place)
        f.do(Op.Store, pointer, value, MemoryAccess.Aligned, 4)

    if has_subgroups:
        m.capabilities |= {Capability.GroupNonUniform, Capability.GroupNonUniformShuffle}
        lane = f.let(Op.Load, word, m.built_in(BuiltIn.SubgroupLocalInvocationId, word))
        other = f.let(Op.BitwiseXor, word, lane, number(31))
        passed = f.let(Op.GroupNonUniformShuffle, word, number(Scope.Subgroup), lane, other)
        store(1, f.let(Op.IAdd, word, lane, passed))

    count, power = f.variable(word, number(0)), f.variable(word, number(1))
    head, body, after = m.fresh(), m.fresh(), m.fresh()
    f.do(Op.Branch, head)
    f.begin(head)
    goes_on = f.let(Op.ULessThan, m.scalar(boolean), done := f.let(Op.Load, word, count), trips)
    f.do(Op.LoopMerge, after, body, 0)
    f.do(Op.BranchConditional, goes_on, body, after)
    f.begin(body)
    f.do(Op.Store, count, f.let(Op.IAdd, word, done, number(1)))
    f.do(Op.Store, power, f.let(Op.IMul, word, f.let(Op.Load, word, power), number(3)))
    f.do(Op.Branch, head)
    f.begin(after)
    store(0, f.let(Op.Load, word, power))
    f.do(Op.Return)
    return m.assemble(f.finish())


def float_shader(device: DeviceProperties) -> bytes:
    """A shader whose push constant is the address of a row of four 8-byte cells for each type of float.

    It replaces the row `x, y, z, w` by `x + x`, `x * y`, `fma(z, z, w)` and `w`.
    """
    m, space = Module(), StorageClass.PhysicalStorageBuffer
    f, wide = Function(m, "main", m.type(Op.TypeVoid), []), m.scalar(u64)
    m.modes.append((Mode.LocalSize, 1, 1, 1))
    pushed = m.variable(StorageClass.PushConstant, m.block((wide, 0)))
    member = f.let(Op.AccessChain, m.pointer(StorageClass.PushConstant, wide), pushed, m.integer(0))
    address = f.let(Op.Load, wide, member)
    for row, type in enumerate(map(m.scalar, (f32, f64) if device.f64 else (f32,))):
        places = (f.let(Op.IAdd, wide, address, m.bits(u64, 32 * row + 8 * at)) for at in range(4))
        cells = [f.let(Op.ConvertUToPtr, m.pointer(space, type), place) for place in places]
        x, y, z, w = (f.let(Op.Load, type, cell, MemoryAccess.Aligned, 8) for cell in cells)
        results = f.let(Op.FAdd, type, x, x), f.let(Op.FMul, type, x, y), f.extended(Glsl.Fma, type, z, z, w)
        for cell, result in zip(cells, results, strict=False):
            m.decorate(result, Decoration.NoContraction)
            f.do(Op.Store, cell, result, MemoryAccess.Aligned, 8)
    f.do(Op.Return)
    m.control_floats(device)
    return m.assemble(f.finish())
