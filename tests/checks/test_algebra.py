"""Polynomials, facts and the solver against brute force, on a few atoms with small ranges."""

import itertools
import math
import random
from collections import Counter

import pytest

from inbounds.checks import ranges
from inbounds.checks.conditions import All, Multiple, NotNegative, Some, every, some
from inbounds.checks.facts import FactStore
from inbounds.checks.polynomial import LAUNCH, THREAD, Atom, Polynomial
from inbounds.checks.solver import Solver, quotient_atom


class World:
    """Three atoms, the first of them known at launch, and every assignment of values to them."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        lows = [self.random.choice([0, 0, 0, 1, -3]) for _ in range(3)]
        self.atoms = [
            Atom(scope_depth, ranges.between(low, low + self.random.randint(1, 7)))
            for scope_depth, low in zip(
                (LAUNCH, self.random.choice([LAUNCH, THREAD]), THREAD), lows, strict=True
            )
        ]
        spans = [range(atom.low, atom.high + 1) for atom in self.atoms]
        self.points = [dict(zip(self.atoms, values, strict=True)) for values in itertools.product(*spans)]

    def poly(self):
        pick = self.random.choice
        poly = Polynomial.of(self.random.randint(-6, 6))
        for _ in range(self.random.randint(1, 3)):
            term = pick(self.atoms).poly * pick([1, 1, 1, -1, -1, -1, 2, -2, 3, -4])
            poly += term * pick(self.atoms).poly if self.random.random() < 0.15 else term
        return poly

    def add_quotient(self):
        dividend, divisor = self.poly(), self.random.choice([2, 3, 4])
        self.atoms.append(quotient_atom(dividend, divisor, *dividend.bounds()))

    def learn(self, facts, count):
        """Learns random facts, and gives the points at which they hold."""
        points = self.points
        for _ in range(count):
            fact, premise = self.poly(), self.poly()
            if self.random.random() < 0.2:
                facts.learn_if(fact, premise)
                points = [p for p in points if value(fact, p) >= 0 or value(premise, p) < 0]
            else:
                points = [p for p in points if value(fact, p) >= 0]
                assert facts.learn(fact) or not points
        return points


def value(poly, point):
    def of(atom):
        return point[atom] if atom in point else value(atom.quotient[0], point) // atom.quotient[1]

    return sum(coefficient * math.prod(map(of, monomial)) for monomial, coefficient in poly.items())


def passes(test, point):
    match test:
        case NotNegative(poly):
            return value(poly, point) >= 0
        case Multiple(poly, modulus):
            return value(poly, point) % modulus == 0
        case All(parts) | Some(parts):
            return (all if isinstance(test, All) else any)(passes(part, point) for part in parts)
    return test


class Early:
    """A test point that can test any polynomial of the launch's atoms."""

    scope_depth, max_loaded_bound = LAUNCH, 1 << 16

    def can_compute(self, poly):
        assert all(atom.scope_depth == LAUNCH for atom in poly.atoms())
        return True

    def test(self, poly):
        return self.can_compute(poly) and NotNegative(poly)


def test_polynomial_arithmetic():
    for world in map(World, range(300)):
        a, b, divisor = world.poly(), world.poly(), world.random.randint(2, 8)
        (low, high), (whole, rest) = (a * b).bounds(), a.divided(divisor)
        assert a * b == b * a and not a - a and (a - a).number == 0
        assert all((a * b - b).values())
        for point in world.random.sample(world.points, 8):
            x, y = value(a, point), value(b, point)
            assert [value(poly, point) for poly in (a + b, a - b, a * b, -a, a + 3)] == [
                x + y,
                x - y,
                x * y,
                -x,
                x + 3,
            ]
            assert low <= x * y <= high
            assert value(whole, point) * divisor + value(rest, point) == x
            assert (value((a * 6 + 2).tightened(), point) >= 0) == (x * 6 + 2 >= 0)


