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
from inbounds.checks.forms import THREAD, Case, Form
from inbounds.checks.horizons import AtLaunch, BeforeLoop
from inbounds.checks.host_expressions import Host
from inbounds.checks.integers import Integers, Known
from inbounds.checks.knowledge import Knowledge, Lesson
from inbounds.checks.logic import Logic, Path
from inbounds.checks.ranges import Range
from inbounds.checks.solver import Horizon
from inbounds.ir import nodes as ir
from inbounds.ir.ops import COMPARISONS, Opcode
from inbounds.ir.types import Pointer, boolean, u64

_REMEMBERED = 200  # The most trail entries that are kept for each path into a merge.
# Hoisting makes a second copy of a loop, so it is kept to those with at most this many nodes.
_LARGEST_INNERMOST, _LARGEST_NEST = 3000, 400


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
    culprit: ir.Node | None = None
    """The node that defines the index's highest atom, which `explain` names as the obstacle."""

    @property
    def proved(self) -> bool:
        return self.lower and self.upper


@dataclass
class Findings:
    checks: dict[ir.AnyCheck, Finding] = field(default_factory=dict)
    operands: dict[ir.Node, tuple[Range, ...]] = field(default_factory=dict)
    """For each node, the ranges of its integer operands, followed by its result's range before wrapping."""
    values: dict[ir.Value, Range] = field(default_factory=dict)
    invariants: dict[ir.Node, dict[int, loops.Guess]] = field(default_factory=dict)
    """The proved invariants of each loop's carried integers, by position. Only the audit reads them."""
    independent: set[ir.Node] = field(default_factory=set)
    """The loops in which no carried value is tied to the index."""


def analyse(program: ir.Program, host: Host) -> Findings:
    prover = _Prover(program, host)
    prover.forward(program.body)
    return prover.findings


@dataclass
class _Arrival:
    values: list[ir.Value]
    known: list[Known | None]
    lessons: list[Lesson]


def _is_integer(value: ir.Value) -> bool:
    return not isinstance(value.type, Pointer) and bool(value.type.is_integer)


