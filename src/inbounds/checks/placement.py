"""Check placement: gives each check its fate, and builds the program with only the checks that remain.

Placement never changes whether a launch faults. A test is sufficient for its checks to pass, but not
necessary. So when a test fails, code that has the checks runs instead: another variant of the kernel, or a
second copy of the loop.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from inbounds.checks.cheapening import Cheapener
from inbounds.checks.conditions import All, Equals, Multiple, NotNegative, Some, Test, clauses, every
from inbounds.checks.forms import Atom, Form
from inbounds.checks.horizons import BeforeLoop, sides
from inbounds.checks.options import CompileOptions
from inbounds.checks.prover import Finding, Findings
from inbounds.ir import nodes as ir
from inbounds.ir import ops, tidy
from inbounds.ir.copier import Copier
from inbounds.ir.ops import Opcode
from inbounds.ir.types import Pointer, boolean, i64, u32
from inbounds.ir.verifier import verify
from inbounds.support.settings import settings


class Fate(enum.Enum):
    """Where a check ends up."""

    PROVED = "proved"
    AT_LAUNCH = "at launch"
    HOISTED = "hoisted"
    IN_PLACE = "in place"


def fate_of(finding: Finding, passes_at_launch: bool, hoists: bool) -> Fate:
    if finding.proved:
        return Fate.PROVED
    if finding.at_launch and passes_at_launch:
        return Fate.AT_LAUNCH
    return Fate.HOISTED if finding.before and hoists else Fate.IN_PLACE


def place(
    program: ir.Program,
    findings: Findings,
    fates: Mapping[ir.AnyCheck, Fate],
    options: CompileOptions,
    narrows: bool,
) -> ir.Program:
    """The program without the checks that are proved or tested earlier, and with strength reduction."""
    placed = _Placer(program, findings, fates, options.optimise, narrows).program()
    if settings.audit:
        verify(placed)
    tidy.remove_unused(placed)
    return placed


class _Placer(Cheapener):
    def __init__(
        self,
        original: ir.Program,
        findings: Findings,
        fates: Mapping[ir.AnyCheck, Fate],
        cheapens: bool,
        narrows: bool,
    ) -> None:
        super().__init__(original, findings, cheapens, narrows)
        self.findings, self.fates = findings.checks, fates
        self.hoisted: dict[ir.Node, list[Finding]] = defaultdict(list)
        for check, finding in self.findings.items():
            if fates[check] is Fate.HOISTED and finding.before:
                self.hoisted[finding.before.loop].append(finding)
        self.independent, self.is_fallback = findings.independent, False

    def operation(self, op: ir.Op) -> None:
        if op.code is not Opcode.TOGETHER:
            super().operation(op)

    def copy_check(self, check: ir.AnyCheck) -> None:
        fate, finding = self.fates[check], self.findings.get(check, Finding())
        if fate is not Fate.IN_PLACE and not (fate is Fate.HOISTED and self.is_fallback):
            return
        if check.site.failure is ir.Failure.REQUIREMENT:
            detail = ir.Template("the requirement is false in the kernel's floating-point mode")
            site = dataclasses.replace(check.site, failure=ir.Failure.ASSERTION, detail=detail)
            super().copy_check(dataclasses.replace(check, site=site))
        elif isinstance(check, ir.Check):
            super().copy_check(check)
        else:
            self.region.append(self.range_check(check, not finding.lower, not finding.upper))

    def construct(self, node: ir.Construct) -> None:
        """Versions a loop that has hoisted checks: one copy without them, and a fallback copy with them."""
        if self.is_fallback or node not in self.hoisted:
            return super().construct(node)
        found = self.hoisted[node]
        assert found[0].before
        holds = LoopTest(self, found[0].before).test(every(finding.hoisted for finding in found))
        results = [self.receiver(value) for value in getattr(node, "carried", ())[: len(node.results)]]
        choice = ir.If([self.agreed(holds, node)], results, node.where)
        self.region.append(choice)
        for region, self.is_fallback in zip(choice.regions, (False, True), strict=True):
            with self.inside(region):
                super().construct(node)
                if isinstance(node, ir.For):
                    self.region.append(ir.Jump(self.passed(node.results, results), [], node.where, choice))
        self.is_fallback = False
        self.received(node.results, results)

    def outline(self, node: ir.Construct) -> ir.Construct:
        made = super().outline(node)
        if isinstance(made, ir.For):
            made.independent = node in self.independent and not self.is_fallback
        return made

    def agreed(self, holds: ir.Value, loop: ir.Construct) -> ir.Value:
        """Makes a loop's test uniform by a vote, if the loop has a collective.

        Threads that meet at a collective inside a loop must all take the same copy of the loop.
        """
        codes = {node.code for node in ir.walk(loop.regions[0]) if isinstance(node, ir.Op)}
        if codes & (ops.BLOCK_COLLECTIVES | {Opcode.MATMUL}):
            return self.negate(self.op(Opcode.BLOCK_ANY, self.negate(holds)))
        if codes & ops.WARP_COLLECTIVES:
            return self.op(Opcode.EQ, self.op(Opcode.BALLOT, self.negate(holds), type=u32), 0)
        return holds


class LoopTest:
    """Emits the code of a hoisted test before its loop."""

    def __init__(self, out: Copier, horizon: BeforeLoop) -> None:
        self.out, self.repeated = out, horizon.repeated
        self.value = functools.cache(self._value)

    def test(self, test: Test) -> ir.Value:
        out = self.out
        match test:
            case NotNegative(form):
                return out.op(Opcode.LE, *map(self.form, sides(form)))
            case Multiple(form, modulus):
                return out.op(Opcode.EQ, out.op(Opcode.AND, self.form(form), modulus - 1), 0)
            case Equals(value, truth):
                return self.value(value) if truth else out.negate(self.value(value))
            case Some(parts):
                return self.combined(Opcode.OR, map(self.test, parts))
        assert isinstance(test, All | bool)
        return self.combined(Opcode.AND, [ir.Const(boolean, True), *map(self.test, clauses(test))])

    def combined(self, code: Opcode, values: Iterable[ir.Value]) -> ir.Value:
        return functools.reduce(functools.partial(self.out.op, code), values)

    def form(self, form: Form) -> ir.Value:
        terms: Sequence[ir.Value] = [
            self.combined(Opcode.MUL, [*map(self.atom, monomial), ir.Const(i64, coefficient)])
            for monomial, coefficient in form.items()
        ]
        return self.combined(Opcode.ADD, terms or [ir.Const(i64, 0)])

    def atom(self, atom: Atom) -> ir.Value:
        if atom.quotient:
            return self.out.op(Opcode.FLOORDIV, self.form(atom.quotient[0]), atom.quotient[1])
        assert atom.value
        value = self.value(atom.value)
        if isinstance(value.type, Pointer):
            return self.out.op(Opcode.ADDRESS, value, type=i64)
        return self.out.cast(value, i64)

    def _value(self, value: ir.Value) -> ir.Value:
        """Recomputes a value without strength reduction, since its proved range holds only at its own place."""
        if (op := self.repeated.get(value)) is None:
            return self.out.get(value)
        return self.out.op(op.code, *map(self.value, op.args), type=value.type, attribute=op.attribute)
