"""Symbolic evaluation of a kernel's integers: each gets a polynomial and a range.

A value that may have wrapped becomes a new atom.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from inbounds.checks import ranges
from inbounds.checks.facts import FactStore, define_bound
from inbounds.checks.host_values import HostValues
from inbounds.checks.polynomial import LAUNCH, THREAD, Atom, Case, Polynomial
from inbounds.checks.ranges import Range
from inbounds.checks.solver import quotient_atom
from inbounds.ir import nodes as ir
from inbounds.ir.ops import IDENTITIES, Opcode
from inbounds.ir.types import Pointer, Scalar, i64, u64

_MOST_TERMS, _HIGHEST_DEGREE = 12, 4
_STORAGE = (Opcode.SHARED, Opcode.LOCAL, Opcode.TABLE)


class SymbolicValue(NamedTuple):
    """An integer as a polynomial that equals it exactly, and a range that contains it."""

    poly: Polynomial
    range: Range


class IntegerValues:
    """The symbolic value of each integer that the prover has passed."""

    def __init__(self, program: ir.Program, host: HostValues, facts: FactStore) -> None:
        self.program, self.host, self.facts = program, host, facts
        self.values: dict[ir.Value, SymbolicValue] = {}
        self.definers: dict[ir.Value, ir.Node] = {
            value: node for node in ir.walk(program.body.body) for value in ir.definitions(node)
        }
        self.scope_depth = THREAD
        self.contents: dict[Hashable, Range | None] = {}  # The cached ranges of parts of tables.
        self.assume: Callable[[ir.Value, bool], bool]
        self.grid = [Atom(LAUNCH, ranges.between(1, limit)) for limit in _most_blocks(program.geometry)]
        for axis, blocks in enumerate(self.grid):  # a test may need these, even if the kernel does not
            op = ir.Op([], [ir.Value(i64)], program.body.where, Opcode.GRID_SIZE, axis)
            blocks.value = op.results[0]
            self.definers[blocks.value], host.texts[blocks.value] = op, f"d{axis}"
        for parameter in program.parameters:
            if parameter.type is Pointer.GLOBAL:
                self.opaque(parameter, ranges.whole(u64))
            elif not parameter.type.is_float:
                self.opaque(parameter, ranges.between(*parameter.bounds) if parameter.bounds else None)

    def of(self, value: ir.Value) -> SymbolicValue:
        """A value's polynomial, and the range that it has at the current point."""
        if isinstance(value, ir.Const):
            return SymbolicValue(Polynomial.of(value.value), ranges.exactly(value.value))
        if value not in self.values:
            return SymbolicValue(self.opaque(value).poly, ranges.whole(value.type))
        poly, defined = self.values[value]
        return SymbolicValue(poly, ranges.within(defined, *self.facts.bounds(poly)))

    def opaque(
        self, value: ir.Value, known: Range | None = None, operands: Sequence[Polynomial] = ()
    ) -> Atom:
        """Makes a value a new atom. If it depends only on `operands`, it has their greatest scope depth."""
        scope_depth = (
            max([THREAD, *(poly.scope_depth for poly in operands)]) if operands else self.scope_depth
        )
        atom = Atom(LAUNCH if self.host.of(value) else scope_depth, known or ranges.whole(value.type))
        atom.value = value
        self.values[value] = SymbolicValue(atom.poly, atom.defined)
        return atom

    def define(self, op: ir.Op) -> tuple[Range, ...]:
        """Evaluates an integer operation.

        Gives the ranges of its operands, and of its result before wrapping.
        """
        code, result = op.code, op.results[0]
        if code in ranges.RULES and not op.args[0].type.is_float:
            operands = [self.of(arg) for arg in op.args]
            a, b = operands[0], operands[-1]
            exact = ranges.RULES[code](a.range, b.range, op.args[0].type)
            poly = self._polynomial(op, a, b)
            if (
                poly is not None
                and len(poly) <= _MOST_TERMS
                and len(max(poly, key=len, default=())) <= _HIGHEST_DEGREE
            ):
                exact = ranges.within(exact, *self.facts.bounds(poly))
                poly = poly if exact.fits(result.type) else self._wrapped(result, poly, exact)
            else:
                poly = self._function(op, a, b, ranges.wrapped(exact, result.type))
            self.values[result] = SymbolicValue(poly, ranges.wrapped(exact, result.type))
            return *(operand.range for operand in operands), exact
        if code is Opcode.SELECT:
            self._select(op)
        elif code in IDENTITIES:
            self._identity(op)
        elif code is Opcode.ADDRESS:
            self.opaque(result).congruent = self.address(op.args[0]), 16
        elif code is Opcode.LOAD:
            contents = ranges.between(*op.attribute) if op.attribute else self._table_contents(op)
            for loaded in op.results:
                self.opaque(loaded, contents)
        else:  # what comes from another thread, an atomic or a product brings no facts with it
            for each in op.results:
                self.opaque(each)
        return ()

    def _polynomial(self, op: ir.Op, a: SymbolicValue, b: SymbolicValue) -> Polynomial | None:
        """A polynomial that the result is congruent to, modulo the size of its type."""
        code, number, bits = op.code, b.poly.number, int(op.results[0].type.bits)
        if code is Opcode.AND and number is None:
            a, b, number = b, a, a.poly.number
        match code:
            case Opcode.CAST:
                return a.poly
            case Opcode.ADD:
                return a.poly + b.poly
            case Opcode.OR | Opcode.XOR if not a.range.bits & b.range.bits:
                return a.poly + b.poly
            case Opcode.SUB:
                return a.poly - b.poly
            case Opcode.MUL:
                return a.poly * b.poly
            case Opcode.MIN | Opcode.MAX if (low := (b.poly - a.poly).bounds())[0] >= 0 or low[1] <= 0:
                return a.poly if (low[0] >= 0) == (code is Opcode.MIN) else b.poly
        if number is None:
            return None
        match code:
            case Opcode.XOR if number == op.results[0].type.wrap(-1):
                return -a.poly + number
            case Opcode.SHL if 0 <= number < bits:
                return a.poly * (1 << number)
            case Opcode.SHR if 0 <= number < bits:
                return self._quotient(a, 1 << number)
            case Opcode.FLOORDIV if number > 0:
                return self._quotient(a, number)
            case Opcode.MOD if number > 0:
                return self._remainder(op.results[0], a, number)
            case Opcode.AND if not a.range.bits & ~number:
                return a.poly
            case Opcode.AND if number > 0 and (number + 1).bit_count() == 1:
                return self._remainder(op.results[0], a, number + 1)
            case Opcode.AND if (unit := -number % (1 << bits)).bit_count() == 1:
                return self._quotient(a, unit) * unit
        return None

    def _numbered(self, key: Hashable, make: Callable[[], Atom]) -> Polynomial:
        """Value numbering: the same function of the same polynomials gives the same atom."""
        if (atom := self.facts.notes.get(key)) is None:
            self.facts.note(key, atom := make())
        return atom.poly

    def _quotient(self, dividend: SymbolicValue, divisor: int) -> Polynomial:
        whole, rest = dividend.poly.divided(divisor)
        low, high = self.facts.bounds(rest)
        if whole.number is not None:
            taken = whole.number * divisor
            low, high = max(low, dividend.range.low - taken), min(high, dividend.range.high - taken)
        if low // divisor >= high // divisor:
            return whole + low // divisor
        return whole + self._numbered(
            ("//", rest.key, divisor), lambda: quotient_atom(rest, divisor, low, high)
        )

    def _remainder(self, result: ir.Value, dividend: SymbolicValue, divisor: int) -> Polynomial:
        simpler = dividend.poly.modulo(divisor)
        for poly, (low, high, *_) in (dividend, (simpler, simpler.bounds())):
            if low // divisor == high // divisor:
                return poly - low // divisor * divisor

        def make() -> Atom:
            bits = dividend.range.bits if divisor.bit_count() == 1 else -1
            atom = self.opaque(result, ranges.between(0, divisor - 1, bits), [dividend.poly])
            atom.congruent = simpler, divisor
            atom.is_counter = all(part.is_counter for part in simpler.atoms())
            define_bound(atom, dividend.poly - atom.poly, dividend.poly)
            return atom

        return self._numbered(("%", simpler.key, divisor), make)

    def _wrapped(self, result: ir.Value, poly: Polynomial, exact: Range) -> Polynomial:
        type = result.type

        def make() -> Atom:
            atom = self.opaque(result, ranges.wrapped(exact, type), [poly])
            atom.congruent = poly, 1 << type.bits
            premises = [poly - type.min][: exact.low < type.min] + [-poly + type.max][: exact.high > type.max]
            define_bound(atom, atom.poly - poly, *premises)
            define_bound(atom, poly - atom.poly, *premises)
            return atom

        return self._numbered((type, poly.key), make)

    def _function(self, op: ir.Op, a: SymbolicValue, b: SymbolicValue, known: Range) -> Polynomial:
        def make() -> Atom:
            atom = self.opaque(op.results[0], known, [a.poly, b.poly])
            self._relate(atom, op.code, a.poly, b.poly)
            return atom

        return self._numbered((op.code, op.args[0].type, op.results[0].type, a.poly.key, b.poly.key), make)

    def _relate(self, atom: Atom, code: Opcode, a: Polynomial, b: Polynomial) -> None:
        """Gives the atom of a non-linear operation the bounds that follow from its operands."""
        result = atom.poly
        if code in (Opcode.MIN, Opcode.MAX):
            sign = 1 if code is Opcode.MIN else -1
            define_bound(atom, (a - result) * sign)
            define_bound(atom, (b - result) * sign)
            atom.cases = tuple(
                Case(chosen, functools.partial(self.facts.learn, (other - chosen) * sign))
                for chosen, other in ((a, b), (b, a))
            )
        elif code is Opcode.AND:
            for side in (a, b):
                define_bound(atom, side - result, side)
                define_bound(atom, result, side)
        elif code is Opcode.SHR:
            define_bound(atom, a - result, a)
            define_bound(atom, result, a)
        elif code is Opcode.MOD:
            define_bound(atom, b - 1 - result, b - 1)
            define_bound(atom, a - result, a, b - 1)
            define_bound(atom, result, b - 1)
        elif code is Opcode.FLOORDIV:
            define_bound(atom, a - b * result, b - 1)
            define_bound(atom, a - result, a, b - 1)
            define_bound(atom, b * result + b - 1 - a, b - 1)

    def _select(self, op: ir.Op) -> None:
        condition, *choices = op.args
        options = [self.of(choice) for choice in choices]
        atom = self.opaque(op.results[0], ranges.hull(option.range for option in options))
        atom.cases = tuple(
            Case(option.poly, functools.partial(self.assume, condition, truth))
            for option, truth in zip(options, (True, False), strict=True)
        )

    def _identity(self, op: ir.Op) -> None:
        geometry, result = self.program.geometry, op.results[0]
        if op.code is Opcode.GRID_SIZE:
            self.values[result] = SymbolicValue(self.grid[op.attribute].poly, self.grid[op.attribute].defined)
            return
        if isinstance(geometry, ir.Forall):
            count = self.of(self.program.parameters[op.attribute - geometry.rank]).poly
        elif op.code is Opcode.THREAD_ID:
            count = Polynomial.of(geometry.block[op.attribute])
        else:
            count = self.grid[op.attribute].poly
        atom = self.opaque(result, ranges.between(0, count.bounds()[1] - 1))
        atom.is_counter = True
        define_bound(atom, count - 1 - atom.poly)

    def _origin(self, pointer: ir.Value) -> tuple[ir.Value, Polynomial]:
        """The pointer that another is derived from, and the bytes between them modulo 2**64."""
        offset = Polynomial()
        while isinstance(op := self.definers.get(pointer), ir.Op) and op.code is Opcode.ELEMENT:
            pointer, index, stride = op.args
            offset += self.of(index).poly * self.of(stride).poly
        return pointer, offset

    def address(self, pointer: ir.Value) -> Polynomial:
        """A polynomial that is congruent to an address modulo 16."""
        base, offset = self._origin(pointer)
        definer = self.definers.get(base)
        return (
            offset
            if isinstance(definer, ir.Op) and definer.code in _STORAGE
            else offset + self.values[base].poly
        )

    def _table_contents(self, load: ir.Op) -> Range | None:
        """The range of the entries that a load can reach, if it is from a table."""
        base = load.args[0]
        while isinstance(op := self.definers.get(base), ir.Op) and op.code is Opcode.ELEMENT:
            base = op.args[0]
        if not (isinstance(op, ir.Op) and op.code is Opcode.TABLE):
            return None
        type, offset = load.results[0].type, self._origin(load.args[0])[1]
        low, high = offset.bounds()
        is_exact = len(load.results) == 1 and i64.holds(low) and i64.holds(high) and offset.content <= i64.max
        period = offset.content or 1
        reach = (low, high, period, offset.get((), 0) % period) if is_exact else (0, i64.max, 1, 0)
        if (key := (op, type, reach)) not in self.contents:
            self.contents[key] = _range_of_entries(op.attribute, type, *reach)
        return self.contents[key]


def _range_of_entries(table: Any, type: Scalar, low: int, high: int, period: int, phase: int) -> Range | None:
    """The range of the entries at byte offsets from `low` to `high` that are `phase` modulo `period`."""
    entries = np.frombuffer(table.tobytes(), type.dtype, table.nbytes // type.itemsize)
    places = np.arange(len(entries)) * type.itemsize
    entries = entries[(low <= places) & (places <= high) & (places % period == phase)]
    if not len(entries):
        return None
    return ranges.between(int(entries.min()), int(entries.max()), int(np.bitwise_or.reduce(entries)))


def _most_blocks(geometry: ir.Geometry) -> list[int]:
    if isinstance(geometry, ir.Forall):
        return []
    limits = zip(ir.MAX_GRID, geometry.block, strict=True)
    return [min(limit, ir.SMALL // threads) if geometry.small else limit for limit, threads in limits]
