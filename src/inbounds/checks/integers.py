"""Symbolic evaluation of a kernel's integers: each gets a polynomial and a range.

A value that may have wrapped becomes a new atom.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from inbounds.checks import ranges
from inbounds.checks.forms import LAUNCH, THREAD, Atom, Case, Form
from inbounds.checks.host_expressions import Host
from inbounds.checks.knowledge import Knowledge, give
from inbounds.checks.ranges import Range
from inbounds.checks.solver import quotient_atom
from inbounds.ir import nodes as ir
from inbounds.ir.ops import IDENTITIES, Opcode
from inbounds.ir.types import Pointer, Scalar, i64, u64

_MOST_TERMS, _HIGHEST_DEGREE = 12, 4
_STORAGE = (Opcode.SHARED, Opcode.LOCAL, Opcode.TABLE)


class Known(NamedTuple):
    """An integer as a polynomial that equals it exactly, and a range that contains it."""

    form: Form
    range: Range


class Integers:
    def __init__(self, program: ir.Program, host: Host, knowledge: Knowledge) -> None:
        self.program, self.host, self.knowledge = program, host, knowledge
        self.values: dict[ir.Value, Known] = {}
        self.makers: dict[ir.Value, ir.Node] = {
            value: node for node in ir.walk(program.body.body) for value in ir.definitions(node)
        }
        self.tier = THREAD
        self.contents: dict[Hashable, Range | None] = {}  # The cached ranges of parts of tables.
        self.assume: Callable[[ir.Value, bool], bool]
        self.grid = [Atom(LAUNCH, ranges.between(1, limit)) for limit in _most_blocks(program.geometry)]
        for axis, blocks in enumerate(self.grid):  # a test may need these, even if the kernel does not
            op = ir.Op([], [ir.Value(i64)], program.body.where, Opcode.GRID_SIZE, axis)
            blocks.value = op.results[0]
            self.makers[blocks.value], host.texts[blocks.value] = op, f"d{axis}"
        for parameter in program.parameters:
            if parameter.type is Pointer.GLOBAL:
                self.opaque(parameter, ranges.whole(u64))
            elif not parameter.type.is_float:
                self.opaque(parameter, ranges.between(*parameter.bounds) if parameter.bounds else None)

    def of(self, value: ir.Value) -> Known:
        """A value's polynomial, and the range that it has at the current point."""
        if isinstance(value, ir.Const):
            return Known(Form.of(value.value), ranges.exactly(value.value))
        if value not in self.values:
            return Known(self.opaque(value).form, ranges.whole(value.type))
        form, defined = self.values[value]
        return Known(form, ranges.within(defined, *self.knowledge.bounds(form)))

    def opaque(self, value: ir.Value, known: Range | None = None, operands: Sequence[Form] = ()) -> Atom:
        """Makes a value a new atom. If it depends on `operands` alone, it gets the latest of their tiers."""
        tier = max([THREAD, *(form.tier for form in operands)]) if operands else self.tier
        atom = Atom(LAUNCH if self.host.of(value) else tier, known or ranges.whole(value.type))
        atom.value = value
        self.values[value] = Known(atom.form, atom.defined)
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
            form = self._polynomial(op, a, b)
            if (
                form is not None
                and len(form) <= _MOST_TERMS
                and len(max(form, key=len, default=())) <= _HIGHEST_DEGREE
            ):
                exact = ranges.within(exact, *self.knowledge.bounds(form))
                form = form if exact.fits(result.type) else self._wrapped(result, form, exact)
            else:
                form = self._function(op, a, b, ranges.wrapped(exact, result.type))
            self.values[result] = Known(form, ranges.wrapped(exact, result.type))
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
        else:  # what comes from another thread, or from an atomic, brings no facts with it
            self.opaque(result)
        return ()

    def _polynomial(self, op: ir.Op, a: Known, b: Known) -> Form | None:
        """A polynomial that the result is congruent to, modulo the size of its type."""
        code, number, bits = op.code, b.form.number, int(op.results[0].type.bits)
        if code is Opcode.AND and number is None:
            a, b, number = b, a, a.form.number
        match code:
            case Opcode.CAST:
                return a.form
            case Opcode.ADD:
                return a.form + b.form
            case Opcode.OR | Opcode.XOR if not a.range.bits & b.range.bits:
                return a.form + b.form
            case Opcode.SUB:
                return a.form - b.form
            case Opcode.MUL:
                return a.form * b.form
            case Opcode.MIN | Opcode.MAX if (low := (b.form - a.form).bounds())[0] >= 0 or low[1] <= 0:
                return a.form if (low[0] >= 0) == (code is Opcode.MIN) else b.form
        if number is None:
            return None
        match code:
            case Opcode.XOR if number == op.results[0].type.wrap(-1):
                return -a.form + number
            case Opcode.SHL if 0 <= number < bits:
                return a.form * (1 << number)
            case Opcode.SHR if 0 <= number < bits:
                return self._quotient(a, 1 << number)
            case Opcode.FLOORDIV if number > 0:
                return self._quotient(a, number)
            case Opcode.MOD if number > 0:
                return self._remainder(op.results[0], a, number)
            case Opcode.AND if not a.range.bits & ~number:
                return a.form
            case Opcode.AND if number > 0 and (number + 1).bit_count() == 1:
                return self._remainder(op.results[0], a, number + 1)
            case Opcode.AND if (unit := -number % (1 << bits)).bit_count() == 1:
                return self._quotient(a, unit) * unit
        return None

    def _named(self, key: Hashable, make: Callable[[], Atom]) -> Form:
        """Value numbering: the same function of the same polynomials gives the same atom."""
        if (atom := self.knowledge.notes.get(key)) is None:
            self.knowledge.note(key, atom := make())
        return atom.form

    def _quotient(self, dividend: Known, divisor: int) -> Form:
        whole, rest = dividend.form.divided(divisor)
        low, high = self.knowledge.bounds(rest)
        if whole.number is not None:
            taken = whole.number * divisor
            low, high = max(low, dividend.range.low - taken), min(high, dividend.range.high - taken)
        if low // divisor >= high // divisor:
            return whole + low // divisor
        return whole + self._named(("//", rest.key, divisor), lambda: quotient_atom(rest, divisor, low, high))

    def _remainder(self, result: ir.Value, dividend: Known, divisor: int) -> Form:
        simpler = dividend.form.modulo(divisor)
        for form, (low, high, *_) in (dividend, (simpler, simpler.bounds())):
            if low // divisor == high // divisor:
                return form - low // divisor * divisor

        def make() -> Atom:
            bits = dividend.range.bits if divisor.bit_count() == 1 else -1
            atom = self.opaque(result, ranges.between(0, divisor - 1, bits), [dividend.form])
            atom.congruent, atom.counts = (simpler, divisor), all(part.counts for part in simpler.atoms())
            give(atom, dividend.form - atom.form, dividend.form)
            return atom

        return self._named(("%", simpler.key, divisor), make)

    def _wrapped(self, result: ir.Value, form: Form, exact: Range) -> Form:
        type = result.type

        def make() -> Atom:
            atom = self.opaque(result, ranges.wrapped(exact, type), [form])
            atom.congruent = form, 1 << type.bits
            premises = [form - type.min][: exact.low < type.min] + [-form + type.max][: exact.high > type.max]
            give(atom, atom.form - form, *premises)
            give(atom, form - atom.form, *premises)
            return atom

        return self._named((type, form.key), make)

    def _function(self, op: ir.Op, a: Known, b: Known, known: Range) -> Form:
        def make() -> Atom:
            atom = self.opaque(op.results[0], known, [a.form, b.form])
            self._relate(atom, op.code, a.form, b.form)
            return atom

        return self._named((op.code, op.args[0].type, op.results[0].type, a.form.key, b.form.key), make)

    def _relate(self, atom: Atom, code: Opcode, a: Form, b: Form) -> None:
        """Gives the atom of a non-linear operation the bounds that follow from its operands."""
        result = atom.form
        if code in (Opcode.MIN, Opcode.MAX):
            sign = 1 if code is Opcode.MIN else -1
            give(atom, (a - result) * sign)
            give(atom, (b - result) * sign)
            atom.cases = tuple(
                Case(chosen, functools.partial(self.knowledge.learn, (other - chosen) * sign))
                for chosen, other in ((a, b), (b, a))
            )
        elif code is Opcode.AND:
            for side in (a, b):
                give(atom, side - result, side)
                give(atom, result, side)
        elif code is Opcode.SHR:
            give(atom, a - result, a)
            give(atom, result, a)
        elif code is Opcode.MOD:
            give(atom, b - 1 - result, b - 1)
            give(atom, a - result, a, b - 1)
            give(atom, result, b - 1)
        elif code is Opcode.FLOORDIV:
            give(atom, a - b * result, b - 1)
            give(atom, a - result, a, b - 1)
            give(atom, b * result + b - 1 - a, b - 1)

    def _select(self, op: ir.Op) -> None:
        condition, *choices = op.args
        options = [self.of(choice) for choice in choices]
        atom = self.opaque(op.results[0], ranges.hull(option.range for option in options))
        atom.cases = tuple(
            Case(option.form, functools.partial(self.assume, condition, truth))
            for option, truth in zip(options, (True, False), strict=True)
        )

    def _identity(self, op: ir.Op) -> None:
        geometry, result = self.program.geometry, op.results[0]
        if op.code is Opcode.GRID_SIZE:
            self.values[result] = Known(self.grid[op.attribute].form, self.grid[op.attribute].defined)
            return
        if isinstance(geometry, ir.Forall):
            count = self.of(self.program.parameters[op.attribute - geometry.rank]).form
        elif op.code is Opcode.THREAD_ID:
            count = Form.of(geometry.block[op.attribute])
        else:
            count = self.grid[op.attribute].form
        atom = self.opaque(result, ranges.between(0, count.bounds()[1] - 1))
        atom.counts = True
        give(atom, count - 1 - atom.form)

    def _origin(self, pointer: ir.Value) -> tuple[ir.Value, Form]:
        """The pointer that another is derived from, and the bytes between them modulo 2**64."""
        offset = Form()
        while isinstance(op := self.makers.get(pointer), ir.Op) and op.code is Opcode.ELEMENT:
            pointer, index, stride = op.args
            offset += self.of(index).form * self.of(stride).form
        return pointer, offset

    def address(self, pointer: ir.Value) -> Form:
        """A polynomial that is congruent to an address modulo 16."""
        base, offset = self._origin(pointer)
        maker = self.makers.get(base)
        return (
            offset if isinstance(maker, ir.Op) and maker.code in _STORAGE else offset + self.values[base].form
        )

    def _table_contents(self, load: ir.Op) -> Range | None:
        """The range of the entries that a load can reach, if it is from a table."""
        base = load.args[0]
        while isinstance(op := self.makers.get(base), ir.Op) and op.code is Opcode.ELEMENT:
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
    """The range of the table entries whose byte offsets are from `low` to `high`, and `phase` modulo
    `period`.
    """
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
