"""The passes that choose how an NVIDIA GPU moves a kernel's tiles and multiplies them."""

from __future__ import annotations

from collections.abc import Collection

from inbounds.checks.options import CompileOptions
from inbounds.codegen.cuda import products, rotation, tensor_cores, warp_specialisation
from inbounds.codegen.cuda.nvvm import AMPERE, HOPPER, MOST_REGISTERS, REGISTER_FILE, shared_limit
from inbounds.codegen.cuda.roles import Roles
from inbounds.codegen.gpu import invariant_tiles, prefetching
from inbounds.ir import nodes as ir
from inbounds.ir import staging
from inbounds.ir.copier import Copier
from inbounds.ir.ops import Opcode
from inbounds.ir.types import u32
from inbounds.ir.verifier import verify


def run(
    program: ir.Program, unshared: Collection[ir.Parameter], capability: int, options: CompileOptions
) -> tuple[ir.Program, Roles | None]:
    """Gives the program to lower, with the same checks in the same order, and its roles if it has any."""
    if not program.ops({Opcode.STAGE}):
        return program, None
    program, roles, limit = prepared(program, capability, options), None, shared_limit(capability)
    if options.optimise and options.opt_level:
        if capability == HOPPER:
            part = warp_specialisation.find_slice(program, unshared, options)
            roles = None if isinstance(part, str) else warp_specialisation.specialise(part, limit)
        if capability >= AMPERE and not roles:
            prefetching.prefetch(program, unshared, limit)
    staging.lower(program)
    if capability == HOPPER:
        # Unless a block faults as a whole, no product may be running when one of its threads stops.
        overlaps = bool(roles or not program.checks())
        if roles:
            rotation.rotate(program, roles.consumer_registers)
        products.schedule(program, overlaps)
    verify(program)
    return program, roles


def prepared(program: ir.Program, capability: int, options: CompileOptions) -> ir.Program:
    """A copy of a program in which each product has its instruction, and each factor its place."""
    program = Copier(program).program()
    tensor_cores.avoid_wide_wgmma(program, registers(program, options))
    if options.optimise and options.opt_level:
        invariant_tiles.hoist(program, shared_limit(capability))
        if capability >= AMPERE:
            _keep_factors_in_registers(program)
    return program


def registers(program: ir.Program, options: CompileOptions) -> int:
    """The most registers that a thread of a block without a producer can have."""
    assert isinstance(program.geometry, ir.Grid)
    return min(options.max_registers or MOST_REGISTERS, REGISTER_FILE // program.geometry.threads)


def _keep_factors_in_registers(program: ir.Program) -> None:
    """Passes each first factor that the tensor cores can read from registers after its MATMUL's sums."""
    held = {op.results[0]: op for op in staging.stages(program.body.body, staging.Spill) if op.args[2:]}
    for product in program.ops({Opcode.MATMUL}):
        if op := held.get(product.args[0]):
            product.args = [ir.Const(u32, 0), *product.args[1:], *op.args[2:]]
    staging.drop_fills(program.body.body, held)
    for region in program.regions():
        region[:] = [node for node in region if not (node.results and node.results[0] in held)]
