"""Uniformity (divergence) analysis: verifies that a whole block or warp reaches each collective together.

Every value gets a `Uniformity`: the largest group of threads across which it is sure to be equal. Control
flow has one too, which is that of the conditions that chose the current path. Those include the conditions
under which some threads jumped ahead and have not yet reconverged.
"""

from __future__ import annotations

import enum
import functools
import operator
from dataclasses import dataclass, replace

from inbounds.checks.access import AccessSummary
from inbounds.ir import nodes as ir
from inbounds.ir import ops
from inbounds.ir.dataflow import same
from inbounds.ir.folding import constant
from inbounds.ir.ops import WARP_SIZE, Opcode
from inbounds.ir.types import Pointer
from inbounds.support.errors import CompileError
from inbounds.support.location import Location


class UniformityLevel(enum.IntEnum):
    """The largest group of threads in which a value is sure to be equal."""

    BLOCK = 0
    WARP = 1
    VARYING = 2


@dataclass(frozen=True, slots=True)
class Uniformity:
    """What is known about how a value, or control flow, differs between threads."""

    level: UniformityLevel = UniformityLevel.BLOCK
    # The arguments that must stay unchanged while the kernel runs for `level` to hold.
    relies_on: frozenset[ir.Parameter] = frozenset()
    # If the value is `m + k * lane`, with m a warp-uniform multiple of 32 and k 0 or 1: k.
    lanes: int | None = None
    cause: Location | None = None  # for control, the condition that set its level

    def __or__(self, other: Uniformity) -> Uniformity:
        """The uniformity of a value that depends on both."""
        worse = other if other.level > self.level else self
        return Uniformity(worse.level, self.relies_on | other.relies_on, None, worse.cause)


_CONVERGENT = ops.COLLECTIVES | ops.NEEDS_WHOLE_BLOCK
UNIFORM, PER_WARP, VARYING = (Uniformity(level) for level in UniformityLevel)


@dataclass(slots=True)
class _Open:
    """An enclosing construct, and the uniformity of control flow since its entry."""

    node: ir.Node
    control: Uniformity


def verify(program: ir.Program, access: AccessSummary) -> frozenset[ir.Parameter]:
    """Raises CompileError for a collective that threads may not reach together.

    Returns the arguments whose contents decide whether a collective is reached.
    """
    if not program.ops(_CONVERGENT):
        return frozenset()
    assert isinstance(program.geometry, ir.Grid)
    if (width := program.geometry.block[0]) % WARP_SIZE and (by_warp := program.ops(ops.WARP_COLLECTIVES)):
        problem = f"a warp operation needs an axis-0 block size divisible by 32, not {width}"
        raise CompileError(problem, by_warp[0].where)
    analysis = UniformityAnalysis(program, access)
    analysis.run()
    return frozenset(analysis.relied_on)


def _chosen_by_path(program: ir.Program) -> set[ir.Value]:
    """The results and carried values to which different jumps pass different values."""
    first: dict[ir.Value, ir.Value] = {}
    return {
        receiver
        for node in ir.walk(program.body.body)
        if isinstance(node, ir.Jump)
        for receiver, value in zip(ir.receivers(node.target), node.args, strict=True)
        if not same(first.setdefault(receiver, value), value)
    }


