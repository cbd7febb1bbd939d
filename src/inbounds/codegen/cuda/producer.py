"""The producer's program: the slice of a kernel that decides which tiles are fetched, and in what order.

The slice has all of the kernel's checks too. They are then the same for every thread, so a block that faults
stops as a whole, at a point that its producer also stops at, and nobody is left waiting.
"""

from __future__ import annotations

from collections.abc import Collection

from inbounds.codegen.gpu.prefetching import IsUnchanging
from inbounds.ir import dataflow, ops
from inbounds.ir import nodes as ir
from inbounds.ir.copier import Copier
from inbounds.ir.ops import Opcode

# These give their first operand, if that is the same in every thread.
_AGREEMENTS = {Opcode.BLOCK_ANY, Opcode.BLOCK_BROADCAST, Opcode.WARP_BROADCAST}
_ROUNDED = {Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.DIV, Opcode.FMA, Opcode.MATH}


class Slice:
    """The nodes of a program that some fetches and all checks depend on, by data or by control."""

    def __init__(self, program: ir.Program, fetches: Collection[ir.Op], is_unchanging: IsUnchanging) -> None:
        self.program, self.fetches, self.is_unchanging = program, fetches, is_unchanging
        self.order = list(ir.walk([program.body]))
        self.parents = {node: each for each in self.order for region in each.regions for node in region}
        self.definers = {value: node for node in self.order for value in ir.definitions(node)}
        self.flows = dataflow.sources(program)
        self.nodes, self.values = set[ir.Node](), set[ir.Value]()
        roots = [*fetches, *program.checks()]
        self._include(roots)

        # A jump matters if it skips or leaves something that does. Nothing after the last root does.
        last = max(program.body.body.index(self._ancestors(root)[-2]) for root in roots)
        self.ends_early = last + 1 < len(program.body.body)
        jumps = [node for node in ir.walk(program.body.body[: last + 1]) if isinstance(node, ir.Jump)]
        while found := [jump for jump in jumps if jump not in self.nodes and self._matters(jump)]:
            self._include(found)

    def _ancestors(self, node: ir.Node) -> list[ir.Node]:
        """A node, and the constructs round it."""
        found = [node]
        while found[-1] in self.parents:
            found.append(self.parents[found[-1]])
        return found

    def _matters(self, jump: ir.Jump) -> bool:
        around = self._ancestors(jump)
        return not self.nodes.isdisjoint(around[: around.index(jump.target) + 1])

    def operands(self, node: ir.Node) -> list[ir.Value]:
        """The operands that the producer needs in order to run a node."""
        match node:
            case ir.Op(code=Opcode.STAGE):
                return node.args[2:]
            case ir.Op():
                return node.args[:1] if node.code in _AGREEMENTS else node.args
            case ir.For():
                return node.args[:3]
        return node.args[: {ir.If: 1, ir.Check: 1, ir.RangeCheck: 2}.get(type(node), 0)]

    def _include(self, roots: Collection[ir.Node]) -> None:
        pending: list[ir.Node | ir.Value | None] = list(roots)
        while pending:
            if isinstance(item := pending.pop(), ir.Value) and item not in self.values:
                self.values.add(item)
                pending += self.definers.get(item), *self.flows.get(item, ())
            elif isinstance(item, ir.Node) and item not in self.nodes:
                self.nodes.add(item)
                pending += self.parents.get(item), *self.operands(item)

    def obstacle(self) -> ir.Node | None:
        """The first check, branch or fetch that one thread cannot work out alone and ahead of the others."""
        nodes = [node for node in self.order if node in self.nodes]
        operations = [node for node in nodes if isinstance(node, ir.Op) and node not in self.fetches]
        if not (shared := [op for op in operations if not self._is_private(op)]):
            return None
        affected = self._depending_on(shared)
        users = (node for node in nodes if node in self.fetches or not isinstance(node, ir.Op))
        return next((node for node in users if not affected.isdisjoint(self.operands(node))), shared[0])

    def _depending_on(self, operations: Collection[ir.Op]) -> set[ir.Value]:
        """The results of some operations, and the values of the slice that are computed from them."""
        users: dataflow.Edges = {}
        for value in self.values:
            definer = self.definers.get(value)
            for source in *self.flows.get(value, ()), *(self.operands(definer) if definer else ()):
                users.setdefault(source, []).append(value)
        return dataflow.closure((each for op in operations for each in op.results), users)

    def _is_private(self, op: ir.Op) -> bool:
        if op.code is Opcode.LOAD:
            return self.is_unchanging(op.args[0])
        if self.program.fast_math and op.code in _ROUNDED and op.results[0].type.is_float:
            return False  # The producer's copy could be rounded otherwise, and take another branch.
        return op.code in _AGREEMENTS or (op.code in ops.PURE and op.code is not Opcode.THREAD_ID)

    def depending_on_block(self) -> set[ir.Value] | None:
        """The values that differ between blocks, or None if the slice's control flow may differ too."""
        found: set[ir.Value] = set()
        for node in self.order:
            if node not in self.nodes:
                continue
            if isinstance(node, ir.Op):
                if node.code is Opcode.BLOCK_ID or not found.isdisjoint(self.operands(node)):
                    found.update(node.results)
            elif not found.isdisjoint(self.values.intersection(node.args)):
                return None
        return found

    def has_regular_work(self) -> bool:
        """Whether no loaded data decides how often a block fetches, once it has reached a loop."""
        loaded = self._depending_on(self.program.ops({Opcode.LOAD}))
        around = (node for op in self.fetches for node in self._ancestors(op))
        loops: ir.Region = [*{node for node in around if isinstance(node, ir.For | ir.Loop)}]
        control = (node for node in ir.walk(loops) if node.regions and node in self.nodes)
        return all(loaded.isdisjoint(self.operands(node)) for node in control)


class SliceCopier(Copier):
    """Copies a slice. A failed check leaves `exit`, and a subclass says what becomes of the fetches."""

    def __init__(self, part: Slice, exit: ir.Scope) -> None:
        super().__init__(part.program)
        self.part, self.exit = part, exit

    def copy_body(self, body: ir.Scope) -> None:
        """Fills a scope with the slice."""
        self.targets[self.original.body] = body
        with self.inside(body.body):
            for node in self.original.body.body:
                self.node(node)
        if self.part.ends_early:
            body.body.append(ir.Jump([], [], self.where, body))

    def get(self, value: ir.Value) -> ir.Value:
        """A value outside the slice is passed only to receivers that nothing uses, which are then removed."""
        return (
            value
            if isinstance(value, ir.Const | ir.Parameter)
            else self.copies.get(value) or ir.Value(value.type)
        )

    def node(self, node: ir.Node) -> None:
        if node in self.part.nodes:
            super().node(node)

    def operation(self, op: ir.Op) -> None:
        if op.code in _AGREEMENTS:
            self.copies[op.results[0]] = self.get(op.args[0])
        else:
            super().operation(op)

    def copy_check(self, check: ir.AnyCheck) -> None:
        holds, *limit = self.all(self.part.operands(check))
        if isinstance(check, ir.RangeCheck):
            below = self.op(Opcode.LE if check.inclusive else Opcode.LT, holds, *limit)
            above = self.op(Opcode.LE, 0, holds)
            holds = self.op(Opcode.AND, below, above) if check.upper else above
        branch = ir.If([holds], [], self.where)
        branch.then.append(ir.Jump([], [], self.where, branch))
        branch.otherwise.append(ir.Jump([], [], self.where, self.exit))
        self.region.append(branch)
