"""Choosing the facts for a goal. Any choice is sound, and the solver is quick only if it is small.

A slice grows from the goal's variables: back through their definitions, and out to the conditions that depend
on them, the nearest and latest first. It ends with all that is known.
"""

import heapq
import itertools
import math
from collections import defaultdict

from audit import terms
from audit.facts import IntegerType
from audit.smtlib import BitVectors, Integers, Linear
from audit.solver import QUICK, Verdict, decide
from audit.terms import between, implies

_SIZES = (0, 3, 10, 24, 60, 150, 400, math.inf)  # in definitions and conditions
# What is tried on the slices that are left: times the solver's usual limit, and the encoding.
_ROUNDS = ((10, Linear), (10, Integers), (2, BitVectors), (100, Integers), (100, BitVectors))
_LOW_BITS = IntegerType.holding(0, 15)


def prove(facts, goal, on_bits=False):
    """Whether a goal holds at the current point. It is refuted only if all the facts allow it to be false.

    `on_bits` says that bit-vectors are likely to settle it from the ranges of its variables.
    """
    slice_, attempts = _Slice(facts, goal), []
    is_alignment = isinstance(goal, tuple) and goal[0] == "=" and goal[2] == 0
    for size in _SIZES:
        slice_.grow(size)
        plain, masks = slice_.hypotheses()
        attempts.append(plain + masks)
        is_local = on_bits and size <= _SIZES[1]
        if is_alignment and size and _confirms_low_bits(plain + masks, goal):
            return Verdict.CONFIRMED
        quick = [(plain + masks, BitVectors)] * is_local + [(plain, Linear), (plain, Integers)]
        if any(decide(given, goal, encoding=each) is Verdict.CONFIRMED for given, each in quick):
            return Verdict.CONFIRMED
        if slice_.is_complete:
            break
    for times, encoding in _ROUNDS:
        for hypotheses in attempts.copy():
            verdict = decide(hypotheses, goal, times * QUICK, encoding)
            if verdict is Verdict.CONFIRMED or (verdict is Verdict.REFUTED and hypotheses is attempts[-1]):
                return verdict
            if verdict is Verdict.REFUTED:
                attempts.remove(hypotheses)
    return Verdict.TIMED_OUT


def _confirms_low_bits(hypotheses, goal):
    """Weakens each equation of a sum or product to its low bits, which is enough for an alignment."""

    def weakened(term):
        match term:
            case ("or" | "and" as name, *parts):
                return name, *map(weakened, parts)
            case ("=", a, ("+" | "-" | "*" | "wrap", *_) as b):
                return "=", ("wrap", a, _LOW_BITS), ("wrap", b, _LOW_BITS)
        return term

    return decide(list(map(weakened, hypotheses)), goal, 10 * QUICK, BitVectors) is Verdict.CONFIRMED


def has_bits(term, known):
    """That a term in the interval of a range has no 1 outside its `bits`, or None if that says nothing."""
    absent = ~known.bits & ((1 << known.high.bit_length()) - 1 if known.low >= 0 else -1)
    return (
        ("=", ("&", term, absent), 0)
        if absent and not (known.low == known.high and not known.low & absent)
        else None
    )


