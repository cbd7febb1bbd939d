"""The Vulkan target's entry point: the legalising passes in order, and then the emitter."""

from __future__ import annotations

import math

from inbounds.checks.host_floats import HostFloats
from inbounds.checks.options import CompileOptions, TargetTraits
from inbounds.codegen.gpu.coarsening import Coarsening, choose_coarsening
from inbounds.codegen.gpu.vectorisation.vectoriser import VectorKernel, vectorise
from inbounds.codegen.vulkan import tiles
from inbounds.codegen.vulkan.arithmetic import Arithmetic
from inbounds.codegen.vulkan.atomics import Atomics
from inbounds.codegen.vulkan.collectives import Collectives, EmulatedCollectives
from inbounds.codegen.vulkan.convergence import FaultVotes, Lockstep
from inbounds.codegen.vulkan.emitter import ShaderEmitter
from inbounds.codegen.vulkan.entry import Entry
from inbounds.codegen.vulkan.forall import ForallEntry
from inbounds.codegen.vulkan.interface import DeviceProperties, Shader
from inbounds.codegen.vulkan.loops import PlainLoops
from inbounds.codegen.vulkan.rewriter import Call, refusal
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.types import f64

TRAITS = TargetTraits(slow_int64=True, branches_delay_loads=True)
# Routines can make a short `forall` too long to be worth a copy for each of several indices.
_MOST_IN_ROUTINES = 2000  # nodes, in all copies together


def lower(
    program: ir.Program, unshared: frozenset[ir.Parameter], device: DeviceProperties, options: CompileOptions
) -> Shader:
    """Compiles a placed program. Raises CompileError if it needs something that the device lacks."""
    has_warps = bool(program.ops(ops.WARP_COLLECTIVES))
    # Only maximal reconvergence promises that the lanes which took different branches meet again.
    subgroup_size = device.subgroup_size if has_warps and device.maximal_reconvergence else 0
    read_only = unshared | {each for each in program.parameters if each.role is ir.Role.DESCRIPTORS}

    threads = program.geometry.threads if isinstance(program.geometry, ir.Grid) else ir.FORALL_BLOCK
    if threads > device.max_threads:
        raise refusal(program, f"blocks of {threads} threads, and the limit is {device.max_threads}")

    host_floats = HostFloats(program)
    if isinstance(program.geometry, ir.Grid):
        entry = Entry(program, host_floats)
    else:
        vector = vectorise(program, unshared, options, given=host_floats.computed)
        coarsening = choose_coarsening(program, options)
        entry = ForallEntry(
            program, host_floats, coarsening, vector if isinstance(vector, VectorKernel) else None
        )
    legal = _legalise(entry, device, subgroup_size)
    if entry.items > 1 and _routines_size(legal) > _MOST_IN_ROUTINES:
        entry = ForallEntry(program, host_floats, Coarsening(1, None))
        legal = _legalise(entry, device, subgroup_size)

    emitter = ShaderEmitter(legal, device, read_only, subgroup_size)
    floats = [("d" if value.type is f64 else "f4x", text) for value, text in host_floats.passed.items()]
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
        if program.ops(ops.WARP_COLLECTIVES) and not subgroup_size and math.prod(entry.block) > ops.WARP_SIZE:
            program = Lockstep(program).program()
        program = (
            Collectives(program, subgroup_size) if subgroup_size else EmulatedCollectives(program)
        ).program()
    if program.ops(ops.ATOMICS):
        program = Atomics(program, device).program()
    return Arithmetic(program, device).program()


def _routines_size(program: ir.Program) -> int:
    """How many nodes the routines add to a program once the driver has inlined them."""
    routines = (node.routine for node in ir.walk(program.body.body) if isinstance(node, Call))
    return sum(len(list(ir.walk(routine.body.body))) + _routines_size(routine) for routine in routines)
