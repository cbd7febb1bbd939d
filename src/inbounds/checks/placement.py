"""Check placement: decides where each check is made, and builds the program with only the checks that remain.

Placement never changes whether a launch faults. A test is sufficient for its checks to pass, but not
necessary. So when a test fails, code that has the checks runs instead: another variant of the kernel, or a
second copy of the loop.
"""

from __future__ import annotations

import dataclasses
import enum
from collections import defaultdict
from collections.abc import Mapping

from inbounds.checks.conditions import every
from inbounds.checks.hoisting import LoopTest
from inbounds.checks.options import CompileOptions
from inbounds.checks.prover import Finding, Findings
from inbounds.checks.strength_reduction import StrengthReducer
from inbounds.ir import nodes as ir
from inbounds.ir import ops, simplify
from inbounds.ir.ops import Opcode
from inbounds.ir.types import u32
from inbounds.ir.verifier import verify
from inbounds.support.settings import settings


class Placement(enum.Enum):
    """Where a check ends up."""

    PROVED = "proved"
    AT_LAUNCH = "at launch"
    HOISTED = "hoisted"
    IN_PLACE = "in place"


def placement_of(finding: Finding, passes_at_launch: bool, hoists: bool) -> Placement:
    """The cheapest placement that a finding allows."""
    if finding.proved:
        return Placement.PROVED
    if finding.at_launch and passes_at_launch:
        return Placement.AT_LAUNCH
    return Placement.HOISTED if finding.before and hoists else Placement.IN_PLACE


def place(
    program: ir.Program,
    findings: Findings,
    placements: Mapping[ir.AnyCheck, Placement],
    options: CompileOptions,
    narrows: bool,
) -> ir.Program:
    """The program without the checks that are proved or tested earlier, and with strength reduction."""
    placed = _Placer(program, findings, placements, options.optimise, narrows).program()
    if settings.audit:
        verify(placed)
    simplify.remove_unused(placed)
    return placed


class _Placer(StrengthReducer):
    """Copies a program, leaving out the checks that are not needed where they stand."""

    def __init__(
        self,
        original: ir.Program,
        findings: Findings,
        placements: Mapping[ir.AnyCheck, Placement],
        optimises: bool,
        narrows: bool,
    ) -> None:
        super().__init__(original, findings, optimises, narrows)
        self.findings, self.placements = findings.checks, placements
        self.hoisted: dict[ir.Node, list[Finding]] = defaultdict(list)
        for check, finding in self.findings.items():
            if placements[check] is Placement.HOISTED and finding.before:
                self.hoisted[finding.before.loop].append(finding)
        self.independent, self.is_fallback = findings.independent, False

    def operation(self, op: ir.Op) -> None:
        if op.code is not Opcode.REQUIRE_UNIFORM:
            super().operation(op)

    def copy_check(self, check: ir.AnyCheck) -> None:
        chosen, finding = self.placements[check], self.findings.get(check, Finding())
        if chosen is not Placement.IN_PLACE and not (chosen is Placement.HOISTED and self.is_fallback):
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

    def empty_copy(self, node: ir.Construct) -> ir.Construct:
        made = super().empty_copy(node)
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
