"""A kernel's checks: which tests its launches make, and the program for each outcome of those."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from inbounds.checks import bulk_copies, explanations, placement, prover, scheduling
from inbounds.checks.conditions import clauses
from inbounds.checks.f64_usage import f64_lines
from inbounds.checks.host_values import HostValues
from inbounds.checks.lost_updates import MESSAGE, LostUpdate
from inbounds.checks.options import CompileOptions, TargetTraits
from inbounds.checks.placement import Placement
from inbounds.checks.report import CheckReport, Report
from inbounds.ir import nodes as ir
from inbounds.ir import staging
from inbounds.ir.ops import Opcode
from inbounds.support.errors import CompileError
from inbounds.support.location import Location

_COPIED = staging.Fetch, staging.Deposit


class LaunchTest(NamedTuple):
    """A host expression that each launch evaluates.

    If it is false, the launch is refused or runs a variant.
    """

    expression: str
    where: Location
    refusal: str | None = None
    is_required: bool = False  # The test comes from `ib.require`, so it applies even if no thread runs.
    is_race: bool = False  # A failure is an error in the kernel, not in its arguments.


class CheckPlan:
    """The prover's findings for one program, and the launch tests that follow from them."""

    def __init__(
        self, program: ir.Program, options: CompileOptions, races: Sequence[LostUpdate] = ()
    ) -> None:
        self.program, self.options, self.host = program, options, HostValues(program)
        analyses = options.proves or options.strict
        self.findings = prover.analyse(program, self.host) if analyses else prover.Findings()
        self.tests: list[LaunchTest] = []
        self._positions: dict[tuple[str, bool, bool], int] = {}
        self.needs: dict[ir.Node, set[int]] = {}
        """For each check that launch tests can stand in for, their positions."""
        for race in races:
            self._position(LaunchTest(f"not ({race.condition})", race.where, MESSAGE, is_race=True))
        for check in program.checks():
            if check.site.failure is ir.Failure.REQUIREMENT:
                self._require(check)
            elif finding := self.findings.checks.get(check):
                self._add_tests(check, finding)
        self.has_staged_tiles = bool(program.ops({Opcode.STAGE}))
        self.bulk_tests: dict[type, int] = {}
        """For fetches and for deposits, the position of the test that bulk copies can make them all."""
        for kind in _COPIED * self.has_staged_tiles:
            if expression := bulk_copies.launch_test(program, self.host, kind):
                self.bulk_tests[kind] = self._position(LaunchTest(expression, program.body.where))

    def _position(self, test: LaunchTest) -> int:
        key = test.expression, test.refusal is None, test.is_required
        if key not in self._positions:
            self._positions[key] = len(self.tests)
            self.tests.append(test)
        return self._positions[key]

    def _require(self, check: ir.AnyCheck) -> None:
        if (expression := self.host.text(check.args[0])) is None:
            raise CompileError(
                "`ib.require` takes a condition on shapes, scalar arguments and the grid, made of integer "
                "arithmetic and comparisons; for anything else, use `assert`",
                check.where,
            )
        self._position(
            LaunchTest(expression, check.where, f"it requires `{check.site.detail.pattern}`", True)
        )

    def _add_tests(self, check: ir.AnyCheck, finding: prover.Finding) -> None:
        is_strict = self.options.strict and check.site.failure is not ir.Failure.ASSERTION
        if is_strict and not (finding.proved or finding.at_launch):
            raise CompileError(
                f"`{self.program.name}` is strict, but this check would stay in its code: "
                + explanations.obstacle(check, finding),
                check.where,
                after=explanations.remedy(check, finding),
            )
        if finding.at_launch and (is_strict or self.options.at_launch):
            self.needs[check] = set()
            for expression in map(self.host.test, clauses(finding.at_launch)):
                refusal = f"it is strict, and this needs `{self.host.readable(expression)}`"
                self.needs[check].add(
                    self._position(LaunchTest(expression, check.where, refusal if is_strict else None))
                )

    def placements(self, failed: Collection[int]) -> dict[ir.AnyCheck, Placement]:
        """Each check's placement, where `failed` has the positions of the launch tests that are false."""
        placements: dict[ir.AnyCheck, Placement] = {}
        options = self.options
        for check in self.program.checks():
            passes = options.at_launch and self.needs.get(check, set()).isdisjoint(failed)
            if check.site.failure is ir.Failure.REQUIREMENT:
                # The kernel repeats one on floats, since the code after it relies on its own values.
                placements[check] = Placement.AT_LAUNCH if self.host.of(check.args[0]) else Placement.IN_PLACE
            elif options.proves:
                placements[check] = placement.placement_of(
                    self.findings.checks[check], passes, options.hoists
                )
            else:
                placements[check] = Placement.IN_PLACE
        return placements

    def placed(self, failed: Collection[int], target: TargetTraits, aliased: bool = True) -> ir.Program:
        """The optimised program for a target. `aliased` says that an output may overlap an input."""
        findings = self.findings if self.options.proves else prover.Findings()
        program = placement.place(
            self.program, findings, self.placements(failed), self.options, target.slow_int64
        )
        if self.has_staged_tiles and not target.stages_tiles:
            staging.lower(program)
        for kind in _COPIED * (self.has_staged_tiles and target.stages_tiles):
            if kind not in self.bulk_tests or self.bulk_tests[kind] in failed:
                bulk_copies.forget_sources(program, kind)
        reorders = target.branches_delay_loads and self.options.optimise and not self.options.sanitize
        return scheduling.schedule(program, aliased) if reorders else program

    def report(self, failed: Collection[int]) -> Report:
        entries = [
            CheckReport(
                check.where, explanations.subject(check), chosen.value, self._reason(check, chosen, failed)
            )
            for check, chosen in self.placements(failed).items()
            if check.site.failure not in (ir.Failure.ASSERTION, ir.Failure.REQUIREMENT)
        ]
        # The front end may translate a loop's body more than once.
        remarks = {(r.where.filename, r.where.lineno, r.message): r for r in self.program.remarks}
        return Report(self.program.name, tuple(entries), f64_lines(self.program), tuple(remarks.values()))

    def _reason(self, check: ir.AnyCheck, chosen: Placement, failed: Collection[int]) -> str:
        if not self.options.proves:
            return "the policy `in_place` analyses nothing"
        finding, needs = self.findings.checks[check], sorted(self.needs.get(check, ()))
        if chosen is Placement.PROVED:
            return explanations.proof(finding)
        tests = {n: self.host.readable(self.tests[n].expression) for n in needs}
        if chosen is Placement.AT_LAUNCH:
            return " and ".join(tests.values())
        if false := [test for n, test in tests.items() if n in failed]:
            return f"these arguments fail its launch test, {false[0]}"
        if chosen is Placement.HOISTED and finding.before:
            return (
                f"one test before the loop on line {finding.before.loop.where.lineno} covers every iteration"
            )
        if finding.at_launch or finding.before:
            return f"{'launch tests are' if finding.at_launch else 'hoisting is'} switched off"
        return f"{explanations.obstacle(check, finding)}. {explanations.remedy(check, finding)}"
