"""Rewrites each `For` as a `Loop`, which is the only kind that SPIR-V has."""

from __future__ import annotations

from inbounds.codegen.vulkan.rewriter import Rewriter
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import PROVED, Opcode
from inbounds.ir.types import UNSIGNED


class PlainLoops(Rewriter):
    def __init__(self, original: ir.Program) -> None:
        super().__init__(original)
        self.counters: dict[ir.Node, list[ir.Value]] = {}  # What each loop's next iteration also takes.

    def copy_jump(self, jump: ir.Jump) -> None:
        super().copy_jump(jump)
        self.region[-1].args += self.counters.get(jump.target, ())

    def construct(self, node: ir.Construct) -> None:
        if not isinstance(node, ir.For):
            return super().construct(node)
        start, stop, step, *initial = self.all(node.args)
        # Where `index + step` may wrap, the loop carries whether that index is in the range.
        may_wrap = not node.exact and constant(step) not in (1, -1)
        first = [start, self.precedes(start, stop, step)] if may_wrap else [start]
        with self.scope(*(value.type for value in initial)) as after, self.loop(*initial, *first) as loop:
            carried, (index, *more) = loop.carried[: len(initial)], loop.carried[len(initial) :]
            if node.exact:
                more = [self.op(Opcode.LT, index, stop)]
            with self.when(self.negate(more[0] if more else self.precedes(index, stop, step))):
                self.jump(after, *carried)
            self.counters[node] = [self.op(Opcode.ADD, index, step, attribute=None if may_wrap else PROVED)]
            if may_wrap:
                self.counters[node].append(self.has_next(index, stop, step))
            self.targets[node] = loop
            self.received([node.index, *node.carried], [index, *carried])
            self.nodes(node.body)
        self.received(node.results, after.results)

    def precedes(self, index: ir.Value, stop: ir.Value, step: ir.Value) -> ir.Value:
        below, above = self.op(Opcode.LT, index, stop), self.op(Opcode.LT, stop, index)
        return self.select(self.op(Opcode.LT, 0, step), below, above)

    def has_next(self, index: ir.Value, stop: ir.Value, step: ir.Value) -> ir.Value:
        upwards, unsigned = self.op(Opcode.LT, 0, step), UNSIGNED[index.type.itemsize]
        stride, distance = (
            self.cast(self.select(upwards, value, self.op(Opcode.SUB, 0, value)), unsigned)
            for value in (step, self.op(Opcode.SUB, stop, index))
        )
        return self.op(Opcode.LT, stride, distance)
