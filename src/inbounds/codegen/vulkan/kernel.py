"""The Vulkan target's entry point: the legalising passes in order, and then the emitter."""

from __future__ import annotations

from inbounds.checks.options import CompileOptions, TargetTraits
from inbounds.codegen.gpu.coarsening import choose_coarsening
from inbounds.codegen.vulkan import tiles
from inbounds.codegen.vulkan.arithmetic import Arithmetic
from inbounds.codegen.vulkan.atomics import Atomics
from inbounds.codegen.vulkan.collectives import Collectives, EmulatedCollectives
from inbounds.codegen.vulkan.convergence import FaultVotes, Lockstep
from inbounds.codegen.vulkan.emitter import ShaderEmitter
from inbounds.codegen.vulkan.entry import Entry
from inbounds.codegen.vulkan.interface import DeviceProperties, Shader
from inbounds.codegen.vulkan.loops import PlainLoops
from inbounds.codegen.vulkan.rewriter import refusal
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.types import f64

TRAITS = TargetTraits(slow_int64=True, branches_delay_loads=True)


def lower(
    program: ir.Program, unshared: frozenset[ir.Parameter], device: DeviceProperties, options: CompileOptions
) -> Shader:
    """Compiles a placed program. Raises CompileError if it needs something that the device lacks."""
    threads = program.geometry.threads if isinstance(program.geometry, ir.Grid) else ir.FORALL_BLOCK
    if threads > device.max_threads:
        raise refusal(program, f"blocks of {threads} threads, and the limit is {device.max_threads}")
    has_warps = bool(program.ops(ops.WARP_COLLECTIVES))
    # Only maximal reconvergence promises that the lanes which took different branches meet again.
    subgroup_size = device.subgroup_size if has_warps and device.maximal_reconvergence else 0
    read_only = unshared | {each for each in program.parameters if each.role is ir.Role.DESCRIPTORS}

    if program.ops(tiles.OPERATIONS):
        program = tiles.PlainTiles(program).program()
    entry = Entry(program, choose_coarsening(program, options).items_per_thread)
    program = PlainLoops(entry.program()).program()
    if program.ops(ops.COLLECTIVES):
        if entry.sites:
            program = FaultVotes(program).program()
        if has_warps and not subgroup_size and threads > ops.WARP_SIZE:
            program = Lockstep(program).program()
        program = (Collectives if subgroup_size else EmulatedCollectives)(program).program()
    if program.ops(ops.ATOMICS):
        program = Atomics(program, device).program()
    program = Arithmetic(program, device).program()

    emitter = ShaderEmitter(program, device, read_only, subgroup_size)
    floats = [("d" if value.type is f64 else "f4x", text) for value, text in entry.host_floats.passed.items()]
    return Shader(
        emitter.assemble(),
        bytes(emitter.tables),
        emitter.words_in_buffer,
        emitter.push_constant_bytes,
        subgroup_size,
        entry.items * ir.FORALL_BLOCK,
        floats,
    )
