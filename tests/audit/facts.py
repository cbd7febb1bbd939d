"""All that is known at a point of a thread's run: definitions, conditions, and ranges that were confirmed.

Each fact belongs to a `Block`, and holds if the thread came through that block. In a loop that means the
current iteration, or the last one once the loop has been left.
"""

import contextlib
from collections import defaultdict
from typing import NamedTuple

from audit import terms
from audit.terms import Variable

_MOST_ANCHORS = 48


class Block:
    """Code without branches. A thread that is in it has been through its parent."""

    __slots__ = ("depth", "parent", "reached")

    def __init__(self, parent):
        self.parent, self.depth, self.reached = parent, parent.depth + 1 if parent else 0, Variable(None)


class Range(NamedTuple):
    """The integers from `low` to `high` that have no 1 outside `bits`."""

    low: int
    high: int
    bits: int = -1


class IntegerType(NamedTuple):
    bits: int
    min: int
    max: int

    @classmethod
    def holding(cls, low, high):
        bits = terms.width(low, high) - (low >= 0 and high > 0)
        least = 0 if low >= 0 else -(1 << bits - 1)
        return cls(bits, least, least + (1 << bits) - 1)


class Facts:
    def __init__(self):
        self.path = [Block(None)]
        """The current block, and those that the thread is sure to have been through."""
        self.definitions, self._names = {}, {}
        """The term that a variable always equals."""
        self.shortcuts = defaultdict(list)
        """Blocks, and a simpler term that a variable equals in each."""
        self.merges = {}
        """The block after a merge, and each block that leads there, with the term that it brings."""
        self.ranges = defaultdict(list)
        """Blocks, and a variable's range in each. It lies within the ranges of the block's ancestors."""
        self.conditions = []
        self.anchored = defaultdict(list)
        """The conditions that depend on a variable, each with the variables that lie between the two."""

    @property
    def block(self):
        return self.path[-1]

    def is_passed(self, block):
        return block.depth < len(self.path) and self.path[block.depth] is block

    def enter(self, parent):
        """Starts a new block after any earlier one."""
        blocks = [Block(parent)]
        while not self.is_passed(parent):
            blocks.append(parent)
            parent = parent.parent
        self.path[parent.depth + 1 :] = blocks[::-1]

    @contextlib.contextmanager
    def supposing(self, conditions):
        self.enter(self.block)
        for condition in conditions:
            self.assume(condition)
        yield
        self.path.pop()

    def named(self, term):
        """A constant, a comparison or a variable that equals a term. Equal terms get the same variable."""
        if not isinstance(term, tuple):
            return term
        is_condition, used = terms.is_condition(term), terms.variables(term)
        if not used:
            value = terms.evaluate(term, {})
            return (terms.TRUE if value else terms.FALSE) if is_condition else value
        if term[0] in ("<", "<=", "=", "not"):
            return term
        if term not in self._names:
            self._names[term] = Variable(None if is_condition else IntegerType.holding(*terms.bounds(term)))
            self.definitions[self._names[term]] = term
        return self._names[term]

    def wrapped(self, term, type):
        low, high = terms.bounds(term)
        return self.named(term if type.min <= low and high <= type.max else ("wrap", term, type))

    def unknown_function(self, key, type):
        """The result of an operation that is not modelled. The same key gives the same result."""
        return self._names.setdefault(key, Variable(type))

    def range_of(self, term):
        if isinstance(term, int):
            return Range(term, term, term)
        found = (known for block, known in reversed(self.ranges.get(term, ())) if self.is_passed(block))
        return next(found, None) or Range(*terms.bounds(term))

    def narrow(self, term, known):
        if isinstance(term, Variable):
            old = self.range_of(term)
            new = Range(max(old.low, known.low), min(old.high, known.high), old.bits & known.bits)
            if new != old:
                self.ranges[term].append((self.block, new))

    def assume(self, condition):
        """A conjunction is taken apart, so that a proof can use some of it."""
        is_negated = isinstance(condition, tuple) and condition[0] == "not"
        inner = condition[1] if is_negated else condition
        inner = self.definitions.get(inner, inner)
        if isinstance(inner, tuple) and inner[0] == ("or" if is_negated else "and"):
            for part in inner[1:]:
                self.assume(terms.negation(part) if is_negated else part)
            return
        self.conditions.append((self.block, condition))
        for variable, route in self._anchors(condition).items():
            self.anchored[variable].append((self.conditions[-1], route))

    def _anchors(self, condition):
        """The nearest variables that a condition depends on."""
        pending = [(variable, ()) for variable in terms.variables(condition)]
        found = dict(pending)
        for variable, route in pending:
            if len(found) >= _MOST_ANCHORS:
                break
            for source in self._sources(variable):
                if source not in found:
                    found[source] = (*route, variable)
                    pending.append((source, found[source]))
        return found

    def _sources(self, variable):
        if variable in self.definitions:
            return terms.variables(self.definitions[variable])
        if variable in self.merges:
            _, arrivals, choices = self.merges[variable]
            return terms.variables(("and", *(term for _, term in arrivals), *choices))
        return ()

    def merge(self, base, first, arrivals, types):
        """Starts the block where paths from `base` meet, and gives a variable for each value that they bring.

        `first` counts the conditions from before they parted.
        """
        self.enter(base)
        results = [Variable(type) for type in types]
        choices = [condition for _, condition in self.conditions[first:][-_MOST_ANCHORS:]]
        for position, result in enumerate(results):
            brought = [(block, values[position]) for block, values in arrivals]
            self.merges[result] = self.block, brought, choices if result.type is None else ()
        return results
