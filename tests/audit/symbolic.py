"""Running a Python function of integers on terms, once for each way through its branches."""

import functools

from audit import terms
from audit.facts import IntegerType


def _operator(name, is_reflected=False, is_negated=False):
    def method(self, other):
        operands = self.term, term_of(other)
        term = name, *(operands[::-1] if is_reflected else operands)
        return Symbol(terms.negation(term) if is_negated else term, self.run)

    return method


class Symbol:
    """An integer or a condition. Python's `if` on one asks its `run` which way to go."""

    def __init__(self, term, run):
        self.term, self.run = run.facts.named(term), run

    __add__, __sub__, __mul__, __floordiv__ = map(_operator, ("+", "-", "*", "//"))
    __radd__, __rsub__, __rmul__ = (_operator(name, True) for name in "+-*")
    __and__ = __rand__ = _operator("&")
    __or__ = __ror__ = _operator("|")
    __lshift__, __rshift__, __lt__, __le__, __eq__ = map(_operator, ("<<", ">>", "<", "<=", "="))
    __gt__, __ge__, __ne__ = _operator("<", True), _operator("<=", True), _operator("=", False, True)

    def __neg__(self):
        return 0 - self

    def __invert__(self):
        return -1 - self

    def __rlshift__(self, number):
        """The count is a `bit_length`, which may be more than a term's shift takes."""
        term = 0
        for count in range(terms.bounds(self.term)[1] + 1):
            term = "ite", ("=", self.term, count), number << count, term
        return Symbol(term, self.run)

    def __bool__(self):
        return self.run.choose(self.term if terms.is_condition(self.term) else (self != 0).term)

    def bit_length(self):
        type = IntegerType.holding(*terms.bounds(self.term))
        magnitude = "ite", ("<", self.term, 0), ("-", 0, self.term), self.term
        return Symbol(("-", type.bits, ("clz", magnitude, type)), self.run)

    def bit_count(self):
        """Of a number that is not negative."""
        return Symbol(("popcount", self.term, IntegerType.holding(*terms.bounds(self.term))), self.run)


def term_of(number):
    return number.term if isinstance(number, Symbol) else number


def extreme(builtin):
    """`min` or `max` without a branch."""

    def of_two(a, b):
        if not (symbols := [each for each in (a, b) if isinstance(each, Symbol)]):
            return builtin(a, b)
        pair = term_of(a), term_of(b)
        return Symbol(("ite", ("<=", *pair), *(pair if builtin is min else pair[::-1])), symbols[0].run)

    return lambda *numbers: functools.reduce(of_two, numbers if len(numbers) > 1 else numbers[0])


class Run:
    """One way through a function. Its conditions are assumed in `facts` as it goes."""

    def __init__(self, facts, choices):
        self.facts, self.choices, self.made = facts, choices, {}

    def choose(self, condition):
        if condition not in self.made:
            if len(self.made) == len(self.choices):
                self.choices.append(True)
            self.made[condition] = truth = self.choices[len(self.made)]
            self.facts.assume(condition if truth else terms.negation(condition))
        return self.made[condition]


def runs(make_facts):
    """Gives a `Run` for each way through the branches that the caller takes with it."""
    choices = []
    while True:
        yield Run(make_facts(), choices)
        while choices and not choices[-1]:
            choices.pop()
        if not choices:
            return
        choices[-1] = False
