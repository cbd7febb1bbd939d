"""Finds a warp's reductions of 32-bit integers by shuffles, which some GPUs have one instruction for."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i32, u32

_DISTANCES = {1, 2, 4, 8, 16}


class Butterfly(NamedTuple):
    """The steps `value = combine(value, shuffle_xor(value, distance))`, one for each of five distances."""

    source: ir.Value
    steps: list[ir.Op]
    """The shuffles and the combinations. Only the result of the last is used elsewhere."""


def find_butterflies(program: ir.Program) -> list[Butterfly]:
    if not program.ops({Opcode.SHUFFLE}):
        return []
    nodes = [program.body, *ir.walk(program.body.body)]
    uses = Counter(arg for node in nodes for arg in node.args)
    found = []
    for region in (region for node in nodes for region in node.regions):
        definitions = {op.results[0]: op for op in region if isinstance(op, ir.Op) and op.results}
        for op in definitions.values():
            has_instruction = op.code in (Opcode.ADD, Opcode.MIN, Opcode.MAX) and op.results[0].type in (
                i32,
                u32,
            )
            if has_instruction and (butterfly := _ending_at(op, definitions, uses)):
                found.append(butterfly)
    return found


def _ending_at(last: ir.Op, definitions: dict[ir.Value, ir.Op], uses: Counter[ir.Value]) -> Butterfly | None:
    value, steps, distances = last.results[0], list[ir.Op](), set[int | None]()
    for _ in _DISTANCES:
        combination = definitions.get(value)
        if not combination or combination.code is not last.code or (steps and uses[value] != 2):
            return None
        for value, other in (combination.args, combination.args[::-1]):
            shuffle = definitions.get(other)
            if shuffle and shuffle.code is Opcode.SHUFFLE and shuffle.args[0] is value:
                break
        else:
            return None
        if shuffle.attribute != "xor" or uses[other] != 1:
            return None
        steps[:0] = shuffle, combination
        distances.add(constant(shuffle.args[1]))
    return Butterfly(value, steps) if distances == _DISTANCES else None
