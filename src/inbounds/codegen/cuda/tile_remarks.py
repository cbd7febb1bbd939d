"""The remarks of `explain` on staged tiles. They come from Hopper's passes, run on a copy of the program."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from inbounds.checks.options import CompileOptions
from inbounds.codegen.cuda import tile_passes, warp_specialisation
from inbounds.codegen.cuda.nvvm import HOPPER, shared_limit
from inbounds.codegen.gpu import prefetching
from inbounds.ir import nodes as ir
from inbounds.ir import staging
from inbounds.ir.ops import Opcode
from inbounds.support.location import Location


def remarks(
    program: ir.Program, unshared: Collection[ir.Parameter], options: CompileOptions
) -> list[ir.Remark]:
    """Says whether the tiles that each loop stages are pipelined on a GPU, and what prevents it."""
    if not program.ops({Opcode.STAGE}):
        return []
    program, limit = tile_passes.prepared(program, HOPPER, options), shared_limit(HOPPER)
    places = _by_place(staging.in_loops(program, (staging.Fetch, staging.Spill)))
    if not (options.optimise and options.opt_level):
        return [ir.Remark(where, "not pipelined: optimisation is switched off") for where in places]
    products, obstacles = program.ops({Opcode.MATMUL}), prefetching.obstacles(program, unshared, limit)
    spills = list(_register_spills(program, options))
    part = warp_specialisation.find_slice(program, unshared, options)
    if not isinstance(part, str) and not warp_specialisation.specialise(part, limit):
        part = prefetching.NO_ROOM
    not_in_bulk = part if isinstance(part, str) else None

    def message(tiles: Sequence[ir.Op]) -> str:
        fetches = [op for op in tiles if isinstance(op.attribute, staging.Fetch)]
        stored = [_stored(op, products) for op in tiles if op not in fetches]
        late = [obstacles[op] for op in fetches if op in obstacles]
        left_out = len(stored) + len(late) * bool(not_in_bulk)
        if left_out:
            outcome = "not pipelined" if left_out == len(tiles) else "pipelined in part"
        elif not_in_bulk:
            return f"pipelined, but not by bulk copies: {not_in_bulk}"
        else:
            outcome = "pipelined only on Hopper" if late else "pipelined"
        reasons = stored + (late if not_in_bulk or not stored else [])
        if fetches and not_in_bulk and not_in_bulk not in reasons:
            reasons.append(f"no bulk copies, as {not_in_bulk}")
        return f"{outcome}: {'; '.join(dict.fromkeys(reasons))}" if reasons else outcome

    return [*(ir.Remark(where, message(tiles)) for where, tiles in places.items()), *spills]


def _by_place(stages: Sequence[ir.Op]) -> dict[Location, list[ir.Op]]:
    """The STAGEs at each place in the source. Of a loop that is versioned, the copy without checks counts."""
    first = {id(op.attribute): op for op in reversed(stages)}
    places: dict[Location, list[ir.Op]] = {}
    for op in stages:
        if first[id(op.attribute)] is op:
            places.setdefault(op.where, []).append(op)
    return places


def _stored(spill: ir.Op, products: Sequence[ir.Op]) -> str:
    sides = (op.args.index(spill.results[0]) for op in products if spill.results[0] in op.args)
    subject = next((f"the {('first', 'second')[side]} factor" for side in sides), "a tile")
    return f"{subject} goes from registers to shared memory in each iteration"


def _register_spills(program: ir.Program, options: CompileOptions) -> Iterator[ir.Remark]:
    registers = tile_passes.registers(program, options)
    for loop in ir.walk(program.body.body):
        if isinstance(loop, ir.AnyLoop) and (held := warp_specialisation.held_by(loop)) >= registers:
            yield ir.Remark(
                loop.where, f"spills registers: the loop holds {held}, and a thread has {registers}"
            )
            return
