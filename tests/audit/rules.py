"""The rules for ranges, run on symbols, so that the solver's verdicts are on all ranges at once."""

import functools

import pytest

from audit import semantics, symbolic
from audit.facts import Facts, IntegerType
from audit.smtlib import BitVectors, Integers
from audit.solver import QUICK, decide
from audit.symbolic import Symbol, term_of
from audit.terms import Variable, between
from inbounds.checks import ranges
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i8, i32, i64, u8, u32, u64

UNARY = Opcode.CLZ, Opcode.CTZ, Opcode.POPCOUNT, Opcode.CAST
_ARITHMETIC = Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.FLOORDIV, Opcode.MOD, Opcode.MIN, Opcode.MAX


def _member(run, type):
    """Any value of a type, and any range that it is in."""
    value, low, high = (Variable(type) for _ in range(3))
    known = ranges.Range(
        *(Symbol(each, run) for each in (low, high, Variable(IntegerType.holding(~type.max, type.max))))
    )
    for condition in _is_in(value, known):
        run.facts.assume(condition)
    return value, known


def _is_in(term, known):
    low, high, bits = map(term_of, known)
    return between(low, term, high), ("=", ("&", term, ("-", -1, bits)), 0)


def _confirmed(run, term, known, is_arithmetic=False):
    hypotheses = [condition for _, condition in run.facts.conditions]
    hypotheses += [("=", *pair) for pair in run.facts.definitions.items()]
    inside, has_bits = _is_in(term, known)
    yield decide(hypotheses, inside, 1000 * QUICK, Integers if is_arithmetic else BitVectors)
    if term_of(known.bits) != -1:
        yield decide(hypotheses, has_bits, 1000 * QUICK, BitVectors)


def _without_branches(patch):
    for builtin in min, max:
        patch.setattr(ranges, builtin.__name__, symbolic.extreme(builtin), raising=False)


def range_rule(code, type):
    """Covers all ranges and their members. `between` only tightens a range, as `range_helpers` shows."""
    with pytest.MonkeyPatch.context() as patch:
        _without_branches(patch)
        patch.setattr(ranges, "between", ranges.Range)
        for run in symbolic.runs(Facts):
            values, known = zip(*(_member(run, type) for _ in range(1 if code in UNARY else 2)), strict=True)
            if code in (Opcode.FLOORDIV, Opcode.MOD):
                run.facts.assume(("not", ("=", values[1], 0)))
            result = ranges.RULES[code](known[0], known[-1], type)
            yield from _confirmed(run, semantics.exact(code, values, type), result, code in _ARITHMETIC)


def range_helpers(type):
    """Each of these keeps the members of a range, which may be of results that have not wrapped yet."""
    wide = IntegerType.holding(-1 << type.bits + 1, 1 << type.bits + 1)

    def within(run, value, known):
        low, high = Variable(wide), Variable(wide)
        run.facts.assume(between(low, value, high))
        return value, ranges.within(known, Symbol(low, run), Symbol(high, run))

    helpers = (
        within,
        lambda run, value, known: (value, ranges.hull([known, _member(run, wide)[1]])),
        lambda run, value, known: (("wrap", value, type), ranges.wrapped(known, type)),
    )
    with pytest.MonkeyPatch.context() as patch:
        _without_branches(patch)
        for run in symbolic.runs(Facts):
            value, known = _member(run, wide)
            yield from _confirmed(run, value, ranges.between(*known))
        patch.setattr(ranges, "between", ranges.Range)
        for helper in helpers:
            for run in symbolic.runs(Facts):
                yield from _confirmed(run, *helper(run, *_member(run, wide)))


def at_every_width():
    """The rules do not depend on the width. The solver finishes `*` and `<<` only for a small one."""
    goals = {}
    for type in i8, u8, i32, u32, i64, u64:
        goals[f"range helpers, {type}"] = functools.partial(range_helpers, type)
        for code in ranges.RULES:
            if type.bits == 8 or code not in (Opcode.MUL, Opcode.SHL):
                goals[f"range of {code.name}, {type}"] = functools.partial(range_rule, code, type)
    return goals
