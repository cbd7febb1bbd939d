"""Emits the IR's constructs as SPIR-V's structured control flow.

SPIR-V can leave only the innermost selection, switch or loop. A jump that goes further notes its destination
in a variable, and *hops* to the end of one of those, where a test sends it on. A `Scope` or an `If` is put in
a switch with one case only if some jump needs that to reach its end.
"""

from __future__ import annotations

import abc
import functools
from dataclasses import dataclass, field

from inbounds.codegen.vulkan.rewriter import Variable
from inbounds.codegen.vulkan.spirv import Function, Module, Op, encode
from inbounds.ir import nodes as ir
from inbounds.ir.types import Type, boolean, u32


@dataclass(eq=False)
class _Open:
    """A construct that is being emitted."""

    node: ir.Node | None
    """The construct that a jump to `destination` names. The selection in a switch has none."""
    merge: int
    destination: int
    can_break: bool
    entry: list[int]
    is_reached: bool = False
    is_hopped_to: bool = False
    escapes: dict[_Open, None] = field(default_factory=dict)
    """The destinations of the jumps that hop to `merge`."""


def _needing_switches(body: ir.Scope) -> set[ir.Node]:
    """The constructs with a jump to them that would have to skip the rest of a region."""
    found = set[ir.Node]()

    def visit(region: ir.Region, ending: frozenset[ir.Node], after_loop: frozenset[ir.Node]) -> None:
        """`ending` are the constructs that end with the region, and `after_loop` with a loop around it."""
        for node in region:
            tail = ending if node is region[-1] else frozenset()
            if isinstance(node, ir.Jump) and node.target not in tail and node.target not in after_loop:
                found.add(node.target)
            elif isinstance(node, ir.Loop):
                visit(node.body, frozenset(), after_loop | tail)
            else:
                for inner in node.regions:
                    visit(inner, tail | {node}, after_loop)

    visit(body.body, frozenset(), frozenset())
    return found


