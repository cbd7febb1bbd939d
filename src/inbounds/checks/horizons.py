"""Bounds-check hoisting: replaces the checks inside a loop by one test before it.

The prover asks `BeforeLoop` which tests can be computed at a loop's entry, and `LoopTest` emits their code.
`placement` then versions the loop: a copy without the hoisted checks runs if the test passes, and a copy with
them runs otherwise.
"""

from __future__ import annotations

from collections.abc import Mapping

from inbounds.checks.conditions import NotNegative, Test, every
from inbounds.checks.forms import LAUNCH, Atom, Form
from inbounds.checks.host_expressions import Host
from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import ARITHMETIC, Opcode
from inbounds.ir.types import i64

_DEEPEST = 12  # The longest chain of operations that is recomputed before a loop.


class AtLaunch:
    """The launch as a test point. Its tests are evaluated with Python's integers, so nothing can wrap."""

    tier, plausible = LAUNCH, 1 << 16

    def __init__(self, host: Host) -> None:
        self.host = host

    def knows(self, value: ir.Value) -> bool:
        return self.host.of(value) is not None

    def can_compute(self, form: Form) -> bool:
        return all(
            self.can_compute(atom.quotient[0]) if atom.quotient else atom.value and self.knows(atom.value)
            for atom in form.atoms()
        )

    def test(self, form: Form) -> Test:
        return self.can_compute(form) and NotNegative(form)


class BeforeLoop:
    """A loop's entry as a test point.

    The kernel computes the test in 64 bits, from values that already exist there or that it can recompute.
    """

    plausible = 1 << 8

    def __init__(
        self, loop: ir.Node, tier: int, visible: Mapping[ir.Value, int], makers: Mapping[ir.Value, ir.Node]
    ) -> None:
        """`visible` has the tier of each value that can be used at the current point."""
        self.loop, self.tier, self.visible, self.makers = loop, tier, visible, makers
        self.repeated: dict[ir.Value, ir.Op] = {}
        self.unknown: set[ir.Value] = set()

    def knows(self, value: ir.Value, depth: int = 0) -> bool:
        if isinstance(value, ir.Const) or value in self.repeated:
            return True
        if self.visible.get(value, self.tier + 1) <= self.tier:
            return True
        op = self.makers.get(value)
        if (
            depth < _DEEPEST
            and value not in self.unknown
            and isinstance(op, ir.Op)
            and _is_harmless(op)
            and all(self.knows(arg, depth + 1) for arg in op.args)
        ):
            self.repeated[value] = op
            return True
        self.unknown.add(value)
        return False

    def can_compute(self, form: Form) -> bool:
        """Whether the polynomial's value modulo 2**64 can be computed before the loop."""
        return all(self._can_compute(atom) for atom in form.atoms())

    def _can_compute(self, atom: Atom) -> bool:
        if atom.quotient:
            return _fits(atom.quotient[0]) and self.can_compute(atom.quotient[0])
        return atom.value is not None and self.knows(atom.value)

    def test(self, form: Form) -> Test:
        if not self.can_compute(form):
            return False
        if _is_comparable(form):
            return NotNegative(form, _is_fragile(form))
        # The comparison could wrap, so the test also requires each atom that may be large to be within a
        # limit.
        limit = 1 << 52 // len(max(form, key=len))
        large = {atom: (atom.low, atom.high) for atom in form.atoms() if max(-atom.low, atom.high) > limit}
        if not all(_fits(atom.form) and atom.low <= limit and atom.high >= -limit for atom in large):
            return False
        guards = [NotNegative(atom.form * sign + limit) for atom in large for sign in (1, -1)]
        for atom in large:
            atom.low, atom.high = max(atom.low, -limit), min(atom.high, limit)
        is_safe, is_fragile = _is_comparable(form), _is_fragile(form)
        follows = form.bounds()[0] >= 0
        for atom, (low, high) in large.items():
            atom.low, atom.high = low, high
        if follows:
            return every(guards)
        return is_safe and every([*guards, NotNegative(form, is_fragile)])


def sides(form: Form) -> tuple[Form, Form]:
    """Rewrites `poly >= 0` as `left <= right`. The constant goes to a side without atoms, if there is one."""
    left = Form({monomial: -own for monomial, own in form.items() if monomial and own < 0})
    right = Form({monomial: own for monomial, own in form.items() if monomial and own > 0})
    offset = form.get((), 0)
    return (left, right + offset) if left else (left - offset, right)


def _is_comparable(form: Form) -> bool:
    return all(map(_fits, sides(form)))


def _is_fragile(form: Form) -> bool:
    """Whether a comparison could wrap if its constant were changed.

    A test is exact only where its own check is reached, and a test that replaces it must be exact there too.
    """
    left, right = sides(form)
    is_added = left.number is None and right.number is None
    return is_added and (right.bounds()[0] < i64.min // 2 or abs(form.get((), 0)) > i64.max // 8)


def _fits(form: Form) -> bool:
    return all(map(i64.holds, form.bounds()))


def _is_harmless(op: ir.Op) -> bool:
    """Whether an operation can be speculated: run where it would not have run, with the same result."""
    if op.code in (Opcode.FLOORDIV, Opcode.MOD):
        return bool(constant(op.args[1]))
    on_floats = any(getattr(value.type, "is_float", False) for value in (*op.args, *op.results))
    return not on_floats and (
        op.code in ARITHMETIC or op.code in (Opcode.ELEMENT, Opcode.ADDRESS, Opcode.GRID_SIZE)
    )