class _Slice:
    def __init__(self, facts, goal):
        self.facts, self.queue, self.order = facts, [], itertools.count()
        self.seen, self.defined, self.conditions = {}, {}, {}
        self.opened, self.waiting = {}, defaultdict(list)
        """The blocks on the paths into the merges that are in the slice, and conditions of other blocks."""
        self.is_complete = False
        self.visit(goal, 0)

    def is_usable(self, block):
        return block in self.opened or self.facts.is_passed(block)

    def later(self, distance, step, *arguments):
        heapq.heappush(self.queue, (distance, next(self.order), step, arguments))

    def grow(self, size):
        while len(self.defined) + len(self.conditions) < size and not self.is_complete:
            if self.queue:
                distance, _, step, arguments = heapq.heappop(self.queue)
                step(distance, *arguments)
                continue
            for condition in reversed(self.facts.conditions):
                if id(condition) not in self.conditions and self.is_usable(condition[0]):
                    self.later(0, self.include, condition, ())
            self.is_complete = not self.queue

    def visit(self, term, distance):
        for variable in terms.variables(term):
            if variable not in self.seen:
                self.seen[variable] = None
                self.later(distance + (1 if variable.type else 0), self.define, variable)
                self.later(distance + 1, self.look_round, reversed(self.facts.anchored.get(variable, ())), 1)

    def look_round(self, distance, anchored, rank):
        for condition, route in anchored:
            if id(condition) in self.conditions and all(variable in self.defined for variable in route):
                continue
            further = distance + sum(0.5 for variable in route if variable.type)
            if not self.is_usable(condition[0]):
                self.waiting[condition[0]].append((further, self.include, condition, route))
                continue
            self.later(further, self.include, condition, route)
            self.later(distance + math.log2(1 + 1 / rank), self.look_round, anchored, rank + 1)
            return

    def include(self, distance, condition, route):
        self.conditions[id(condition)] = condition
        self.visit(condition[1], distance)
        for variable in route:
            self.define(distance, variable)

    def define(self, distance, variable):
        facts = self.facts
        if variable in self.defined:
            return
        if variable in facts.merges:
            for block, term in facts.merges[variable][1]:
                self.open(block)
                self.visit(term, distance)
        elif variable in facts.definitions or variable in facts.shortcuts:
            for _, term in facts.shortcuts.get(variable, ())[-1:]:
                self.visit(term, distance)
            self.visit(facts.definitions.get(variable), distance)
        else:
            return
        self.defined[variable] = None

    def open(self, block):
        while not self.is_usable(block):
            self.opened[block] = None
            for step in self.waiting.pop(block, ()):
                self.later(*step)
            block = block.parent

    def hypotheses(self):
        """Those without masks of known bits, and those with."""
        facts, guarded, masks = self.facts, list(self.conditions.values()), []
        plain = []
        for variable in self.defined:
            shortcuts = self.latest(facts.shortcuts.get(variable, ()))
            guarded += ((block, ("=", variable, term)) for block, term in shortcuts)
            if variable in facts.merges:
                after, arrivals, _ = facts.merges[variable]
                guarded += ((block, _equal(variable, term)) for block, term in arrivals)
                guarded.append((after, ("or", *(block.reached for block, _ in arrivals))))
            elif variable in facts.definitions and not (shortcuts and facts.is_passed(shortcuts[-1][0])):
                plain.append(_equal(variable, facts.definitions[variable]))
        for variable in self.seen:
            for block, known in self.latest(facts.ranges.get(variable, ())):
                guarded.append((block, between(known.low, variable, known.high)))
                if mask := has_bits(variable, known):
                    masks.append((block, mask))
        plain += self.under_guards(guarded)
        named = {block for block, _ in guarded + masks if not facts.is_passed(block)}
        return plain + list(self.ancestry(named)), self.under_guards(masks)

    def latest(self, entries):
        """Of facts that each imply those before them on their path, the ones that may add something."""
        found = []
        for entry in reversed(entries):
            if self.is_usable(entry[0]):
                found.append(entry)
                if self.facts.is_passed(entry[0]):
                    break
        return found

    def under_guards(self, guarded):
        return [
            term if self.facts.is_passed(block) else implies(block.reached, term) for block, term in guarded
        ]

    def ancestry(self, named):
        for block in self.opened:
            if block in named:
                parent = block.parent
                while parent not in named and not self.facts.is_passed(parent):
                    parent = parent.parent
                if parent in named:
                    yield implies(block.reached, parent.reached)


def _equal(variable, term):
    return "=" if variable.type else "iff", variable, term