class ControlEmitter(abc.ABC):
    """Writes one function. The values that jumps pass are variables, which the driver makes registers."""

    f: Function

    def __init__(self, module: Module, program: ir.Program) -> None:
        self.module, self.program = module, program
        self.values: dict[ir.Value, int] = {}
        self.variables: dict[ir.Value | Variable, int] = {}
        self.switches = _needing_switches(program.body)
        self.open: list[_Open] = []
        self.destination = Variable(u32)

    @abc.abstractmethod
    def type_of(self, type: Type) -> int: ...

    @abc.abstractmethod
    def use(self, value: ir.Value) -> int: ...

    @abc.abstractmethod
    def simple(self, node: ir.Node) -> None:
        """Emits a node that is neither a construct nor a jump."""

    def variable(self, holder: ir.Value | Variable) -> int:
        if holder not in self.variables:
            self.variables[holder] = self.f.variable(self.type_of(holder.type))
        return self.variables[holder]

    def read(self, holder: ir.Value | Variable) -> int:
        return self.f.let(Op.Load, self.type_of(holder.type), self.variable(holder))

    def assign(self, receivers: list[ir.Value], values: list[ir.Value]) -> None:
        for receiver, value in zip(receivers, values, strict=True):
            self.f.do(Op.Store, self.variable(receiver), self.use(value))

    def zero(self, holder: ir.Value | Variable) -> tuple[int, ...]:
        null = self.module.constant(Op.ConstantNull, self.type_of(holder.type))
        return encode(Op.Store, self.variable(holder), null)

    def region(self, region: ir.Region) -> None:
        for node in region:
            if isinstance(node, ir.Jump):
                return self.jump(node)
            if not node.regions:
                self.simple(node)
            elif not self.construct(node):
                return None

    def jump(self, jump: ir.Jump) -> None:
        if jump.target is self.program.body:
            return self.f.do(Op.ReturnValue if jump.args else Op.Return, *map(self.use, jump.args))
        self.assign(ir.receivers(jump.target), jump.args)
        target = next(entry for entry in reversed(self.open) if entry.node is jump.target)
        label = self.next_label(target)
        if label != target.destination:
            self.f.do(Op.Store, self.variable(self.destination), self.module.integer(target.merge))
            # Other paths through the hops would otherwise keep older results in registers.
            if not target.is_hopped_to:
                target.entry += (word for value in jump.target.results for word in self.zero(value))
            target.is_hopped_to = True
        target.is_reached = True
        self.f.do(Op.Branch, label)

    def next_label(self, target: _Open) -> int:
        """Where a jump to a construct can branch from here."""
        crossed = self.open[self.open.index(target) + 1 :]
        breakable = [entry for entry in crossed if entry.can_break]
        if isinstance(target.node, ir.Loop):
            is_direct = not any(isinstance(entry.node, ir.Loop) for entry in crossed)
        else:
            is_direct = not (breakable if target.can_break else crossed)
        if is_direct:
            return target.destination
        hop = (breakable or crossed)[-1]
        hop.escapes[target] = None
        return hop.merge

    def enter(self, node: ir.Node | None, can_break: bool) -> _Open:
        merge = self.module.fresh()
        destination = self.module.fresh() if isinstance(node, ir.Loop) else merge
        self.open.append(_Open(node, merge, destination, can_break, self.f.gap()))
        return self.open[-1]

    def start(self, op: Op, *operands: int) -> None:
        """Ends the basic block with a branch whose last operand is a new block."""
        label = self.module.fresh()
        self.f.do(op, *operands, label)
        self.f.begin(label)

    def construct(self, node: ir.Node) -> bool:
        """Emits a construct, and gives whether control reaches its end."""
        f, is_switch = self.f, node in self.switches
        if isinstance(node, ir.Loop):
            self.loop(node)
        elif isinstance(node, ir.If) and not is_switch:
            self.selection(node, self.enter(node, can_break=False))
        else:
            scope = self.enter(node, can_break=is_switch)
            if is_switch:
                f.do(Op.SelectionMerge, scope.merge, 0)
                self.start(Op.Switch, self.module.integer(0))
            if isinstance(node, ir.If):
                self.selection(node, self.enter(None, can_break=False))
                self.leave()
            else:
                self.region(node.regions[0])
        if is_left := self.leave():
            self.values.update({value: self.read(value) for value in node.results})
        return is_left

    def selection(self, node: ir.If, entry: _Open) -> None:
        arms, condition = (self.module.fresh(), self.module.fresh()), self.use(node.args[0])
        self.f.do(Op.SelectionMerge, entry.merge, 0)
        self.f.do(Op.BranchConditional, condition, *arms)
        for arm, region in zip(arms, node.regions, strict=True):
            self.f.begin(arm)
            self.region(region)

    def loop(self, node: ir.Loop) -> None:
        f, head = self.f, self.module.fresh()
        self.assign(node.carried, node.args)
        entry = self.enter(node, can_break=True)
        f.do(Op.Branch, head)
        f.begin(head)
        f.do(Op.LoopMerge, entry.merge, entry.destination, 0)
        self.start(Op.Branch)
        self.values.update({value: self.read(value) for value in node.carried})
        self.region(node.body)
        f.begin(entry.destination)
        f.do(Op.Branch, head)

    def leave(self) -> bool:
        """Ends the innermost construct, and sends hopping jumps on. Gives whether any others arrive."""
        f, entry = self.f, self.open.pop()
        is_left = entry.is_reached and not isinstance(entry.node, ir.Loop)
        onward: dict[int, list[_Open]] = {}
        for target in entry.escapes:
            onward.setdefault(self.next_label(target), []).append(target)
        if not (is_left or onward):
            if entry.can_break or not isinstance(entry.node, ir.Scope):
                f.begin(entry.merge)
                f.do(Op.Unreachable)
            return False
        f.begin(entry.merge)
        # A test is a selection, which cannot branch to the end of the one around it. So that jump comes last.
        labels = sorted(onward, key=lambda label: label == self.open[-1].merge)
        last = None if is_left else labels.pop()
        if labels:
            entry.entry += self.zero(self.destination)
        for label in labels:
            self.send_on(onward[label], label)
        if last:
            f.do(Op.Branch, last)
        return is_left

    def send_on(self, targets: list[_Open], label: int) -> None:
        f, module, destination = self.f, self.module, self.read(self.destination)
        type, taken, after = module.scalar(boolean), module.fresh(), module.fresh()
        tests = (f.let(Op.IEqual, type, destination, module.integer(target.merge)) for target in targets)
        is_taken = functools.reduce(functools.partial(f.let, Op.LogicalOr, type), tests)
        f.do(Op.SelectionMerge, after, 0)
        f.do(Op.BranchConditional, is_taken, taken, after)
        f.begin(taken)
        f.do(Op.Branch, label)
        f.begin(after)
