"""Bounds-check hoisting: replaces the checks inside a loop by one test before it.

The prover asks `BeforeLoop` which tests can be computed at a loop's entry, and `LoopTest` emits their code.
`placement` then versions the loop: a copy without the hoisted checks runs if the test passes, and a copy with
them runs otherwise.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence

from inbounds.checks.conditions import All, Equals, Multiple, NotNegative, Some, Test, clauses, every
from inbounds.checks.polynomial import Atom, Polynomial
from inbounds.ir import nodes as ir
from inbounds.ir.copier import Copier
from inbounds.ir.folding import constant
from inbounds.ir.ops import ARITHMETIC, Opcode
from inbounds.ir.types import Pointer, boolean, i64

_DEEPEST = 12  # The longest chain of operations that is recomputed before a loop.
# Hoisting makes a second copy of a loop, so it is kept to those with at most this many nodes.
_LARGEST_INNERMOST, _LARGEST_NEST = 3000, 400


def is_worth_copying(loop: ir.Loop | ir.For) -> bool:
    """Whether a loop is small enough to hoist checks out of."""
    limit = _LARGEST_INNERMOST
    for size, node in enumerate(ir.walk(loop.body)):
        limit = _LARGEST_NEST if isinstance(node, ir.AnyLoop) else limit
        if size >= limit:
            return False
    return True


class BeforeLoop:
    """A loop's entry as a test point.

    The kernel computes the test in 64 bits, from values that already exist there or that it can recompute.
    """

    max_loaded_bound = 1 << 8

    def __init__(
        self,
        loop: ir.Node,
        scope_depth: int,
        visible: Mapping[ir.Value, int],
        definers: Mapping[ir.Value, ir.Node],
    ) -> None:
        """`visible` has the scope depth of each value that can be used at the current point."""
        self.loop, self.scope_depth, self.visible, self.definers = loop, scope_depth, visible, definers
        self.recomputed: dict[ir.Value, ir.Op] = {}
        self.unknown: set[ir.Value] = set()

    def knows(self, value: ir.Value, depth: int = 0) -> bool:
        if isinstance(value, ir.Const) or value in self.recomputed:
            return True
        if self.visible.get(value, self.scope_depth + 1) <= self.scope_depth:
            return True
        op = self.definers.get(value)
        if (
            depth < _DEEPEST
            and value not in self.unknown
            and isinstance(op, ir.Op)
            and _is_speculatable(op)
            and all(self.knows(arg, depth + 1) for arg in op.args)
        ):
            self.recomputed[value] = op
            return True
        self.unknown.add(value)
        return False

    def can_compute(self, poly: Polynomial) -> bool:
        """Whether the polynomial's value modulo 2**64 can be computed before the loop."""
        return all(self._can_compute(atom) for atom in poly.atoms())

    def _can_compute(self, atom: Atom) -> bool:
        if atom.quotient:
            return _fits(atom.quotient[0]) and self.can_compute(atom.quotient[0])
        return atom.value is not None and self.knows(atom.value)

    def test(self, poly: Polynomial) -> Test:
        if not self.can_compute(poly):
            return False
        if _is_comparable(poly):
            return NotNegative(poly, _may_wrap(poly))
        # The comparison could wrap, so the test also requires each atom that may be large to be within a
        # limit.
        limit = 1 << 52 // len(max(poly, key=len))
        large = {atom: (atom.low, atom.high) for atom in poly.atoms() if max(-atom.low, atom.high) > limit}
        if not all(_fits(atom.poly) and atom.low <= limit and atom.high >= -limit for atom in large):
            return False
        guards = [NotNegative(atom.poly * sign + limit) for atom in large for sign in (1, -1)]
        for atom in large:
            atom.low, atom.high = max(atom.low, -limit), min(atom.high, limit)
        is_safe, may_wrap = _is_comparable(poly), _may_wrap(poly)
        follows = poly.bounds()[0] >= 0
        for atom, (low, high) in large.items():
            atom.low, atom.high = low, high
        if follows:
            return every(guards)
        return is_safe and every([*guards, NotNegative(poly, may_wrap)])


