"""Keeps grid-stride and block-stride loops correct under `forall`.

Under `forall` a block counts as 256 indices, but the last block has fewer threads. A loop that divides its
iterations as if they all ran would skip the iterations of the missing threads.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from inbounds.frontend.context import Context
from inbounds.ir import dataflow
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import ARITHMETIC, Opcode


def _computed_from(program: ir.Program, values: Iterable[ir.Value]) -> set[ir.Value]:
    users: dataflow.Edges = defaultdict(list)
    for receiver, sources in dataflow.sources(program).items():
        for source in sources:
            users[source].append(receiver)
    for op in program.ops(ARITHMETIC):
        for arg in op.args:
            users[arg] += op.results
    return dataflow.closure(values, users)


def _is_whole_blocks(value: ir.Value) -> bool:
    return (constant(value) or 1) % ir.FORALL_BLOCK == 0


def counts_threads(cx: Context) -> bool:
    """Whether `grid_size()` feeds a loop's stride, or scales a value along with a number of whole blocks."""
    if not cx.grid_sizes:
        return False
    counts = _computed_from(cx.program, cx.grid_sizes)
    quotients = [op for op in cx.program.ops({Opcode.FLOORDIV}) if op.results[0] not in cx.grid_sizes]
    by_blocks = [op for op in quotients if _is_whole_blocks(op.args[1])]
    shares = _computed_from(cx.program, (op.results[0] for op in by_blocks))
    if any(op.args[0] in counts for op in by_blocks):
        return True
    if any(op.args[0] in shares and op.args[1] in counts for op in quotients):
        return True
    for node in ir.walk(cx.program.body.body):
        if isinstance(node, ir.Loop | ir.For):
            strides = node.carried + node.args[2:3] * isinstance(node, ir.For)
        else:
            is_product = isinstance(node, ir.Op) and node.code is Opcode.MUL
            strides = node.args * (is_product and any(map(_is_whole_blocks, node.args)))
        if not counts.isdisjoint(strides):
            return True
    return False


def require_whole_blocks(cx: Context) -> None:
    """Makes a kernel with a loop from `thread_id()` in steps of `block_size()` refuse a partial block."""
    starts = _computed_from(cx.program, cx.thread_ids) if cx.thread_ids else set()
    for node in ir.walk(cx.program.body.body) if starts else ():
        if isinstance(node, ir.For) and node.args[0] in starts and _is_whole_blocks(node.args[2]):
            cx.where, size = node.where, ir.FORALL_BLOCK
            detail = f"a multiple of {size} threads, which this loop counts on, or kernel[blocks, threads]"
            with cx.inside(start := list[ir.Node]()):
                is_whole = cx.op(Opcode.EQ, cx.op(Opcode.MOD, cx.domain[-1], size), 0)
                cx.check(is_whole, cx.site(ir.Failure.REQUIREMENT, detail=detail))
            cx.program.body.body[:0] = start
            return
