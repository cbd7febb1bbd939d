"""Every rule, on every pair of intervals of small integer types, with and without known bits."""

import functools
import itertools
import operator
import random
from typing import NamedTuple

import numpy as np
import pytest

from inbounds.checks import ranges
from inbounds.checks.ranges import Range
from inbounds.ir.ops import Opcode


class Small(NamedTuple):
    bits: int
    min: int
    max: int

    def wrap(self, number):
        return (number - self.min) % (1 << self.bits) + self.min

    def digits(self, number):
        return f"{number % (1 << self.bits):0{self.bits}b}"


I3, U3, I4, U4 = Small(3, -4, 3), Small(3, 0, 7), Small(4, -8, 7), Small(4, 0, 15)
NAMES = {I3: "i3", U3: "u3", I4: "i4", U4: "u4"}

# Results before they wrap, or None where a check has stopped the thread.
BINARY = {
    Opcode.ADD: lambda a, b, _: a + b,
    Opcode.SUB: lambda a, b, _: a - b,
    Opcode.MUL: lambda a, b, _: a * b,
    Opcode.FLOORDIV: lambda a, b, _: a // b if b else None,
    Opcode.MOD: lambda a, b, _: a % b if b else None,
    Opcode.MIN: lambda a, b, _: min(a, b),
    Opcode.MAX: lambda a, b, _: max(a, b),
    Opcode.AND: lambda a, b, _: a & b,
    Opcode.OR: lambda a, b, _: a | b,
    Opcode.XOR: lambda a, b, _: a ^ b,
    Opcode.SHL: lambda a, b, type: a << b if 0 <= b < type.bits else 0,
    Opcode.SHR: lambda a, b, type: a >> b if 0 <= b < type.bits else -(a < 0),
}
UNARY = {
    Opcode.CLZ: lambda a, type: type.bits - len(type.digits(a).lstrip("0")),
    Opcode.CTZ: lambda a, type: type.bits - len(type.digits(a).rstrip("0")),
    Opcode.POPCOUNT: lambda a, type: type.digits(a).count("1"),
    Opcode.CAST: lambda a, _: a,
}


def holds(known, number):
    return known.low <= number <= known.high and not number & ~known.bits


@functools.cache
def members(known):
    return [number for number in range(known.low, known.high + 1) if holds(known, number)]


def intervals(type):
    return list(itertools.combinations_with_replacement(range(type.min, type.max + 1), 2))


@functools.cache
def every_range(type):
    """Each interval with each mask, as given and as tightened, unless it is empty."""
    masks = range(-(1 << type.bits - 1), 1 << type.bits - 1) if type.min else [-1, *range(1 << type.bits)]
    given = [Range(low, high, mask) for low, high in intervals(type) for mask in masks]
    return sorted({known for one in given if members(one) for known in (one, ranges.between(*one))})


def operands(type):
    """With 3 bits, all that the rules can meet. With 4, every interval."""
    if type.bits == 4:
        return [ranges.between(*ends) for ends in intervals(type)]
    return sorted({ranges.between(*known) for known in every_range(type)})


def summary(numbers):
    return min(numbers), max(numbers), functools.reduce(operator.or_, numbers)


def covers(known, numbers):
    low, high, bits = summary(numbers)
    return known.low <= low and high <= known.high and not bits & ~known.bits


def test_every_rule_has_a_model():
    assert ranges.RULES.keys() == BINARY.keys() | UNARY.keys()


