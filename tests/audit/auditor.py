"""The walk over a kernel that turns each of the prover's findings into a goal for the solver.

The hypotheses are the axioms of docs/proofs.md, the branches taken, the checks passed, and the tests that
stand in for a check. A range or an invariant that the prover found becomes a fact only as a goal of its own.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from audit import semantics, terms
from audit.facts import Facts, Range
from audit.semantics import LaunchExpressions, as_integer, is_float, sort_of
from audit.slices import has_bits, prove
from audit.solver import Verdict
from audit.terms import FALSE, TRUE, Variable, between, implies, negation
from inbounds.checks import hoisting
from inbounds.checks.conditions import every
from inbounds.checks.placement import Placement
from inbounds.ir import nodes as ir
from inbounds.ir.copier import Copier
from inbounds.ir.ops import ARITHMETIC, IDENTITIES, Opcode
from inbounds.ir.types import boolean, i64, u64

_STORAGE = (Opcode.SHARED, Opcode.LOCAL, Opcode.TABLE)
_ON_BITS = {
    Opcode.AND,
    Opcode.OR,
    Opcode.XOR,
    Opcode.SHL,
    Opcode.SHR,
    Opcode.CLZ,
    Opcode.CTZ,
    Opcode.POPCOUNT,
}


class Obligation(NamedTuple):
    """`kind` is "check" for one that is removed, "axiom" for what a node needs, or "lemma"."""

    kind: str
    claim: str
    node: ir.Node
    verdict: Verdict

    def __str__(self):
        return f"{self.verdict.name.lower().replace('_', ' ')}: {self.claim}\n{self.node.where.render()}"


def audit(plan):
    """All the obligations of a plan, for every outcome of its launch tests, with the solver's verdicts."""
    if not plan.options.proves:  # Such a kernel keeps all of its checks.
        return []
    auditor = Auditor(plan)
    auditor.node(plan.program.body)
    return auditor.obligations


