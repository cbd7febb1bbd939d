"""The audit trusts its own reading of the IR, and its two encodings. These tests hold them to the machine."""

import itertools
import random

import pytest

from audit import semantics, terms
from audit.facts import Facts, IntegerType
from audit.smtlib import LEMMAS, BitVectors, Integers, Linear, product_lemmas
from audit.solver import QUICK, Verdict, decide
from audit.terms import Variable, between
from inbounds.checks import host_expressions, ranges
from inbounds.codegen.interpreter.arithmetic import rule_for
from inbounds.ir.ops import COMPARISONS, Opcode
from inbounds.ir.types import boolean, i8, i32, i64, u8, u32, u64

TYPES = i32, u32, i64, u64
UNARY = Opcode.CLZ, Opcode.CTZ, Opcode.POPCOUNT, Opcode.CAST


def corners(type):
    near = [0, 2, 31, 64, 1 << 31, 1 << 32, 0x5A5A5A5A5A5A5A5A, type.max]
    return sorted(
        {type.wrap(sign * number + nudge) for number in near for sign in (1, -1) for nudge in (-1, 0, 1)}
    )


@pytest.mark.parametrize("code", [*ranges.RULES, *sorted(COMPARISONS, key=str)], ids=lambda code: code.name)
def test_an_operation_has_the_interpreters_value(code):
    for type in TYPES:
        results = [boolean] if code in COMPARISONS else [i8, u8, *TYPES] if code is Opcode.CAST else [type]
        variables = [Variable(type) for _ in range(1 if code in UNARY else 2)]
        for result, values in itertools.product(
            results, itertools.product(corners(type), repeat=len(variables))
        ):
            if values[-1] == 0 and code in (Opcode.FLOORDIV, Opcode.MOD):
                continue
            for operands in variables, [*variables[:-1], values[-1]]:
                exact = semantics.exact(code, operands, type)
                term = exact if result is boolean else ("wrap", exact, result)
                assert terms.evaluate(term, dict(zip(variables, values, strict=True))) == rule_for(
                    code, type, result
                )(*values)


def random_term(chance, variables, depth):
    if not depth:
        return chance.choice([*variables, chance.choice(corners(i64)), chance.choice([1, 4, 7, -8, 0xF0F])])
    a, b = (random_term(chance, variables, each) for each in (depth - 1, chance.randrange(depth)))
    name = chance.choice(
        ["+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>", "wrap", "wrap", "ite", *terms.COUNTS]
    )
    if name in ("<<", ">>"):
        return name, a, chance.choice([("%", b, 65), chance.randrange(65)])
    if name == "ite":
        return name, (chance.choice(["<", "<=", "="]), a, b), b, a
    return (name, a, chance.choice(TYPES)) if name in ("wrap", *terms.COUNTS) else (name, a, b)


def test_both_encodings_allow_a_terms_value_and_an_exact_one_allows_no_other():
    chance = random.Random(0)
    for _ in range(150):
        values = {Variable(type): chance.choice(corners(type)) for type in (u8, *TYPES)}
        term = random_term(chance, list(values), chance.choice([1, 2, 2]))
        value, (low, high) = terms.evaluate(term, values), terms.bounds(term)
        assert low <= value <= high, term
        given = [("=", variable, values[variable]) for variable in terms.variables(term)]
        for encoding in Integers, BitVectors:
            assert (
                decide(given, ("not", ("=", term, value)), 10 * QUICK, encoding) is not Verdict.CONFIRMED
            ), term
            if encoding([("=", term, value)]).is_exact:
                assert decide(given, ("=", term, value), 10 * QUICK, encoding) is Verdict.CONFIRMED, term


@pytest.mark.parametrize("name", LEMMAS)
def test_what_the_integers_assume_of_bits_holds_in_bit_vectors(name):
    either = IntegerType.holding(i64.min, u64.max)
    a, b = Variable(either), Variable(either)
    for second in [b] if name == "&" else TYPES if name in terms.COUNTS else range(65):
        lemma = LEMMAS[name](a, second, (name, a, second))
        assert decide([], lemma, 100 * QUICK, BitVectors) is Verdict.CONFIRMED


def test_what_is_assumed_of_products_holds():
    a, b, c = (Variable(i64) for _ in range(3))
    for other in (a, c), (c, a), (b, c), (c, b):
        for lemma in product_lemmas(a, b, ("*", a, b), [(*other, ("*", *other))]):
            assert decide([], lemma, 10 * QUICK) is Verdict.CONFIRMED, lemma


def test_products_that_share_a_factor_are_ordered_unless_they_wrap():
    row, rows, stride = (Variable(i64) for _ in range(3))
    given = [between(0, row, ("-", rows, 1)), between(1, stride, 1 << 30)]
    goal = "<", ("wrap", ("*", row, stride), i64), ("wrap", ("*", stride, rows), i64)
    assert decide([*given, ("<", rows, 1 << 30)], goal, encoding=Linear) is Verdict.CONFIRMED
    assert decide(given, goal, encoding=Linear) is Verdict.TIMED_OUT


@pytest.mark.parametrize("order", ["<", "<="])
def test_one_unsigned_comparison_tests_both_sides_only_if_the_limit_is_not_negative(order):
    index, limit = Variable(i64), Variable(i64)
    both = "and", ("<=", 0, index), (order, index, limit)
    same = "iff", (order, ("wrap", index, u64), ("wrap", limit, u64)), both
    assert decide([between(0, limit, i64.max)], same, encoding=BitVectors) is Verdict.CONFIRMED
    assert decide([], same, encoding=BitVectors) is Verdict.REFUTED


@pytest.mark.parametrize(
    "text",
    [
        "i32(w0 * w1) <= u64(w0 - 5) + 3 * (w1 // 4)",
        "(min(w0, w1) < (w0 % (w1 or 1)) or not (w0 != i64(w0 // (w1 or 1))))",
        "((w0 >> count(w1)) if ((w0 < 3) ^ True) else u32(w0 << count(w1))) % 4 == 0",
        "(((w0 < w1) & (w1 <= -1)) | (max((w0 & w1), (w0 == 0)) == (w0 ^ -1)))",
    ],
)
def test_a_launch_test_has_the_launchers_value(text):
    facts, words = Facts(), {"w0": Variable(i64), "w1": Variable(i64)}
    term, evaluate = (
        semantics.LaunchExpressions(facts, words).condition(text),
        host_expressions.evaluator([text], 2, 0),
    )
    for pair in itertools.product(corners(i64), repeat=2):
        values = dict(zip(words.values(), pair, strict=True))
        for variable, definition in facts.definitions.items():
            values[variable] = terms.evaluate(definition, values)
        assert terms.evaluate(term, values) == evaluate(*pair)[0]
