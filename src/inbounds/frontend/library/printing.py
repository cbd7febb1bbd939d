"""The rule for `print`, which appends a line's values to the launch's log for the host to format."""

from __future__ import annotations

from typing import Any

from inbounds.frontend import control, memory
from inbounds.frontend.context import Context
from inbounds.frontend.formatting import shows_tile, template
from inbounds.frontend.rules import implements
from inbounds.frontend.tiles import threads
from inbounds.frontend.values import known
from inbounds.ir import nodes as ir
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, i64, u64


@implements(print)
def _print(cx: Context, *values: Any, sep: Any = " ", end: Any = "\n", flush: Any = False) -> None:
    parts = [part for value in values for part in (known(sep), value)][1:]
    line, words = template(cx, [*parts, end])
    if line not in cx.program.prints:
        cx.program.prints.append(line)
    words.insert(0, memory.int64(1 + cx.program.prints.index(line)))
    if shows_tile(parts):  # The block holds a tile together, so it prints one line.
        control.branch(cx, cx.op(Opcode.EQ, threads.number(cx), 0), lambda: _record(cx, words), lambda: None)
    else:
        _record(cx, words)


def _record(cx: Context, words: list[ir.Value]) -> None:
    log = cx.log = cx.log or ir.Parameter(Pointer.GLOBAL, "<log>", ir.Role.DATA)
    count = cx.op(Opcode.PER_THREAD, ir.Const(u64, len(words)))
    used = cx.op(Opcode.ATOMIC, log, count, type=u64, attribute="add")

    def append() -> None:
        for offset, word in enumerate(words, 1):
            slot = cx.cast(cx.op(Opcode.ADD, used, offset), i64)
            cx.emit(Opcode.STORE, [memory.advance(cx, log, slot, memory.int64(8)), word])

    control.branch(cx, cx.op(Opcode.LT, used, ir.LOG_WORDS - len(words)), append, lambda: None)
