"""Linear forms of indices and addresses, which show the distance between two and what makes one aligned.

A form of a 32-bit integer holds modulo 2**32, so it needs no proof that nothing wraps. That is enough for an
address: the index of an access lies within its array, so two that differ by a small constant modulo 2**32
differ by exactly that constant.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from inbounds.ir import nodes as ir
from inbounds.ir.folding import constant
from inbounds.ir.ops import Opcode
from inbounds.ir.types import i32, u32

WIDEST = 16  # bytes in one access
_NEAR = 1 << 20  # The greatest constant in an index that counts as a distance.

Multiples = dict[ir.Value, int]
"""Values that are the same in all threads, each with a number that must divide it."""


class Form(NamedTuple):
    """A sum of values with coefficients, plus a constant."""

    terms: frozenset[tuple[ir.Value, int]]
    offset: int

    def scaled(self, factor: int) -> Form:
        return _form({value: factor * n for value, n in self.terms}, factor * self.offset)

    def plus(self, other: Form) -> Form:
        terms = Counter(dict(self.terms))
        terms.update(dict(other.terms))
        return _form(terms, self.offset + other.offset)


def _form(terms: Mapping[ir.Value, int], offset: int) -> Form:
    wrapped = ((value, i32.wrap(n)) for value, n in terms.items())
    return Form(frozenset(term for term in wrapped if term[1]), i32.wrap(offset))


def _is_near(number: int | None) -> bool:
    return number is not None and 0 <= number < _NEAR


class Address(NamedTuple):
    """A root pointer, plus products of indices and strides, plus a constant number of bytes."""

    root: ir.Value
    steps: tuple[tuple[Form, Form], ...]
    offset: int

    @property
    def base(self) -> Hashable:
        return self.root, self.steps


class Forms:
    """The forms of a program's values, noted as the program is built."""

    def __init__(self) -> None:
        self.integers: dict[ir.Value, Form] = {}
        self.addresses: dict[ir.Value, Address] = {}
        self.factors: dict[ir.Value, int] = {}  # A number that is known to divide a value.
        self.products: dict[ir.Value, tuple[Form, Form]] = {}
        self.invariant: set[ir.Value] = set()  # What is computed before any index, from the parameters.

    def of(self, value: ir.Value) -> Form:
        if (number := constant(value)) is not None:
            return Form(frozenset(), i32.wrap(number))
        return self.integers.get(value) or Form(frozenset({(value, 1)}), 0)

    def address(self, pointer: ir.Value) -> Address:
        return self.addresses.get(pointer) or Address(pointer, (), 0)

    def is_invariant(self, value: ir.Value) -> bool:
        return isinstance(value, ir.Const | ir.Parameter) or value in self.invariant

    def linear(self, code: Opcode, args: list[ir.Value], type: object) -> Form | None:
        """The form of an operation's result, if it is a linear function of 32-bit integers."""
        if not args or any(each not in (i32, u32) for each in (type, args[0].type)):
            return None
        first, last = self.of(args[0]), self.of(args[-1])
        match code:
            case Opcode.CAST:
                return first
            case Opcode.ADD | Opcode.SUB:
                return first.plus(last.scaled(1 if code is Opcode.ADD else -1))
            case Opcode.MUL if not first.terms:
                return last.scaled(first.offset)
            case Opcode.MUL if not last.terms:
                return first.scaled(last.offset)
            case Opcode.SHL if (count := constant(args[1])) is not None and 0 <= count < 32:
                return first.scaled(1 << count)
        return None

    def note(self, code: Opcode, args: list[ir.Value], result: ir.Value) -> None:
        """Records what is known of the result of an operation that is not linear."""
        if code is Opcode.ELEMENT:
            self.addresses[result] = self._advanced(self.address(args[0]), args[1], args[2])
        elif code in (Opcode.MUL, Opcode.MUL_WIDE) and result.type.is_integer:
            self.products[result] = self.of(args[0]), self.of(args[1])

    def _advanced(self, address: Address, index: ir.Value, stride: ir.Value) -> Address:
        (root, steps, offset), form, size = address, self.of(index), constant(stride)
        # A 64-bit index or stride is named by its value, since a form knows only the low half of a constant.
        if index.type is not i32 and not _is_near(constant(index)):
            form = Form(frozenset({(index, 1)}), 0)
        scale = self.of(stride) if size is None or _is_near(size) else Form(frozenset({(stride, 1)}), 0)
        if size is not None and not scale.terms and abs(form.offset) < _NEAR:
            form, offset = form._replace(offset=0), offset + size * form.offset
        return Address(root, (*steps, (form, scale)) if form.terms or form.offset else steps, offset)

    def multiple(self, form: Form, modulus: int) -> Multiples | None:
        """What makes a form a multiple of a power of two, or None if no test at the start can show that."""
        if form.offset % modulus:
            return None
        return _all(*(self._multiple(value, modulus // math.gcd(modulus, n)) for value, n in form.terms))

    def _multiple(self, value: ir.Value, modulus: int) -> Multiples | None:
        if self.factors.get(value, 1) % modulus == 0:
            return {}
        if self.is_invariant(value):
            return {value: modulus}
        return self._product(*self.products[value], modulus) if value in self.products else None

    def _product(self, left: Form, right: Form, modulus: int) -> Multiples | None:
        for scale, other in (right, left), (left, right):
            if not scale.terms:
                return self.multiple(other, modulus // math.gcd(modulus, scale.offset))
        # The right factor comes first, since it is the stride in an address, and the width in `y * width`.
        found = self.multiple(right, modulus)
        return self.multiple(left, modulus) if found is None else found

    def aligned(self, address: Address, size: int) -> Multiples | None:
        """What makes an address, less its constant, a multiple of `size`."""
        steps = (self._product(index, stride, size) for index, stride in address.steps)
        return _all(self._multiple(address.root, size), *steps)


def _all(*parts: Multiples | None) -> Multiples | None:
    found: Multiples = {}
    for part in parts:
        if part is None:
            return None
        require(found, part)
    return found


def require(multiples: Multiples, more: Multiples) -> None:
    for value, modulus in more.items():
        multiples[value] = max(modulus, multiples.get(value, 1))
