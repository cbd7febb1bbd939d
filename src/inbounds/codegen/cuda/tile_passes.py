"""The passes that choose how an NVIDIA GPU moves a kernel's tiles and multiplies them."""

from __future__ import annotations

from collections.abc import Collection

from inbounds.checks.options import CompileOptions
from inbounds.codegen.cuda import products, rotation, warp_specialisation
from inbounds.codegen.cuda.nvvm import AMPERE, HOPPER, shared_limit
from inbounds.codegen.cuda.warp_specialisation import Roles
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
    program, roles, limit = Copier(program).program(), None, shared_limit(capability)
    if options.optimise and options.opt_level:
        invariant_tiles.hoist(program, limit)
        if capability >= AMPERE:
            _keep_factors_in_registers(program)
        if capability == HOPPER and not options.max_registers:
            part = warp_specialisation.find_slice(program, unshared)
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


def _keep_factors_in_registers(program: ir.Program) -> None:
    """Passes each first factor that the tensor cores can read from registers after its MATMUL's sums."""
    spills = [op for op in program.ops({Opcode.STAGE}) if isinstance(op.attribute, staging.Spill)]
    held = {op.results[0]: op for op in spills if op.args[2:]}
    for product in program.ops({Opcode.MATMUL}):
        if op := held.get(product.args[0]):
            product.args = [ir.Const(u32, 0), *product.args[1:], *op.args[2:]]
    staging.drop_fills(program.body.body, held)
    for node in ir.walk([program.body]):
        for region in node.regions:
            region[:] = [each for each in region if not (each.results and each.results[0] in held)]


def remarks(program: ir.Program, unshared: Collection[ir.Parameter]) -> list[ir.Remark]:
    """Says whether the tiles that each loop stages are pipelined on a GPU, and what prevents it."""
    if not program.ops({Opcode.STAGE}):
        return []
    program = Copier(program).program()
    invariant_tiles.hoist(program, shared_limit(HOPPER))
    _keep_factors_in_registers(program)
    part, obstacles = (
        warp_specialisation.find_slice(program, unshared),
        prefetching.obstacles(program, unshared),
    )

    def message(op: ir.Op) -> str:
        if isinstance(op.attribute, staging.Spill):
            return (
                "not pipelined: a factor is not as it was loaded, so it is stored in shared memory each time"
            )
        if not isinstance(part, str):
            return f"pipelined only on Hopper: {obstacles[op]}" if op in obstacles else "pipelined"
        return (
            f"not pipelined: {obstacles[op]}"
            if op in obstacles
            else f"pipelined, but not by bulk copies: {part}"
        )

    found = staging.in_loops(program, (staging.Fetch, staging.Spill))
    return list(dict.fromkeys(ir.Remark(op.where, message(op)) for op in found))
