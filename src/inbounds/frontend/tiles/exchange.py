"""Passes values between pairs of threads: by shuffles within a warp, and otherwise through shared memory."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.frontend import memory
from inbounds.frontend.context import Context
from inbounds.frontend.tiles import shared_memory, threads
from inbounds.frontend.tiles.threads import int32
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import f64

_ROUND_BYTES = 16 << 10  # More than this passes in several rounds, so that no tile is too large.


def from_partner(cx: Context, values: Sequence[ir.Value], mask: ir.Value, in_warp: bool) -> list[ir.Value]:
    """The values of thread `number ^ mask`. `in_warp` says that `mask` is under 32."""
    if in_warp:
        return [cx.op(Opcode.SHUFFLE, value, mask, attribute="xor") for value in values]
    size, own = max(value.type.itemsize for value in values), threads.number(cx)
    row_bytes, found = size * threads.count(cx), list[ir.Value]()
    for first in range(0, len(values), _ROUND_BYTES // row_bytes):
        batch = values[first : first + _ROUND_BYTES // row_bytes]
        buffer = shared_memory.scratch(cx, len(batch) * row_bytes)
        written, read = (
            [memory.advance(cx, column, int32(row), int32(row_bytes)) for row in range(len(batch))]
            for column in [
                memory.advance(cx, buffer, at, int32(size)) for at in (own, cx.op(Opcode.XOR, own, mask))
            ]
        )
        for place, value in zip(written, batch, strict=True):
            cx.emit(Opcode.STORE, [place, value])
        cx.emit(Opcode.BARRIER)
        for value, *places in zip(batch, written, read, strict=True):
            found.append(cx.op(Opcode.LOAD, places[1], type=value.type))
            if value.type is f64:
                cx.precision.passes_through(places)
    return found