class _Prover:
    def __init__(self, program: ir.Program, host: Host) -> None:
        self.knowledge = Knowledge()
        self.integers = Integers(program, host, self.knowledge)
        self.logic, self.launch = Logic(self.integers), AtLaunch(host)
        self.findings = Findings()
        self.jumps = Counter(node.target for node in ir.walk(program.body.body) if isinstance(node, ir.Jump))
        self.open: dict[ir.Node, tuple[int, list[_Arrival]]] = {}
        self.invariants: dict[ir.Node, loops.Invariants] = {}
        self.visible: dict[ir.Value, int] = dict.fromkeys(program.parameters, THREAD)
        self.horizons: list[BeforeLoop] = []
        self.rehearsing = False  # This pass only tries candidate invariants, and records no findings.

    def region(self, region: ir.Region) -> None:
        count = len(self.visible)
        for node in region:
            if isinstance(node, ir.Op):
                self.operation(node)
            elif isinstance(node, ir.Jump):
                self.jump(node)
            elif isinstance(node, ir.Check | ir.RangeCheck):
                self.check(node)
            elif isinstance(node, ir.Loop | ir.For):
                self.loop(node)
            else:
                assert isinstance(node, ir.Scope | ir.If)
                self.forward(node)
            self.reveal(node.results)
        self.hide(count)

    def reveal(self, values: list[ir.Value]) -> None:
        for value in values:
            self.visible[value] = self.integers.tier
            if isinstance(value.type, Pointer):
                if not (
                    isinstance(maker := self.integers.makers[value], ir.Op) and maker.code is Opcode.ELEMENT
                ):
                    self.integers.opaque(value, ranges.whole(u64))
            elif value.type is boolean:
                self.integers.values.pop(value, None)
            elif value.type.is_integer and not self.rehearsing:
                self.findings.values[value] = self.integers.values[value].range

    def hide(self, count: int) -> None:
        while len(self.visible) > count:
            self.visible.popitem()

    def record(self, node: ir.Node, operands: list[ir.Value]) -> None:
        if not self.rehearsing and all(map(_is_integer, operands)):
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
            if not self.rehearsing:
                self.findings.checks[check] = self.settle(functools.partial(self.logic.prove, check.args[0]))
            self.logic.assume(check.args[0], True)
            return
        index, limit = map(self.integers.of, check.args[:2])
        if not self.rehearsing:
            self.record(check, check.args[:2])
            self.findings.checks[check] = self.settle_range(index, limit.form - (not check.inclusive))
        self.logic.order(Known(Form(), ranges.exactly(0)), index, 0)
        self.logic.order(self.integers.of(check.args[0]), limit, not check.inclusive, incidental=True)

    def settle_range(self, index: Known, last: Form) -> Finding:
        prove = self.logic.solver.prove
        lower = index.range.low >= 0 or prove(index.form) is True
        upper = index.range.high <= last.bounds()[0] or prove(last - index.form) is True
        goals = [index.form][: not lower] + [last - index.form][: not upper]
        finding = self.settle(
            lambda horizon: every(prove(goal, horizon) for goal in goals), tried=bool(goals)
        )
        finding.lower, finding.upper, finding.index = (
            lower or finding.lower,
            upper or finding.upper,
            index.range,
        )
        finding.by_range = index.range.low >= 0 and index.range.high <= last.bounds()[0]
        form = index.form
        while form.number is None and form.top.quotient:
            form = form.top.quotient[0]
        if form.number is None and form.top.value:
            finding.culprit = self.integers.makers.get(form.top.value)
        return finding

    def settle(self, prove: Callable[[Horizon | None], Test], tried: bool = False) -> Finding:
        """Tries a proof, a launch test and a hoisted test.

        `tried` says that a plain proof has already failed.
        """
        if not tried and prove(None):
            return Finding(True, True)
        at_launch = prove(self.launch)
        if at_launch is True:
            return Finding(True, True)
        finding = Finding(at_launch=at_launch)
        for horizon in reversed(self.horizons):  # Hoist out of as many loops as possible.
            if not (test := prove(horizon)):
                break
            finding.before, finding.hoisted = horizon, test
        return finding

    def jump(self, jump: ir.Jump) -> None:
        if isinstance(jump.target, ir.Loop | ir.For):
            self.invariants[jump.target].verify(jump)
            return
        mark, arrivals = self.open[jump.target]
        if self.jumps[jump.target] > 1:
            mark = max(mark, self.knowledge.mark() - _REMEMBERED) if jump.args else self.knowledge.mark()
        known = [self.integers.of(arg) if _is_integer(arg) else None for arg in jump.args]
        arrivals.append(_Arrival(jump.args, known, self.knowledge.trail[mark:]))

    def forward(self, node: ir.Scope | ir.If) -> None:
        """Analyses a `Scope` or an `If`, whose jumps all go forwards."""
        mark, arrivals = self.open[node] = self.knowledge.mark(), []
        for region, truth in zip(node.regions, (True, False), strict=False):
            if isinstance(node, ir.If):
                self.logic.assume(node.args[0], truth)
            self.region(region)
            self.knowledge.undo(mark)
        del self.open[node]
        if self.jumps[node] == 1:
            self.knowledge.replay(arrivals[0].lessons)
        for position, result in enumerate(node.results):
            self.merge(result, position, arrivals)

    def merge(self, result: ir.Value, position: int, arrivals: list[_Arrival]) -> None:
        """Defines a merge's result lazily: a proof that needs it tries each incoming path in turn."""
        if result.type is boolean:
            self.logic.merges[result] = [
                Path(arrival.values[position], arrival.lessons) for arrival in arrivals
            ]
        elif _is_integer(result):
            paths = [(known, arrival.lessons) for arrival in arrivals if (known := arrival.known[position])]
            atom = self.integers.opaque(result, ranges.hull(known.range for known, _ in paths))
            atom.cases = tuple(
                Case(known.form, functools.partial(self.knowledge.replay, lessons))
                for known, lessons in paths
            )

    def loop(self, node: ir.Loop | ir.For) -> None:
        is_new = node not in self.invariants
        if is_new:
            self.invariants[node] = loops.Invariants(node, self.logic)
        invariants, rehearsing = self.invariants[node], self.rehearsing
        invariants.begin()
        if isinstance(node, ir.For):
            self.record(node, node.args[:3])
        if is_new and invariants.guesses and not rehearsing:
            self.rehearsing = True
            self.trips(node, invariants)
            self.rehearsing = False
        if not rehearsing:
            invariants.tighten()
        self.trips(node, invariants)
        self.findings.invariants[node] = invariants.guesses
        if isinstance(node, ir.For):
            invariants.assume(node.results, inside=False)
            if not rehearsing and not any(guess.paced for guess in invariants.guesses.values()):
                self.findings.independent.add(node)

    def trips(self, node: ir.Loop | ir.For, invariants: loops.Invariants) -> None:
        """Analyses a loop's body until its assumed invariants hold. Only the last pass leaves findings."""
        arrived = [(arrivals, len(arrivals)) for _, arrivals in self.open.values()]
        is_shown = False
        while not is_shown:
            for arrivals, count in arrived:
                del arrivals[count:]
            mark, count, outer = self.knowledge.mark(), len(self.visible), self.horizons
            if not self.rehearsing and _is_worth_copying(node):
                self.horizons = [
                    *outer,
                    BeforeLoop(node, self.integers.tier, self.visible, self.integers.makers),
                ]
            self.integers.tier += 1
            if isinstance(node, ir.For):
                loops.enter_counted(node, self.logic)
            invariants.assume(node.carried, inside=True)
            self.reveal([node.index, *node.carried] if isinstance(node, ir.For) else node.carried)
            self.region(node.body)
            self.integers.tier -= 1
            self.horizons = outer
            self.hide(count)
            self.knowledge.undo(mark)
            is_shown = invariants.conclude()


def _is_worth_copying(loop: ir.Loop | ir.For) -> bool:
    limit = _LARGEST_INNERMOST
    for size, node in enumerate(ir.walk(loop.body)):
        limit = _LARGEST_NEST if isinstance(node, ir.Loop | ir.For) else limit
        if size >= limit:
            return False
    return True
