"""The prover: finds for each check whether it is proved, can be tested at launch, or can be hoisted.

Facts come from the path taken, and from the checks passed, since a thread that fails a check stops. So every
finding holds up to a thread's first failing check, which is enough for a test that replaces that check.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from inbounds.checks import loops, ranges
from inbounds.checks.conditions import Test, every
from inbounds.checks.facts import FactStore, TrailEntry
from inbounds.checks.hoisting import BeforeLoop, is_worth_copying
from inbounds.checks.host_values import HostValues
from inbounds.checks.integers import IntegerValues, SymbolicValue
from inbounds.checks.launch_tests import AtLaunch
from inbounds.checks.logic import Logic, Path
from inbounds.checks.polynomial import THREAD, Case, Polynomial
from inbounds.checks.ranges import Range
from inbounds.checks.solver import TestPoint
from inbounds.ir import nodes as ir
from inbounds.ir.ops import COMPARISONS, Opcode
from inbounds.ir.types import Pointer, boolean, u64

_MOST_TRAIL_ENTRIES = 200  # The most trail entries that are kept for each path into a merge.


@dataclass
class Finding:
    """What the prover found for one check: a proof, a launch test, a hoisted test, or none of them."""

    lower: bool = False
    upper: bool = False
    """Whether each side is proved. Only a `RangeCheck` can have one without the other."""
    at_launch: Test = False
    before: BeforeLoop | None = None
    hoisted: Test = False
    index: Range | None = None
    by_range: bool = False
    """Whether the index's range alone proves the check."""
    obstacle: ir.Node | None = None
    """The node that defines the index's highest atom, which `explain` names as the obstacle."""

    @property
    def proved(self) -> bool:
        return self.lower and self.upper


@dataclass
class Findings:
    """Everything that the prover found about a program."""

    checks: dict[ir.AnyCheck, Finding] = field(default_factory=dict)
    operands: dict[ir.Node, tuple[Range, ...]] = field(default_factory=dict)
    """For each node, the ranges of its integer operands, followed by its result's range before wrapping."""
    values: dict[ir.Value, Range] = field(default_factory=dict)
    invariants: dict[ir.Node, dict[int, loops.Candidate]] = field(default_factory=dict)
    """The proved invariants of each loop's carried integers, by position. Only the audit reads them."""
    independent: set[ir.Node] = field(default_factory=set)
    """The loops in which no carried value is tied to the index."""


def analyse(program: ir.Program, host: HostValues) -> Findings:
    prover = _Prover(program, host)
    prover.forward(program.body)
    return prover.findings


@dataclass
class _IncomingEdge:
    """A jump to a merge: the values that it passes, and the facts that were learned on its way."""

    values: list[ir.Value]
    known: list[SymbolicValue | None]
    trail: list[TrailEntry]


def _is_integer(value: ir.Value) -> bool:
    return not isinstance(value.type, Pointer) and bool(value.type.is_integer)


