"""Forms, knowledge and the solver against brute force, on a few atoms with small ranges."""

import itertools
import math
import random
from collections import Counter

import pytest

from inbounds.checks import ranges
from inbounds.checks.conditions import All, Multiple, NotNegative, Some, every, some
from inbounds.checks.forms import LAUNCH, THREAD, Atom, Form
from inbounds.checks.knowledge import Knowledge
from inbounds.checks.solver import Solver, quotient_atom


class World:
    """Three atoms, the first of them known at launch, and every assignment of values to them."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        lows = [self.random.choice([0, 0, 0, 1, -3]) for _ in range(3)]
        self.atoms = [
            Atom(tier, ranges.between(low, low + self.random.randint(1, 7)))
            for tier, low in zip((LAUNCH, self.random.choice([LAUNCH, THREAD]), THREAD), lows, strict=True)
        ]
        spans = [range(atom.low, atom.high + 1) for atom in self.atoms]
        self.points = [dict(zip(self.atoms, values, strict=True)) for values in itertools.product(*spans)]

    def form(self):
        pick = self.random.choice
        form = Form.of(self.random.randint(-6, 6))
        for _ in range(self.random.randint(1, 3)):
            term = pick(self.atoms).form * pick([1, 1, 1, -1, -1, -1, 2, -2, 3, -4])
            form += term * pick(self.atoms).form if self.random.random() < 0.15 else term
        return form

    def add_quotient(self):
        dividend, divisor = self.form(), self.random.choice([2, 3, 4])
        self.atoms.append(quotient_atom(dividend, divisor, *dividend.bounds()))

    def learn(self, knowledge, count):
        """Learns random facts, and gives the points at which they hold."""
        points = self.points
        for _ in range(count):
            fact, premise = self.form(), self.form()
            if self.random.random() < 0.2:
                knowledge.learn_if(fact, premise)
                points = [p for p in points if value(fact, p) >= 0 or value(premise, p) < 0]
            else:
                points = [p for p in points if value(fact, p) >= 0]
                assert knowledge.learn(fact) or not points
        return points


def value(form, point):
    def of(atom):
        return point[atom] if atom in point else value(atom.quotient[0], point) // atom.quotient[1]

    return sum(coefficient * math.prod(map(of, monomial)) for monomial, coefficient in form.items())


def passes(test, point):
    match test:
        case NotNegative(form):
            return value(form, point) >= 0
        case Multiple(form, modulus):
            return value(form, point) % modulus == 0
        case All(parts) | Some(parts):
            return (all if isinstance(test, All) else any)(passes(part, point) for part in parts)
    return test


class Early:
    """A horizon that can test any form of the launch's atoms."""

    tier, plausible = LAUNCH, 1 << 16

    def can_compute(self, form):
        assert all(atom.tier == LAUNCH for atom in form.atoms())
        return True

    def test(self, form):
        return self.can_compute(form) and NotNegative(form)


def test_forms_are_polynomials():
    for world in map(World, range(300)):
        a, b, divisor = world.form(), world.form(), world.random.randint(2, 8)
        (low, high), (whole, rest) = (a * b).bounds(), a.divided(divisor)
        assert a * b == b * a and not a - a and (a - a).number == 0
        assert all((a * b - b).values())
        for point in world.random.sample(world.points, 8):
            x, y = value(a, point), value(b, point)
            assert [value(form, point) for form in (a + b, a - b, a * b, -a, a + 3)] == [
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
            world.form(),
            world.random.choice([4, 6, 8]),
            world.random.choice([2, 3, 4, 8]),
        )
        remainder, aligned = (
            Atom(THREAD, ranges.between(0, period - 1)),
            Atom(THREAD, ranges.between(0, 12, -4)),
        )
        remainder.congruent = inner, period
        world.atoms += [remainder, aligned]
        form = world.form() + remainder.form
        simpler = form.modulo(modulus)
        simplified += remainder not in simpler.atoms()
        for point in world.random.sample(world.points, 8):
            point = {
                **point,
                remainder: value(inner, point) % period,
                aligned: world.random.choice([0, 4, 12]),
            }
            assert (value(form, point) - value(simpler, point)) % modulus == 0
    assert simplified > 100


def test_what_is_learned_holds_and_can_be_taken_back_and_replayed():
    def state():
        return [(atom.low, atom.high, *map(list, atom.learned)) for atom in world.atoms]

    for world in map(World, range(500)):
        knowledge, before = Knowledge(), state()
        points = world.learn(knowledge, 3)
        for point, atom in itertools.product(points, world.atoms):
            assert atom.low <= point[atom] <= atom.high
            for fact in itertools.chain(*atom.learned):
                assert value(fact.form, point) >= 0 or any(value(p, point) < 0 for p in fact.premises)
        after, lessons = state(), list(knowledge.trail)
        knowledge.undo(0)
        assert state() == before
        assert knowledge.replay(lessons) and state() == after


@pytest.mark.parametrize("quotients", [0, 1])
def test_the_solver_proves_only_what_is_true(quotients):
    counts = Counter()
    for world in map(World, range(700)):
        for _ in range(quotients):
            world.add_quotient()
        knowledge = Knowledge()
        if not (points := world.learn(knowledge, 2)):
            continue
        for _ in range(3):
            form = world.form()
            tightest = form - min(value(form, point) for point in points)
            assert Solver(knowledge).prove(tightest - 1) is False
            counts[Solver(knowledge).prove(tightest), tightest.bounds()[0] >= 0] += 1
    assert counts[True, False] > counts[False, False] / 4, counts  # it does more than intervals do


@pytest.mark.parametrize("quotients", [0, 1])
def test_a_test_at_the_horizon_is_enough_for_its_goal(quotients):
    useful = 0
    for world in map(World, range(700)):
        for _ in range(quotients):
            world.add_quotient()
        knowledge = Knowledge()
        points, goal = world.learn(knowledge, 2), world.form()
        test = Solver(knowledge).prove(goal, Early())
        passing = [point for point in points if passes(test, point)]
        assert all(value(goal, point) >= 0 for point in passing)
        useful += 0 < len(passing) < len(points)
    assert useful > 70


def test_divisibility():
    useful = 0
    for world in map(World, range(1500)):
        knowledge, pick = Knowledge(), world.random.choice
        known, divisor, modulus = world.form(), pick([2, 4]), pick([2, 4, 8])
        knowledge.multiples.append((known, divisor))
        form = known * pick([0, 1, 2, -2]) + world.form() * pick([1, 2, 4])
        test = Solver(knowledge).divides(modulus, form, pick([None, Early()]))
        passing = [
            point for point in world.points if value(known, point) % divisor == 0 and passes(test, point)
        ]
        assert all(value(form, point) % modulus == 0 for point in passing)
        useful += bool(passing)
    assert useful > 300


def test_combining_tests_keeps_their_meaning():
    for world in map(World, range(300)):
        forms = world.form(), world.form()
        tests = [NotNegative(world.random.choice(forms) + world.random.randint(-2, 2)) for _ in range(4)]
        both, either = every(tests), some([every(tests[:2]), *tests[2:]])
        for point in world.random.sample(world.points, 8):
            a, b, c, d = (passes(test, point) for test in tests)
            assert (passes(both, point), passes(either, point)) == (a and b and c and d, (a and b) or c or d)