class UniformityAnalysis:
    """A fixed-point iteration that starts with every value uniform, and repeats until nothing changes."""

    def __init__(self, program: ir.Program, access: AccessSummary) -> None:
        self.program, self.access = program, access
        self.chosen = _chosen_by_path(program)
        self.values: dict[ir.Value, Uniformity] = {}
        self.loop_exits: dict[ir.Node, Uniformity] = {}  # how far threads disagree on when to leave each loop
        self.open: list[_Open] = []
        self.relied_on: set[ir.Parameter] = set()
        self.changed = True

    def run(self) -> None:
        while self.changed:
            self.changed = False
            self.construct(self.program.body, UNIFORM)

    def control(self) -> Uniformity:
        return functools.reduce(operator.or_, (entry.control for entry in self.open), UNIFORM)

    def operands(self, op: ir.Op) -> Uniformity:
        return functools.reduce(operator.or_, map(self.of, op.args), UNIFORM)

    def of(self, value: ir.Value) -> Uniformity:
        if (number := constant(value)) is not None and number % WARP_SIZE == 0:
            return Uniformity(lanes=0)
        return self.values.get(value, UNIFORM)

    def merge(self, receiver: ir.Value, arriving: Uniformity, control: Uniformity = UNIFORM) -> None:
        old = self.values.get(receiver)
        new = (old or arriving) | arriving | control
        if (old or arriving).lanes == arriving.lanes and control.level < UniformityLevel.VARYING:
            new = replace(new, lanes=arriving.lanes)
        if new != old:
            self.values[receiver], self.changed = new, True

    def construct(self, node: ir.Node, control: Uniformity) -> None:
        for region in node.regions:
            self.open.append(_Open(node, control))
            for inner in region:
                self.node(inner)
            self.open.pop()

    def node(self, node: ir.Node) -> None:
        if isinstance(node, ir.Op):
            if node.code in _CONVERGENT:
                self.require_together(node)
            self.values.update(dict.fromkeys(node.results, self.result(node)))
        elif isinstance(node, ir.Jump):
            self.jump(node)
        elif isinstance(node, ir.If):
            self.construct(node, replace(self.of(node.args[0]) | UNIFORM, cause=node.where))
        elif isinstance(node, ir.Scope):
            self.construct(node, UNIFORM)
        elif isinstance(node, ir.AnyLoop):
            self.loop(node)

    def loop(self, node: ir.Loop | ir.For) -> None:
        for carried, value in zip(node.carried, ir.initial(node), strict=True):
            self.merge(carried, self.of(value))
        control = self.loop_exits.get(node, UNIFORM)
        if isinstance(node, ir.For):
            start, stop, step = map(self.of, node.args[:3])
            self.values[node.index] = self.sum(start, step) if step.lanes == 0 else start | step
            # Counting from `global_id()` up to a multiple of 32, whole warps stop together.
            whole_warps = start.lanes is not None and stop.lanes == step.lanes == 0
            bounds = (
                self.within_warp(start | stop | step)
                if whole_warps and self.ascends(node)
                else start | stop | step
            )
            control |= replace(bounds, cause=node.where)
        self.construct(node, control)
        for result, carried in zip(node.results, node.carried, strict=False):
            self.merge(result, self.of(carried), control)

    def ascends(self, node: ir.For) -> bool:
        return (constant(node.args[2]) or 0) > 0

    def jump(self, node: ir.Jump) -> None:
        depth = next(depth for depth, entry in enumerate(self.open) if entry.node is node.target)
        control = UNIFORM
        for entry in self.open[depth:]:
            control |= entry.control
        leaves_loop = any(isinstance(entry.node, ir.AnyLoop) for entry in self.open[depth + 1 :])
        for receiver, value in zip(ir.receivers(node.target), node.args, strict=True):
            # If every jump passes the same value, from the same iteration, the path taken does not matter.
            self.merge(
                receiver, self.of(value), control if leaves_loop or receiver in self.chosen else UNIFORM
            )
        # The threads that took this jump are missing from the rest of each construct that it crosses.
        for entry in self.open[depth:]:
            entry.control |= control
            if entry.node is not node.target and isinstance(entry.node, ir.AnyLoop):
                old = self.loop_exits.get(entry.node, UNIFORM)
                self.loop_exits[entry.node] = old | control
                self.changed |= self.loop_exits[entry.node] != old

    def require_together(self, op: ir.Op) -> None:
        block = op.code in ops.NEEDS_WHOLE_BLOCK
        needed, group = (
            (UniformityLevel.BLOCK, "thread of a block")
            if block
            else (UniformityLevel.WARP, "lane of a warp")
        )
        broadcast = f"`ib.{'block' if block else 'warp'}.broadcast`"
        control = self.control()
        if control.level > needed:
            raise CompileError(
                f"every {group} must reach `{op.where.text}` on line {op.where.lineno} together, "
                "but this condition is not uniform: it may differ between them",
                control.cause,
                after=f"If it is the same for all, pass it through {broadcast}; "
                "otherwise move the collective out from under it, and from behind any early exit.",
            )
        if op.code in (Opcode.BLOCK_BROADCAST, Opcode.WARP_BROADCAST):
            control |= self.of(op.args[1])
            if control.level > needed:
                fix = "; to read a different lane in each, use `ib.warp.shuffle`" if not block else ""
                raise CompileError(
                    f"the source of {broadcast} must be uniform for every {group}{fix}", op.where
                )
        if op.code is Opcode.REQUIRE_UNIFORM:
            control |= self.operands(op)
            if control.level > needed:
                raise CompileError(
                    f"every {group} must name the same tile, but this one may differ between them",
                    op.where,
                    after=f"If it is the same for all, pass what chooses it through {broadcast}.",
                )
        self.relied_on |= control.relies_on

    def result(self, op: ir.Op) -> Uniformity:
        operands = [self.of(arg) for arg in op.args]
        uniformity = UNIFORM
        for operand in operands:
            uniformity |= operand
        match op.code:
            case Opcode.THREAD_ID:
                # Only kernels whose axis-0 block size is divisible by 32 can make use of these.
                return PER_WARP if op.attribute else Uniformity(UniformityLevel.VARYING, lanes=1)
            case Opcode.BLOCK_ANY | Opcode.BLOCK_BROADCAST:
                return UNIFORM
            case Opcode.BALLOT | Opcode.WARP_SUM | Opcode.WARP_BROADCAST:
                return PER_WARP
            case Opcode.LOAD:
                return uniformity | self.contents(op)
            case Opcode.REDUCED:
                return uniformity
            case code if code in ops.PURE or code is Opcode.SHARED:
                return self.arithmetic(op, operands, uniformity) if len(operands) in (1, 2) else uniformity
        return VARYING

    def contents(self, load: ir.Op) -> Uniformity:
        if load.args[0].type is not Pointer.GLOBAL:
            return VARYING
        if load.results[0].type is Pointer.GLOBAL or load.attribute:  # a descriptor, which nothing can write
            return UNIFORM
        arguments = frozenset(o for o in self.access.origins[load.args[0]] if isinstance(o, ir.Parameter))
        return VARYING if arguments & self.access.written else Uniformity(relies_on=arguments)

    def sum(self, a: Uniformity, b: Uniformity) -> Uniformity:
        lanes = None if a.lanes is None or b.lanes is None or a.lanes + b.lanes > 1 else a.lanes + b.lanes
        return replace(a | b, lanes=lanes)

    def within_warp(self, uniformity: Uniformity) -> Uniformity:
        return replace(uniformity, level=min(uniformity.level, UniformityLevel.WARP))

    def arithmetic(self, op: ir.Op, operands: list[Uniformity], uniformity: Uniformity) -> Uniformity:
        """The uniformity of integer arithmetic. It tracks `32 * m + lane` to see where the lane drops out."""
        if not all(getattr(arg.type, "is_integer", False) for arg in op.args):
            return uniformity
        a, b = operands[0], operands[-1]
        first, number = constant(op.args[0]), constant(op.args[-1])
        by_warps = a.lanes is not None and number is not None
        match op.code:
            case Opcode.CAST if op.results[0].type.is_integer:
                return a
            case Opcode.ADD:
                return self.sum(a, b)
            case Opcode.SUB if b.lanes == 0:
                return self.sum(a, b)
            case Opcode.SUB if a.lanes == b.lanes == 1:
                return replace(self.within_warp(uniformity), lanes=0)
            case Opcode.MUL if uniformity.level <= UniformityLevel.WARP and 0 in (a.lanes, b.lanes):
                return replace(uniformity, lanes=0)
            case Opcode.SHL if (
                uniformity.level <= UniformityLevel.WARP and number is not None and number >= 5
            ):
                return replace(uniformity, lanes=0)
            case Opcode.SHR if by_warps and number is not None and number >= 5:
                return self.within_warp(uniformity)
            case Opcode.FLOORDIV if by_warps and b.lanes == 0 and number is not None and number > 0:
                return self.within_warp(uniformity)
            case Opcode.MOD if by_warps and b.lanes == 0 and number is not None and number > 0:
                return a
            case Opcode.AND if a.lanes is not None and b.lanes == 0:
                return replace(self.within_warp(uniformity), lanes=0)
            case Opcode.AND if by_warps and number is not None and number % WARP_SIZE == WARP_SIZE - 1:
                return a
            case Opcode.LT | Opcode.LE:
                # `x < 32 * k` and `32 * k - 1 < x` cut between warps, as do their negations.
                edge, limit = (b, first) if op.code is Opcode.LT else (a, number)
                lanes = a.lanes if op.code is Opcode.LT else b.lanes
                if edge.lanes == 0 and lanes is not None:
                    return self.within_warp(uniformity)
                if limit is not None and (limit + 1) % WARP_SIZE == 0 and edge.lanes is not None:
                    return self.within_warp(uniformity)
        return uniformity
