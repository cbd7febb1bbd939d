"""What the threads of a warp or a block get from a collective that they have all reached."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from inbounds.codegen.interpreter.arithmetic import rule_for
from inbounds.codegen.interpreter.errors import InvalidProgramError
from inbounds.ir.nodes import Op
from inbounds.ir.ops import WARP_SIZE, Opcode

# One operand, or the result, with an entry per thread.
Column = Sequence[Any]

_SOURCE_LANE: dict[str, Callable[[int, int], int]] = {
    "index": lambda lane, operand: operand,
    "xor": lambda lane, operand: lane ^ operand,
    "up": lambda lane, operand: lane - operand,
    "down": lambda lane, operand: lane + operand,
}


def _shuffle(op: Op, values: Column, operands: Column) -> Column:
    results = []
    for lane, operand in enumerate(operands):
        if not 0 <= operand < WARP_SIZE:
            raise InvalidProgramError(f"a shuffle's lane operand is {operand}")
        source = _SOURCE_LANE[op.attribute](lane, operand)
        results.append(values[source if 0 <= source < WARP_SIZE else lane])
    return results


def _broadcast(op: Op, values: Column, sources: Column) -> Column:
    if len(set(sources)) > 1:
        raise InvalidProgramError("threads disagree on the source of a broadcast")
    if not 0 <= sources[0] < len(values):
        raise InvalidProgramError(f"a broadcast among {len(values)} threads has the source {sources[0]}")
    return [values[sources[0]]] * len(values)


def _ballot(op: Op, conditions: Column) -> Column:
    return [sum(condition << lane for lane, condition in enumerate(conditions))] * WARP_SIZE


def _sum(op: Op, values: Column) -> Column:
    add = rule_for(Opcode.ADD, op.args[0].type, op.args[0].type)
    for distance in (16, 8, 4, 2, 1):
        values = [add(value, values[lane ^ distance]) for lane, value in enumerate(values)]
    return values


def _scan(op: Op, values: Column) -> Column:
    add = rule_for(Opcode.ADD, op.args[0].type, op.args[0].type)
    for distance in (1, 2, 4, 8, 16):
        values = [*values[:distance], *map(add, values[distance:], values)]
    return values


# Barriers are missing because they compute nothing.
RESULTS: dict[Opcode, Callable[..., Column]] = {
    Opcode.BLOCK_ANY: lambda op, conditions: [int(any(conditions))] * len(conditions),
    Opcode.BLOCK_BROADCAST: _broadcast,
    Opcode.SHUFFLE: _shuffle,
    Opcode.WARP_BROADCAST: _broadcast,
    Opcode.BALLOT: _ballot,
    Opcode.WARP_SUM: _sum,
    Opcode.WARP_SCAN: _scan,
}