class Machine:
    """Gives a term to each value of straight-line code. A float's is None, so nothing follows from one."""

    def __init__(self, program):
        self.facts, self.geometry, self.terms = Facts(), program.geometry, {}
        self.tables = {}
        """For a pointer into a table: its array, and the offset in bytes."""
        for parameter in program.parameters:
            self.define(parameter)
            if parameter.bounds:
                self.facts.narrow(self.terms[parameter], Range(*parameter.bounds))
        if isinstance(self.geometry, ir.Forall):
            self.axes = self.all(program.parameters[-self.geometry.rank :])
        else:
            self.axes = [Variable(i64) for _ in ir.MAX_GRID]
            for blocks, most, threads in zip(self.axes, ir.MAX_GRID, self.geometry.block, strict=True):
                self.facts.narrow(
                    blocks, Range(1, min(most, ir.SMALL // threads) if self.geometry.small else most)
                )

    def define(self, value):
        self.terms[value] = None if is_float(value.type) else Variable(sort_of(value.type))
        return self.terms[value]

    def term(self, value):
        if not isinstance(value, ir.Const):
            return self.terms[value]
        return (
            None
            if value.type.is_float
            else (FALSE, TRUE)[value.value]
            if value.type is boolean
            else value.value
        )

    def all(self, values):
        return [self.term(value) for value in values]

    def operation(self, op):
        """Gives the result before it wraps, if the operation is modelled."""
        facts, operands, code = self.facts, self.all(op.args), op.code
        for result in op.results:
            self.define(result)
        if len(op.results) != 1 or is_float(op.results[0].type) or None in operands:
            return None
        (result,), type = op.results, sort_of(op.results[0].type)
        if code in IDENTITIES:
            self.identity(op)
        elif code in _STORAGE:
            facts.assume(terms.is_multiple(self.terms[result], 16))
            if code is Opcode.TABLE:
                self.tables[result] = op.attribute, 0
        elif code is Opcode.LOAD and op.attribute:
            facts.narrow(self.terms[result], Range(*op.attribute))
        elif code in ARITHMETIC or code in (Opcode.ELEMENT, Opcode.ADDRESS):
            if (exact := semantics.exact(code, operands, op.args[0].type)) is None:
                self.terms[result] = facts.unknown_function((code, type, *operands), type)
                return None
            self.terms[result] = facts.wrapped(exact, type) if type else facts.named(exact)
            if code is Opcode.ELEMENT and op.args[0] in self.tables:
                table, offset = self.tables[op.args[0]]
                self.tables[result] = table, ("+", offset, ("*", *operands[1:]))
            return exact
        return None

    def identity(self, op):
        (result,), axis = op.results, op.attribute
        if op.code is Opcode.GRID_SIZE:
            self.terms[result] = self.axes[axis]
            return
        count = self.geometry.block[axis] if op.code is Opcode.THREAD_ID else self.axes[axis]
        self.facts.assume(("and", ("<=", 0, self.terms[result]), ("<", self.terms[result], count)))

    def passes(self, check, lower=True, upper=True):
        """The condition that the lowering tests. `upper` is one unsigned comparison."""
        if isinstance(check, ir.Check):
            return self.term(check.args[0])
        index, limit = self.all(check.args[:2])
        if not upper:
            return "<=", 0, index
        return "<=" if check.inclusive else "<", ("wrap", index, u64), ("wrap", limit, u64)


class Auditor(Machine):
    def __init__(self, plan):
        super().__init__(plan.program)
        self.plan, self.findings, self.obligations = plan, plan.findings, []
        words = {f"w{n}": term for n, term in enumerate(self.all(plan.program.parameters))}
        self.launch = LaunchExpressions(
            self.facts, words | {f"d{n}": axis for n, axis in enumerate(self.axes)}
        )
        # A loop's test is made of those of the checks that are hoisted, which depends on the launch tests.
        self.variants = plan.placements(()), plan.placements(range(len(plan.tests)))
        self.hoisted = defaultdict(list)
        for check, finding in self.findings.checks.items():
            if self.variants[1][check] is Placement.HOISTED:
                self.hoisted[finding.before.loop].append(check)
        self.loop_tests, self.arrivals = defaultdict(list), {}
        checks = [check for check in plan.program.checks() if isinstance(check, ir.RangeCheck)]
        # A slice's end limits its start, but is no extent: the slice's other check has just bounded it.
        ends = {(id(check.site), check.args[0]) for check in checks if check.inclusive}
        self.limits = {check.args[1] for check in checks if (id(check.site), check.args[1]) not in ends}

    def record(self, kind, claim, node, verdict):
        self.obligations.append(Obligation(kind, claim, node, verdict))
        return verdict is Verdict.CONFIRMED

    def require(self, kind, claim, node, goal, on_bits=False):
        return self.record(kind, claim, node, prove(self.facts, goal, on_bits))

    def confirm(self, node, term, claimed, on_bits=False):
        """Whether a term lies in a range that the prover found. If so, that becomes a fact."""
        if not claimed:
            return True
        known, inside = self.facts.range_of(term), between(claimed.low, term, claimed.high)
        claim = f"a value is in {claimed}"
        if not claimed.low <= known.low <= known.high <= claimed.high:
            if not self.require("lemma", claim, node, inside, on_bits):
                return False
            self.facts.narrow(term, Range(claimed.low, claimed.high))
        mask = has_bits(term, claimed) if known.bits & ~claimed.bits else None
        if mask and not self.require("lemma", claim, node, implies(inside, mask), on_bits=True):
            return False
        self.facts.narrow(term, claimed)
        return True

    def confirm_operands(self, node, operands):
        for operand, claimed in zip(operands, self.findings.operands.get(node, ()), strict=False):
            self.confirm(node, as_integer(self.term(operand)), claimed)

    def node(self, node):
        if isinstance(node, ir.Op):
            self.audit_operation(node)
        elif isinstance(node, ir.Check | ir.RangeCheck):
            self.check(node)
        elif isinstance(node, ir.Jump):
            self.jump(node)
        elif isinstance(node, ir.Loop | ir.For):
            self.loop(node)
        else:
            self.forward(node)

    def audit_operation(self, op):
        operands = op.args[1:] if op.code is Opcode.ELEMENT else op.args
        self.confirm_operands(op, operands)
        if op.code in (Opcode.FLOORDIV, Opcode.MOD):
            self.require_nonzero("the divisor", op, op.args[1])
        exact, claimed = self.operation(op), self.findings.operands.get(op, ())[len(operands) :]
        if claimed and self.confirm(op, exact, claimed[0], op.code in _ON_BITS):
            type = op.results[0].type
            if type.min <= claimed[0].low and claimed[0].high <= type.max:
                self.facts.narrow(self.term(op.results[0]), claimed[0])
                self.add_shortcut(op, exact)
        for result in op.results:
            if op.code is Opcode.LOAD and op.args[0] in self.tables:
                self.confirm_entries(op, result)
            else:
                self.confirm(op, self.term(result), self.findings.values.get(result))

    def require_nonzero(self, subject, node, value):
        if not (isinstance(value, ir.Const) and value.value):
            self.require("axiom", f"{subject} is not zero", node, negation(("=", self.term(value), 0)))

    def add_shortcut(self, op, exact):
        """Gives a result that does not wrap a simpler definition, above all a sum in place of bits."""
        facts, result, operands = self.facts, self.term(op.results[0]), self.all(op.args)
        if not isinstance(result, Variable) or result not in facts.definitions or result in operands:
            return
        if op.args[0].type is not boolean:
            known = [facts.range_of(operand) for operand in operands]
            operands = [
                k.low if k.low == k.high else operand for k, operand in zip(known, operands, strict=True)
            ]
            simpler, (a, b) = None, (known[0], known[-1])
            if op.code in (Opcode.OR, Opcode.XOR) and not a.bits & b.bits:
                simpler = "+", *operands
            elif op.code is Opcode.AND and b.low == b.high and not a.bits & ~b.low:
                simpler = operands[0]
            elif op.code is Opcode.AND and a.low == a.high and not b.bits & ~a.low:
                simpler = operands[1]
            if simpler is not None and prove(facts, ("=", exact, simpler), True) is Verdict.CONFIRMED:
                exact = simpler
            else:
                exact = semantics.exact(op.code, operands, op.args[0].type)
        if exact != facts.definitions[result]:
            facts.shortcuts[result].append((facts.block, exact))

    def confirm_entries(self, load, result):
        """A load is aligned and within its table, so it is enough that it misses the entries out of range."""
        if not (claimed := self.findings.values.get(result)):
            return
        (table, offset), size = self.tables[load.args[0]], result.type.itemsize
        entries = np.frombuffer(table.tobytes(), result.type.dtype, table.nbytes // size).tolist()
        outside = np.array([not claimed.low <= n <= claimed.high or bool(n & ~claimed.bits) for n in entries])
        if outside.any():
            offset = self.facts.wrapped(("+", offset, size * load.results.index(result)), i64)
            places = (
                (
                    "and",
                    between(size * first, offset, size * last),
                    terms.is_multiple(("-", offset, size * first), size * step),
                )
                for first, last, step in _progressions(outside)
            )
            if not self.require("lemma", f"an entry is in {claimed}", load, negation(("or", *places))):
                return
        self.facts.narrow(self.term(result), claimed)

    def check(self, check):
        facts, holds = self.facts, self.passes(check)
        if isinstance(check, ir.RangeCheck):
            self.confirm_operands(check, check.args[:2])
            index, limit = self.all(check.args[:2])
            if self.require("axiom", "the limit is not negative", check, ("<=", 0, limit)):
                facts.narrow(limit, Range(0, i64.max))
                # The solver confirms that this is the unsigned comparison: see test_semantics.py.
                holds = "and", ("<=", 0, index), ("<=" if check.inclusive else "<", index, limit)
        verdicts = []
        for conditions in self.stand_ins(check):
            with facts.supposing(conditions):
                verdicts.append(prove(facts, holds))
        if verdicts:
            self.record("check", "a check that is removed would pass", check, max(verdicts))
        facts.assume(holds)

    def stand_ins(self, check):
        """For each way that a check can be removed or weakened, what is tested in its place."""
        plan, fate, finding = self.plan, self.variants[0][check], self.findings.checks[check]
        if fate is Placement.PROVED:
            yield []
            return
        if check.site.failure is ir.Failure.REQUIREMENT:
            if fate is Placement.AT_LAUNCH:
                yield [self.launch.condition(test.expression) for test in plan.tests if test.is_required]
            return
        if fate is Placement.AT_LAUNCH:
            yield [
                self.launch.condition(plan.tests[position].expression)
                for position in sorted(plan.needs[check])
            ]
        for test in self.loop_tests[check]:
            yield [test]
        if isinstance(check, ir.RangeCheck) and finding.upper:
            yield [self.passes(check, upper=False)]

    def jump(self, jump):
        target = jump.target
        for value, receiver in zip(jump.args, ir.receivers(target), strict=True):
            self.confirm(jump, self.term(value), self.findings.values.get(receiver))
        if isinstance(target, ir.Loop | ir.For):
            index = ("+", *self.all([target.index, target.args[2]])) if isinstance(target, ir.For) else None
            self.require_extents(jump, jump.args, target)
            for invariant in self.invariants(target, jump.args, index):
                self.require("lemma", "an iteration keeps an invariant", jump, invariant)
        else:
            self.arrivals[target].append((self.facts.block, self.all(jump.args)))

    def forward(self, node):
        facts, arrivals = self.facts, self.arrivals.setdefault(node, [])
        base, first = facts.block, len(facts.conditions)
        for region, truth in zip(node.regions, (True, False), strict=False):
            facts.enter(base)
            if isinstance(node, ir.If):
                facts.assume(self.term(node.args[0]) if truth else negation(self.term(node.args[0])))
            for inner in region:
                self.node(inner)
        if len(arrivals) == 1:
            facts.enter(arrivals[0][0])
            self.terms.update(zip(node.results, arrivals[0][1], strict=True))
            return
        modelled = [n for n, result in enumerate(node.results) if not is_float(result.type)]
        arrivals = [(block, [values[n] for n in modelled]) for block, values in arrivals]
        merged = facts.merge(base, first, arrivals, [sort_of(node.results[n].type) for n in modelled])
        self.terms.update(
            dict.fromkeys(node.results)
            | {node.results[n]: term for n, term in zip(modelled, merged, strict=True)}
        )
        self.assume_ranges(node.results, node.results)

    def assume_ranges(self, values, receivers):
        """Each was confirmed of every value that flows into its receiver."""
        for value, receiver in zip(values, receivers, strict=True):
            if claimed := self.findings.values.get(receiver):
                self.facts.narrow(self.term(value), claimed)

    def invariants(self, loop, values, index):
        """How the prover says that carried values compare with their first ones. Some need an `index`."""
        for position, candidate in self.findings.invariants[loop].items():
            gain = "-", self.term(values[position]), self.term(ir.initial(loop)[position])
            yield from (("<=", 0, ("*", side, gain)) for side in candidate.sides)
            if index is not None and candidate.strided_sides:
                lead = "-", gain, ("*", candidate.stride, ("-", index, self.term(loop.args[0])))
                yield from (("<=", 0, ("*", side, lead)) for side in candidate.strided_sides)

    def loop(self, node):
        """By induction over iterations. The invariants hold before the first, as each is then `0 <= 0`."""
        facts, base, is_counted = self.facts, self.facts.block, isinstance(node, ir.For)
        if is_counted:
            self.confirm_operands(node, node.args[:3])
            self.require_nonzero("the step", node, node.args[2])
        for value, carried in zip(ir.initial(node), node.carried, strict=True):
            self.confirm(node, self.term(value), self.findings.values.get(carried))
        self.require_extents(node, ir.initial(node), node)
        self.add_loop_tests(node)
        facts.enter(base)
        index = self.count(node) if is_counted else None
        self.receive(node, node.carried, index)
        for inner in node.body:
            self.node(inner)
        if is_counted:
            facts.enter(base)
            self.receive(node, node.results, None)
            for result in node.results:
                self.confirm(node, self.term(result), self.findings.values.get(result))
            if node in self.findings.independent and any(
                g.strided_sides for g in self.findings.invariants[node].values()
            ):
                self.record(
                    "lemma", "no invariant ties the index to an earlier iteration", node, Verdict.REFUTED
                )

    def extents(self, values, loop):
        """Among the values that a loop carries, the terms of those that are the extents of views."""
        return [
            self.term(value) for value, own in zip(values, loop.carried, strict=True) if own in self.limits
        ]

    def require_extents(self, node, values, loop):
        for extent in self.extents(values, loop):
            self.require("axiom", "a carried extent is not negative", node, ("<=", 0, extent))

    def receive(self, loop, values, index):
        for value in values:
            self.define(value)
        self.assume_ranges(values, loop.carried)
        for extent in self.extents(values, loop):
            self.facts.narrow(extent, Range(0, i64.max))
        for invariant in self.invariants(loop, values, index):
            self.facts.assume(invariant)

    def count(self, loop):
        """The index, which is an item of Python's `range`."""
        facts, index, (start, stop, step) = self.facts, self.define(loop.index), self.all(loop.args[:3])
        upwards = "and", ("<=", start, index), ("<", index, stop)
        downwards = "and", ("<=", index, start), ("<", stop, index)
        if isinstance(step, int):
            facts.assume(upwards if step > 0 else downwards)
        else:
            facts.assume(("or", ("and", ("<", 0, step), upwards), ("and", ("<", step, 0), downwards)))
        if step not in (1, -1):
            facts.shortcuts[index].append((facts.block, ("+", start, ("*", step, Variable(u64)))))
        self.confirm(loop, index, self.findings.values[loop.index])
        return index

    def add_loop_tests(self, loop):
        """Runs the very code that placement puts before the loop."""
        found = self.hoisted.get(loop, [])
        groups = [[check] for check in found] + [
            [c for c in found if f[c] is Placement.HOISTED] for f in self.variants
        ]
        for group in dict.fromkeys(map(tuple, filter(None, groups))):
            findings, out = [self.findings.checks[check] for check in group], _InPlace(self.plan.program)
            holds = hoisting.LoopTest(out, findings[0].before).test(every(each.hoisted for each in findings))
            for op in out.region:
                self.operation(op)
            for check in group:
                if self.term(holds) not in self.loop_tests[check]:
                    self.loop_tests[check].append(self.term(holds))


class _InPlace(Copier):
    """Emits code that uses the original program's values."""

    def get(self, value):
        return value


def _progressions(marked):
    """The marked positions as few arithmetic progressions: first, last and step."""

    def with_step(step):
        found = []
        for phase in range(step):
            edges = np.flatnonzero(np.diff(marked[phase::step], prepend=False, append=False)).reshape(-1, 2)
            found += [(phase + first * step, phase + (end - 1) * step, step) for first, end in edges.tolist()]
        return found

    return min(map(with_step, range(1, min(len(marked), 32) + 1)), key=len)