class LoopTest:
    """Emits the code of a hoisted test before its loop."""

    def __init__(self, out: Copier, entry: BeforeLoop) -> None:
        self.out, self.recomputed = out, entry.recomputed
        self.value = functools.cache(self._value)

    def test(self, test: Test) -> ir.Value:
        out = self.out
        match test:
            case NotNegative(poly):
                return out.op(Opcode.LE, *map(self.poly, _sides(poly)))
            case Multiple(poly, modulus):
                return out.op(Opcode.EQ, out.op(Opcode.AND, self.poly(poly), modulus - 1), 0)
            case Equals(value, truth):
                return self.value(value) if truth else out.negate(self.value(value))
            case Some(parts):
                return self.combined(Opcode.OR, map(self.test, parts))
        assert isinstance(test, All | bool)
        return self.combined(Opcode.AND, [ir.Const(boolean, True), *map(self.test, clauses(test))])

    def combined(self, code: Opcode, values: Iterable[ir.Value]) -> ir.Value:
        return functools.reduce(functools.partial(self.out.op, code), values)

    def poly(self, poly: Polynomial) -> ir.Value:
        terms: Sequence[ir.Value] = [
            self.combined(Opcode.MUL, [*map(self.atom, monomial), ir.Const(i64, coefficient)])
            for monomial, coefficient in poly.items()
        ]
        return self.combined(Opcode.ADD, terms or [ir.Const(i64, 0)])

    def atom(self, atom: Atom) -> ir.Value:
        if atom.quotient:
            return self.out.op(Opcode.FLOORDIV, self.poly(atom.quotient[0]), atom.quotient[1])
        assert atom.value
        value = self.value(atom.value)
        if isinstance(value.type, Pointer):
            return self.out.op(Opcode.ADDRESS, value, type=i64)
        return self.out.cast(value, i64)

    def _value(self, value: ir.Value) -> ir.Value:
        """Recomputes a value without strength reduction, since its proved range holds only in place."""
        if (op := self.recomputed.get(value)) is None:
            return self.out.get(value)
        return self.out.op(op.code, *map(self.value, op.args), type=value.type, attribute=op.attribute)


def _sides(poly: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Rewrites `poly >= 0` as `left <= right`. The constant goes to a side without atoms, if there is one."""
    left = Polynomial({monomial: -own for monomial, own in poly.items() if monomial and own < 0})
    right = Polynomial({monomial: own for monomial, own in poly.items() if monomial and own > 0})
    offset = poly.get((), 0)
    return (left, right + offset) if left else (left - offset, right)


def _is_comparable(poly: Polynomial) -> bool:
    return all(map(_fits, _sides(poly)))


def _may_wrap(poly: Polynomial) -> bool:
    """Whether a comparison could wrap if its constant were changed.

    A test is exact only where its own check is reached, and a test that replaces it must be exact there too.
    """
    left, right = _sides(poly)
    is_added = left.number is None and right.number is None
    return is_added and (right.bounds()[0] < i64.min // 2 or abs(poly.get((), 0)) > i64.max // 8)


def _fits(poly: Polynomial) -> bool:
    return all(map(i64.holds, poly.bounds()))


def _is_speculatable(op: ir.Op) -> bool:
    """Whether an operation can be speculated: run where it would not have run, with the same result."""
    if op.code in (Opcode.FLOORDIV, Opcode.MOD):
        return bool(constant(op.args[1]))
    on_floats = any(getattr(value.type, "is_float", False) for value in (*op.args, *op.results))
    return not on_floats and (
        op.code in ARITHMETIC or op.code in (Opcode.ELEMENT, Opcode.ADDRESS, Opcode.GRID_SIZE)
    )
