"""Terms over Python's unbounded integers, in which the audit states everything. Only `wrap` wraps.

A term is an int, a `Variable`, or a tuple of an operator and its operands:

| operators | operands | meaning |
|---|---|---|
| `+ - * & ^` and the bar | two integers | as in Python |
| `// %` | two integers | as in Python, but a divisor of 0 counts as 1 |
| `<< >>` | an integer, and a count from 0 to 64 | as in Python |
| `wrap` | an integer, a type | the value of that type with the same low bits |
| `clz ctz popcount` | an integer, a type | of its bits in that type |
| `ite` | a condition, two integers | the first if the condition holds, or else the second |
| `< <= =` | two integers | a condition |
| `not and or iff` | conditions | a condition |
"""

import functools
import operator

TRUE, FALSE = ("and",), ("or",)
COUNTS = ("clz", "ctz", "popcount")
BITWISE = ("&", "|", "^")
CONNECTIVES = ("not", "and", "or", "iff")
_CONDITIONS = ("<", "<=", "=", *CONNECTIVES)


class Variable:
    """An integer of a type, or a condition if `type` is None."""

    __slots__ = ("name", "type")

    def __init__(self, type, name=None):
        self.type, self.name = type, name


def negation(term):
    if term in (TRUE, FALSE):
        return FALSE if term == TRUE else TRUE
    return term[1] if isinstance(term, tuple) and term[0] == "not" else ("not", term)


def implies(premise, conclusion):
    return "or", negation(premise), conclusion


def between(low, term, high):
    return "and", ("<=", low, term), ("<=", term, high)


def is_multiple(term, number):
    return "=", ("%", term, number), 0


def is_condition(term):
    return term[0] in _CONDITIONS if isinstance(term, tuple) else getattr(term, "type", 0) is None


def variables(term):
    """In the order of their first appearance."""
    if isinstance(term, tuple):
        return list(dict.fromkeys(each for operand in term[1:] for each in variables(operand)))
    return [term] if isinstance(term, Variable) else []


def substituted(term, values):
    if isinstance(term, tuple):
        return term[0], *(substituted(operand, values) for operand in term[1:])
    return values.get(term, term) if isinstance(term, Variable) else term


def width(low, high):
    """The bits that these need in two's complement."""
    return max((end if end >= 0 else ~end).bit_length() for end in (low, high)) + 1


def bounds(term):
    """An interval that holds an integer term, from its variables' types alone."""
    if not isinstance(term, tuple):
        return (term, term) if isinstance(term, int) else (term.type.min, term.type.max)
    name = term[0]
    if name == "wrap":
        return term[2].min, term[2].max
    if name in COUNTS:
        return 0, term[2].bits
    a, b = map(bounds, term[-2:])
    if name in ("+", "-", "*"):
        ends = [_PYTHON[name](x, y) for x in a for y in b]
    elif name in ("<<", ">>"):
        ends = [_PYTHON[name](x, n) for x in a for n in (0, 64)]
    elif name == "//":
        ends = [*a, 0] if b[0] >= 0 else [*a, -a[0], -a[1]]
    elif name == "%":
        ends = [0, b[0] + 1 if b[0] < 0 else 0, b[1] - 1 if b[1] > 0 else 0]
    elif name in BITWISE:
        limit = 1 << width(min(a + b), max(a + b)) - 1
        ends = [0 if min(a + b) >= 0 else -limit, limit - 1]
    else:
        ends = [*a, *b]
    return min(ends), max(ends)


def _digits(number, type):
    return f"{number % (1 << type.bits):0{type.bits}b}"


_PYTHON = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // (b or 1),
    "%": lambda a, b: a % (b or 1),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "wrap": lambda a, type: (a - type.min) % (1 << type.bits) + type.min,
    "clz": lambda a, type: type.bits - len(_digits(a, type).lstrip("0")),
    "ctz": lambda a, type: type.bits - len(_digits(a, type).rstrip("0")),
    "popcount": lambda a, type: _digits(a, type).count("1"),
    "ite": lambda condition, a, b: a if condition else b,
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "not": operator.not_,
    "and": lambda *parts: all(parts),
    "or": lambda *parts: any(parts),
    "iff": operator.eq,
}


def evaluate(term, values):
    if isinstance(term, tuple):
        return _PYTHON[term[0]](*(evaluate(operand, values) for operand in term[1:]))
    return values[term] if isinstance(term, Variable) else term


def total(terms):
    return functools.reduce(lambda a, b: ("+", a, b), terms, 0)


def product(terms):
    return functools.reduce(lambda a, b: ("*", a, b), terms, 1)