@pytest.mark.parametrize("type", NAMES, ids=NAMES.get)
@pytest.mark.parametrize("code", BINARY, ids=lambda code: code.name)
def test_a_binary_rule_covers_every_result(code, type):
    numbers, rule, known = range(type.min, type.max + 1), ranges.RULES[code], operands(type)
    results = np.array([[BINARY[code](a, b, type) for b in numbers] for a in numbers])
    is_member = np.array([[holds(one, number) for number in numbers] for one in known])
    is_defined, results = (
        np.not_equal(results, None),
        np.where(np.equal(results, None), 0, results).astype(int),
    )
    for a, in_a in zip(known, is_member, strict=True):
        reached = (in_a[:, None] & is_member[:, None, :] & is_defined).reshape(len(known), -1)
        claims = [rule(a, b, type) for b in known]
        low, high, bits = np.array([(c.low, c.high, c.bits & 2**62 - 1) for c in claims]).T[:, :, None]
        flat = results.ravel()
        wrong = reached & ((flat < low) | (flat > high) | (flat & ~bits & 2**62 - 1 != 0))
        assert not wrong.any(), (a, known[wrong.any(axis=1).argmax()])


@pytest.mark.parametrize("type", NAMES, ids=NAMES.get)
@pytest.mark.parametrize("code", UNARY, ids=lambda code: code.name)
def test_a_unary_rule_covers_every_result(code, type):
    for a in every_range(type):
        assert covers(ranges.RULES[code](a, a, type), [UNARY[code](x, type) for x in members(a)]), a


@pytest.mark.parametrize("code", [Opcode.SHL, Opcode.SHR], ids=lambda code: code.name)
@pytest.mark.parametrize(("type", "count_type"), [(U3, I4), (I3, U4)])
def test_a_shifts_count_may_have_another_type(code, type, count_type):
    for a, count in itertools.product(operands(type)[::3], operands(count_type)[::3]):
        results = [BINARY[code](x, n, type) for x in members(a) for n in members(count)]
        assert covers(ranges.RULES[code](a, count, type), results), (a, count)


@pytest.mark.parametrize("type", [I4, U4], ids=NAMES.get)
@pytest.mark.parametrize("code", BINARY, ids=lambda code: code.name)
def test_four_bits_with_masks(code, type):
    choose = random.Random(0).choice
    for _ in range(2000):
        a, b = choose(every_range(type)), choose(every_range(type))
        results = {BINARY[code](x, y, type) for x in members(a) for y in members(b)} - {None}
        assert not results or covers(ranges.RULES[code](a, b, type), results), (a, b)


@pytest.mark.parametrize(
    "code", [Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.MIN, Opcode.MAX, Opcode.SHR], ids=str
)
def test_monotonic_rules_lose_nothing(code):
    for a, b in itertools.product(intervals(I3), repeat=2):
        a, b = ranges.between(*a), ranges.between(*b)
        results = [BINARY[code](x, y, I3) for x in members(a) for y in members(b)]
        assert ranges.RULES[code](a, b, I3)[:2] == (min(results), max(results)), (a, b)


@pytest.mark.parametrize("source", [I4, U4], ids=NAMES.get)
def test_tightening_keeps_the_members_and_alignment_divides_them(source):
    for known in every_range(source):
        assert members(ranges.between(*known)) == members(known)
        assert all(number % known.alignment == 0 for number in members(known))


@pytest.mark.parametrize("to", [*NAMES, Small(2, -2, 1), Small(2, 0, 3)], ids=NAMES.get)
@pytest.mark.parametrize("source", [I4, U4], ids=NAMES.get)
def test_wrapping_covers_every_wrapped_member(source, to):
    for known in every_range(source):
        wrapped = ranges.wrapped(known, to)
        assert wrapped.fits(to) and covers(wrapped, list(map(to.wrap, members(known)))), known


@pytest.mark.parametrize("type", [I3, U3], ids=NAMES.get)
def test_within_keeps_the_members_in_the_interval(type):
    for known, (low, high) in itertools.product(every_range(type), intervals(type)):
        if kept := [number for number in members(known) if low <= number <= high]:
            assert members(ranges.within(known, low, high)) == kept


@pytest.mark.parametrize("type", [I3, U3], ids=NAMES.get)
def test_a_hull_covers_both(type):
    for a, b in itertools.combinations(operands(type), 2):
        assert covers(ranges.hull([a, b]), members(a) + members(b))