def test_modulo_sees_through_congruences_and_alignment():
    simplified = 0
    for world in map(World, range(300)):
        inner, period, modulus = (
            world.poly(),
            world.random.choice([4, 6, 8]),
            world.random.choice([2, 3, 4, 8]),
        )
        remainder, aligned = (
            Atom(THREAD, ranges.between(0, period - 1)),
            Atom(THREAD, ranges.between(0, 12, -4)),
        )
        remainder.congruent = inner, period
        world.atoms += [remainder, aligned]
        poly = world.poly() + remainder.poly
        simpler = poly.modulo(modulus)
        simplified += remainder not in simpler.atoms()
        for point in world.random.sample(world.points, 8):
            point = {
                **point,
                remainder: value(inner, point) % period,
                aligned: world.random.choice([0, 4, 12]),
            }
            assert (value(poly, point) - value(simpler, point)) % modulus == 0
    assert simplified > 100


def test_what_is_learned_holds_and_can_be_taken_back_and_replayed():
    def state():
        return [(atom.low, atom.high, *map(list, atom.learned)) for atom in world.atoms]

    for world in map(World, range(500)):
        facts, before = FactStore(), state()
        points = world.learn(facts, 3)
        for point, atom in itertools.product(points, world.atoms):
            assert atom.low <= point[atom] <= atom.high
            for fact in itertools.chain(*atom.learned):
                assert value(fact.poly, point) >= 0 or any(value(p, point) < 0 for p in fact.premises)
        after, trail = state(), list(facts.trail)
        facts.undo(0)
        assert state() == before
        assert facts.replay(trail) and state() == after


@pytest.mark.parametrize("quotients", [0, 1])
def test_the_solver_proves_only_what_is_true(quotients):
    counts = Counter()
    for world in map(World, range(700)):
        for _ in range(quotients):
            world.add_quotient()
        facts = FactStore()
        if not (points := world.learn(facts, 2)):
            continue
        for _ in range(3):
            poly = world.poly()
            tightest = poly - min(value(poly, point) for point in points)
            assert Solver(facts).prove(tightest - 1) is False
            counts[Solver(facts).prove(tightest), tightest.bounds()[0] >= 0] += 1
    assert counts[True, False] > counts[False, False] / 4, counts  # it does more than intervals do


@pytest.mark.parametrize("quotients", [0, 1])
def test_a_test_at_a_test_point_is_enough_for_its_goal(quotients):
    useful = 0
    for world in map(World, range(700)):
        for _ in range(quotients):
            world.add_quotient()
        facts = FactStore()
        points, goal = world.learn(facts, 2), world.poly()
        test = Solver(facts).prove(goal, Early())
        passing = [point for point in points if passes(test, point)]
        assert all(value(goal, point) >= 0 for point in passing)
        useful += 0 < len(passing) < len(points)
    assert useful > 70


def test_divisibility():
    useful = 0
    for world in map(World, range(1500)):
        facts, pick = FactStore(), world.random.choice
        known, divisor, modulus = world.poly(), pick([2, 4]), pick([2, 4, 8])
        facts.multiples.append((known, divisor))
        poly = known * pick([0, 1, 2, -2]) + world.poly() * pick([1, 2, 4])
        test = Solver(facts).divides(modulus, poly, pick([None, Early()]))
        passing = [
            point for point in world.points if value(known, point) % divisor == 0 and passes(test, point)
        ]
        assert all(value(poly, point) % modulus == 0 for point in passing)
        useful += bool(passing)
    assert useful > 300


def test_combining_tests_keeps_their_meaning():
    for world in map(World, range(300)):
        polys = world.poly(), world.poly()
        tests = [NotNegative(world.random.choice(polys) + world.random.randint(-2, 2)) for _ in range(4)]
        both, either = every(tests), some([every(tests[:2]), *tests[2:]])
        for point in world.random.sample(world.points, 8):
            a, b, c, d = (passes(test, point) for test in tests)
            assert (passes(both, point), passes(either, point)) == (a and b and c and d, (a and b) or c or d)
