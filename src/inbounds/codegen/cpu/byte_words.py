"""Finds the words that a kernel assembles from adjacent bytes, which the CPU reads with one unaligned load.

LLVM knows this idiom, but not through the `freeze` that follows each of our loads.
"""

from __future__ import annotations

import collections
from typing import NamedTuple

from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i64, u8

_Bytes = list[tuple[ir.Value, int]]
"""The address of each byte in a value, and the number of bits by which it is shifted."""


class ByteWord(NamedTuple):
    address: ir.Value
    bits: int
    is_big_endian: bool
    shift: int


def byte_words(program: ir.Program) -> dict[ir.Op, ByteWord]:
    """The operations whose result is such a word.

    Its bytes have no other use, so even a race cannot make the word disagree with them.
    """
    nodes = list(ir.walk([program.body]))
    uses = collections.Counter(arg for node in nodes for arg in node.args)
    definitions = {node.results[0]: node for node in nodes if isinstance(node, ir.Op) and node.results}
    found = {}
    for region in (region for node in nodes for region in node.regions):
        known: dict[ir.Value, _Bytes] = {}
        for node in region:
            if isinstance(node, ir.Check | ir.RangeCheck):
                continue
            if not (isinstance(node, ir.Op) and (node.code is Opcode.LOAD or node.code in ops.PURE)):
                known.clear()  # Memory may change here.
            elif parts := _bytes_of(node, known):
                if word := _as_word(parts, definitions):
                    found[node] = word
                if uses[node.results[0]] == 1:
                    known[node.results[0]] = parts
    return found


def _bytes_of(op: ir.Op, known: dict[ir.Value, _Bytes]) -> _Bytes | None:
    type = op.results[0].type
    if op.code is Opcode.LOAD:
        return [(op.args[0], 0)] if type is u8 and len(op.results) == 1 else None
    if not (op.args and (parts := known.get(op.args[0]))):
        return None
    if op.code is Opcode.CAST and op.args[0].type is u8 and not type.is_float:
        pass
    elif op.code is Opcode.SHL and (count := constant(op.args[1]) or 0) > 0:
        parts = [(address, shift + count) for address, shift in parts]
    elif op.code in (Opcode.ADD, Opcode.OR) and op.args[1] in known:
        parts = parts + known[op.args[1]]
    else:
        return None
    return parts if len(parts) <= 8 and all(shift + 8 <= type.bits for _, shift in parts) else None


def _as_word(parts: _Bytes, definitions: dict[ir.Value, ir.Op]) -> ByteWord | None:
    if len(parts) not in (2, 4, 8):
        return None
    addresses, shifts = zip(*sorted(parts, key=lambda part: part[1]), strict=True)
    bases, offsets = zip(*(_split(address, definitions) for address in addresses), strict=True)
    step = offsets[1] - offsets[0]
    if step not in (1, -1) or any(
        (bases[k], offsets[k], shifts[k]) != (bases[0], offsets[0] + step * k, shifts[0] + 8 * k)
        for k in range(len(parts))
    ):
        return None
    return ByteWord(addresses[0 if step == 1 else -1], 8 * len(parts), step == -1, shifts[0])


def _split(address: ir.Value, definitions: dict[ir.Value, ir.Op]) -> tuple[list[ir.Value], int]:
    """Gives an address as the sum of some values and a constant number of bytes."""
    op = definitions.get(address)
    if not (op and op.code is Opcode.ELEMENT and constant(op.args[2]) == 1):
        return [address], 0
    (base, offset), index = _split(op.args[0], definitions), op.args[1]
    if isinstance(index, ir.Const):
        return base, offset + index.value
    added = definitions.get(index)
    if added and added.code is Opcode.ADD and index.type is i64 and isinstance(added.args[1], ir.Const):
        return [*base, added.args[0]], offset + added.args[1].value
    return [*base, index], offset