class _Prover:
    """Walks a program once, and each loop until its invariants hold."""

    def __init__(self, program: ir.Program, host: HostValues) -> None:
        self.facts = FactStore()
        self.integers = IntegerValues(program, host, self.facts)
        self.logic, self.launch = Logic(self.integers), AtLaunch(host)
        self.findings = Findings()
        self.jumps = Counter(node.target for node in ir.walk(program.body.body) if isinstance(node, ir.Jump))
        self.open: dict[ir.Node, tuple[int, list[_IncomingEdge]]] = {}
        self.invariants: dict[ir.Node, loops.Invariants] = {}
        self.visible: dict[ir.Value, int] = dict.fromkeys(program.parameters, THREAD)
        self.loop_entries: list[BeforeLoop] = []
        self.is_trial = False  # This pass only tries candidate invariants, and records no findings.

    def region(self, region: ir.Region) -> None:
        count = len(self.visible)
        for node in region:
            if isinstance(node, ir.Op):
                self.operation(node)
            elif isinstance(node, ir.Jump):
                self.jump(node)
            elif isinstance(node, ir.AnyCheck):
                self.check(node)
            elif isinstance(node, ir.AnyLoop):
                self.loop(node)
            else:
                assert isinstance(node, ir.Scope | ir.If)
                self.forward(node)
            self.bring_into_scope(node.results)
        self.leave_scope(count)

    def bring_into_scope(self, values: list[ir.Value]) -> None:
        for value in values:
            self.visible[value] = self.integers.scope_depth
            if isinstance(value.type, Pointer):
                if not (
                    isinstance(definer := self.integers.definers[value], ir.Op)
                    and definer.code is Opcode.ELEMENT
                ):
                    self.integers.opaque(value, ranges.whole(u64))
            elif value.type is boolean:
                self.integers.values.pop(value, None)
            elif value.type.is_integer and not self.is_trial:
                self.findings.values[value] = self.integers.values[value].range

    def leave_scope(self, count: int) -> None:
        while len(self.visible) > count:
            self.visible.popitem()

    def record(self, node: ir.Node, operands: list[ir.Value]) -> None:
        if not self.is_trial and all(map(_is_integer, operands)):
            self.findings.operands[node] = tuple(self.integers.of(operand).range for operand in operands)

    def operation(self, op: ir.Op) -> None:
        if op.results and _is_integer(op.results[0]):
            if operands := self.integers.define(op):
                self.findings.operands[op] = operands
        elif op.code is Opcode.ELEMENT:
            self.record(op, op.args[1:])
        elif op.code in COMPARISONS or op.code is Opcode.CAST:
            self.record(op, op.args)

    def check(self, check: ir.AnyCheck) -> None:
        if isinstance(check, ir.Check):
            if not self.is_trial:
                self.findings.checks[check] = self.find(functools.partial(self.logic.prove, check.args[0]))
            self.logic.assume(check.args[0], True)
            return
        index, limit = map(self.integers.of, check.args[:2])
        if not self.is_trial:
            self.record(check, check.args[:2])
            self.findings.checks[check] = self.find_for_range(index, limit.poly - (not check.inclusive))
        self.logic.order(SymbolicValue(Polynomial(), ranges.exactly(0)), index, 0)
        self.logic.order(self.integers.of(check.args[0]), limit, not check.inclusive, is_length_bound=True)

    def find_for_range(self, index: SymbolicValue, last: Polynomial) -> Finding:
        prove = self.logic.solver.prove
        lower = index.range.low >= 0 or prove(index.poly) is True
        upper = index.range.high <= last.bounds()[0] or prove(last - index.poly) is True
        goals = [index.poly][: not lower] + [last - index.poly][: not upper]
        finding = self.find(lambda point: every(prove(goal, point) for goal in goals), tried=bool(goals))
        finding.lower, finding.upper, finding.index = (
            lower or finding.lower,
            upper or finding.upper,
            index.range,
        )
        finding.by_range = index.range.low >= 0 and index.range.high <= last.bounds()[0]
        poly = index.poly
        while poly.number is None and poly.top.quotient:
            poly = poly.top.quotient[0]
        if poly.number is None and poly.top.value:
            finding.obstacle = self.integers.definers.get(poly.top.value)
        return finding

    def find(self, prove: Callable[[TestPoint | None], Test], tried: bool = False) -> Finding:
        """Tries a proof, a launch test and a hoisted test.

        `tried` says that a plain proof has already failed.
        """
        if not tried and prove(None):
            return Finding(True, True)
        at_launch = prove(self.launch)
        if at_launch is True:
            return Finding(True, True)
        finding = Finding(at_launch=at_launch)
        for point in reversed(self.loop_entries):  # Hoist out of as many loops as possible.
            if not (test := prove(point)):
                break
            finding.before, finding.hoisted = point, test
        return finding

    def jump(self, jump: ir.Jump) -> None:
        if isinstance(jump.target, ir.AnyLoop):
            self.invariants[jump.target].verify(jump)
            return
        mark, incoming = self.open[jump.target]
        if self.jumps[jump.target] > 1:
            mark = max(mark, self.facts.mark() - _MOST_TRAIL_ENTRIES) if jump.args else self.facts.mark()
        known = [self.integers.of(arg) if _is_integer(arg) else None for arg in jump.args]
        incoming.append(_IncomingEdge(jump.args, known, self.facts.trail[mark:]))

    def forward(self, node: ir.Scope | ir.If) -> None:
        """Analyses a `Scope` or an `If`, whose jumps all go forwards."""
        mark, incoming = self.open[node] = self.facts.mark(), []
        for region, truth in zip(node.regions, (True, False), strict=False):
            if isinstance(node, ir.If):
                self.logic.assume(node.args[0], truth)
            self.region(region)
            self.facts.undo(mark)
        del self.open[node]
        if self.jumps[node] == 1:
            self.facts.replay(incoming[0].trail)
        for position, result in enumerate(node.results):
            self.merge(result, position, incoming)

    def merge(self, result: ir.Value, position: int, incoming: list[_IncomingEdge]) -> None:
        """Defines a merge's result lazily: a proof that needs it tries each incoming path in turn."""
        if result.type is boolean:
            self.logic.merges[result] = [Path(edge.values[position], edge.trail) for edge in incoming]
        elif _is_integer(result):
            paths = [(known, edge.trail) for edge in incoming if (known := edge.known[position])]
            atom = self.integers.opaque(result, ranges.hull(known.range for known, _ in paths))
            atom.cases = tuple(
                Case(known.poly, functools.partial(self.facts.replay, trail)) for known, trail in paths
            )

    def loop(self, node: ir.Loop | ir.For) -> None:
        is_new = node not in self.invariants
        if is_new:
            self.invariants[node] = loops.Invariants(node, self.logic)
        invariants, is_trial = self.invariants[node], self.is_trial
        invariants.begin()
        if isinstance(node, ir.For):
            self.record(node, node.args[:3])
        if is_new and invariants.candidates and not is_trial:
            self.is_trial = True
            self.iterations(node, invariants)
            self.is_trial = False
        if not is_trial:
            invariants.tighten()
        self.iterations(node, invariants)
        self.findings.invariants[node] = invariants.candidates
        if isinstance(node, ir.For):
            invariants.assume(node.results, inside=False)
            if not is_trial and not any(
                candidate.strided_sides for candidate in invariants.candidates.values()
            ):
                self.findings.independent.add(node)

    def iterations(self, node: ir.Loop | ir.For, invariants: loops.Invariants) -> None:
        """Analyses a loop's body until its assumed invariants hold. Only the last pass leaves findings."""
        incoming_counts = [(incoming, len(incoming)) for _, incoming in self.open.values()]
        is_shown = False
        while not is_shown:
            for incoming, count in incoming_counts:
                del incoming[count:]
            mark, count, outer = self.facts.mark(), len(self.visible), self.loop_entries
            if not self.is_trial and is_worth_copying(node):
                self.loop_entries = [
                    *outer,
                    BeforeLoop(node, self.integers.scope_depth, self.visible, self.integers.definers),
                ]
            self.integers.scope_depth += 1
            if isinstance(node, ir.For):
                loops.enter_counted(node, self.logic)
            invariants.assume(node.carried, inside=True)
            self.bring_into_scope([node.index, *node.carried] if isinstance(node, ir.For) else node.carried)
            self.region(node.body)
            self.integers.scope_depth -= 1
            self.loop_entries = outer
            self.leave_scope(count)
            self.facts.undo(mark)
            is_shown = invariants.conclude()
