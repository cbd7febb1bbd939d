"""What the IR's operations and the launcher's expressions compute, as terms. Nothing here asks the prover."""

import ast

from audit.terms import FALSE, TRUE, Variable, is_condition, negation
from inbounds.ir.ops import Opcode
from inbounds.ir.types import SCALARS, Pointer, boolean, u64

_INTEGER = {
    Opcode.ADD: "+",
    Opcode.SUB: "-",
    Opcode.MUL: "*",
    Opcode.MUL_WIDE: "*",
    Opcode.FLOORDIV: "//",
    Opcode.MOD: "%",
    Opcode.AND: "&",
    Opcode.OR: "|",
    Opcode.XOR: "^",
}
_COUNTS = {Opcode.CLZ: "clz", Opcode.CTZ: "ctz", Opcode.POPCOUNT: "popcount"}
_ORDERS = {Opcode.LT: "<", Opcode.LE: "<="}


def is_float(type):
    return not isinstance(type, Pointer) and type.is_float


def sort_of(type):
    """The type of the variable for a value. A pointer is its address."""
    return u64 if isinstance(type, Pointer) else None if type is boolean else type


def as_integer(term):
    return ("ite", term, 1, 0) if is_condition(term) else term


def as_condition(term):
    return term if is_condition(term) else negation(("=", term, 0))


def _equal(a, b):
    return ("iff", a, b) if is_condition(a) and is_condition(b) else ("=", as_integer(a), as_integer(b))


def _count(count, bits):
    """A count that is negative or over-wide shifts everything out."""
    if isinstance(count, int):
        return count if 0 <= count < bits else 64
    return "ite", ("and", ("<=", 0, count), ("<", count, bits)), count, 64


def exact(code, operands, type):
    """An operation's result before it is wrapped, or None if the audit does not model the operation.

    `type` is that of the first operand. None of the operands is a float.
    """
    a, b = operands[0], operands[-1]
    if code is Opcode.SELECT:
        _, a, b = operands
        if is_condition(a):
            return "or", ("and", operands[0], a), ("and", negation(operands[0]), b)
        return "ite", *operands
    if code in (Opcode.EQ, Opcode.NE):
        return _equal(a, b) if code is Opcode.EQ else negation(_equal(a, b))
    if code in _ORDERS:
        return _ORDERS[code], as_integer(a), as_integer(b)
    if code in (Opcode.CAST, Opcode.BIT_CAST, Opcode.ADDRESS):
        return as_integer(a)
    if type is boolean:
        differ = negation(a) if b == TRUE else negation(("iff", a, b))
        return {Opcode.AND: ("and", a, b), Opcode.OR: ("or", a, b), Opcode.XOR: differ}.get(code)
    if code in _INTEGER:
        return _INTEGER[code], a, b
    if code in _COUNTS:
        return _COUNTS[code], a, type
    if code in (Opcode.MIN, Opcode.MAX):
        return "ite", ("<=", a, b), *(operands if code is Opcode.MIN else operands[::-1])
    if code is Opcode.SHL:
        count = _count(b, type.bits)
        if isinstance(count, int):
            return ("<<", a, count) if count < 64 else 0
        return "ite", count[1], ("<<", a, count), 0
    if code is Opcode.SHR:
        return ">>", a, _count(b, 64)
    if code is Opcode.ELEMENT:
        return "+", a, ("*", *operands[1:])
    return None


_PYTHON = {
    ast.Add: Opcode.ADD,
    ast.Sub: Opcode.SUB,
    ast.Mult: Opcode.MUL,
    ast.FloorDiv: Opcode.FLOORDIV,
    ast.Mod: Opcode.MOD,
    ast.BitAnd: Opcode.AND,
    ast.BitOr: Opcode.OR,
    ast.BitXor: Opcode.XOR,
    ast.Eq: Opcode.EQ,
    ast.NotEq: Opcode.NE,
    ast.Lt: Opcode.LT,
    ast.LtE: Opcode.LE,
}
_SCALARS = {scalar.name: scalar for scalar in SCALARS}


class LaunchExpressions:
    """Reads the text that the launcher evaluates. A float is None, and what depends on one is unknown."""

    def __init__(self, facts, variables):
        self.facts, self.variables = facts, variables

    def condition(self, text):
        return as_condition(self.term(ast.parse(text, mode="eval").body))

    def term(self, node):
        match node:
            case ast.Constant(value):
                return (
                    TRUE
                    if value is True
                    else FALSE
                    if value is False
                    else value
                    if type(value) is int
                    else None
                )
            case ast.Name(name):
                return self.variables.get(name)
            case ast.UnaryOp(ast.Not(), operand):
                return negation(as_condition(self.term(operand)))
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value))):
                return -value
            case ast.UnaryOp(ast.USub(), ast.Constant() | ast.Name("inf" | "nan")):
                return None
            case ast.BoolOp(ast.Or(), [divisor, ast.Constant(1)]) if type(node.values[1].value) is int:
                return self.term(divisor)  # as a term's division takes it
            case ast.BoolOp(operator, parts):
                return "and" if isinstance(operator, ast.And) else "or", *map(
                    as_condition, map(self.term, parts)
                )
            case ast.IfExp(condition, a, b):
                return self.operation(
                    Opcode.SELECT, as_condition(self.term(condition)), self.term(a), self.term(b)
                )
            case ast.BinOp(a, ast.LShift() | ast.RShift() as shift, ast.Call(ast.Name("count"), [b])):
                a, b = map(as_integer, map(self.term, (a, b)))
                is_left = isinstance(shift, ast.LShift)
                return ("<<", a, _count(b, 64)) if is_left else self.facts.named((">>", a, _count(b, 64)))
            case ast.BinOp(a, operator, b) | ast.Compare(a, [operator], [b]):
                return self.operation(_PYTHON[type(operator)], self.term(a), self.term(b))
            case ast.Call(ast.Name("min" | "max" as name), [a, b]):
                return self.operation(Opcode[name.upper()], self.term(a), self.term(b))
            case ast.Call(ast.Name(name), [operand]):
                type_, operand = _SCALARS[name], self.term(operand)
                if type_.is_float:
                    return None
                return Variable(type_) if operand is None else self.facts.wrapped(as_integer(operand), type_)
        raise ValueError(f"the audit cannot read {ast.unparse(node)}")

    def operation(self, code, *operands):
        if None in operands:
            return None if code is Opcode.SELECT else Variable(None)
        values = operands[-2:]
        if code in (Opcode.AND, Opcode.OR, Opcode.XOR, Opcode.SELECT, Opcode.EQ, Opcode.NE) and all(
            map(is_condition, values)
        ):
            return self.facts.named(exact(code, operands, boolean))
        term = exact(code, (*operands[:-2], *map(as_integer, values)), None)
        return (
            term if code in (Opcode.ADD, Opcode.SUB, Opcode.MUL, Opcode.FLOORDIV) else self.facts.named(term)
        )
