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
from inbounds.codegen.vulkan.rewriter import Call, refusal
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.types import f64

TRAITS = TargetTraits(slow_int64=True, branches_delay_loads=True)
_LONGEST_COARSENED = 1500  # nodes. Routines can make a short kernel too long to be worth several copies.


def lower(
    program: ir.Program, unshared: frozenset[ir.Parameter], device: DeviceProperties, options: CompileOptions
) -> Shader:
    """Compiles a placed program. Raises CompileError if it needs something that the device lacks."""
    has_warps = bool(program.ops(ops.WARP_COLLECTIVES))
    # Only maximal reconvergence promises that the lanes which took different branches meet again.
    subgroup_size = device.subgroup_size if has_warps and device.maximal_reconvergence else 0
    read_only = unshared | {each for each in program.parameters if each.role is ir.Role.DESCRIPTORS}

    entry = Entry(program, choose_coarsening(program, options).items_per_thread)
    if entry.threads > device.max_threads:
        raise refusal(program, f"blocks of {entry.threads} threads, and the limit is {device.max_threads}")
    legal = _legalise(entry, device, subgroup_size)
    if entry.items > 1 and _inlined_size(legal) > _LONGEST_COARSENED:
        entry = Entry(program, 1)
        legal = _legalise(entry, device, subgroup_size)

    emitter = ShaderEmitter(legal, device, read_only, subgroup_size)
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


def _legalise(entry: Entry, device: DeviceProperties, subgroup_size: int) -> ir.Program:
    program = entry.program()
    if program.ops(tiles.OPERATIONS):
        program = tiles.PlainTiles(program).program()
    program = PlainLoops(program).program()
    if program.ops(ops.COLLECTIVES):
        if entry.sites:
            program = FaultVotes(program).program()
        if program.ops(ops.WARP_COLLECTIVES) and not subgroup_size and entry.threads > ops.WARP_SIZE:
            program = Lockstep(program).program()
        program = (Collectives if subgroup_size else EmulatedCollectives)(program).program()
    if program.ops(ops.ATOMICS):
        program = Atomics(program, device).program()
    return Arithmetic(program, device).program()


def _inlined_size(program: ir.Program) -> int:
    nodes = ir.walk(program.body.body)
    return sum(_inlined_size(node.routine) if isinstance(node, Call) else 1 for node in nodes)
