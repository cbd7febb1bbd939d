"""The prover's polynomials over atoms, which are the values that it cannot analyse further.

Polynomial arithmetic is exact: nothing wraps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from inbounds.checks.ranges import Range
from inbounds.ir import nodes as ir

# An atom's scope depth says where its value is first known: at the launch, in a thread, or inside a loop,
# which is THREAD plus the loop's depth.
LAUNCH, THREAD = 0, 1
_MOST_EXPANSIONS = 16  # How many atoms `modulo` replaces by congruent polynomials. Such chains can be long.


class Fact(NamedTuple):
    """`poly >= 0`, provided that every premise is `>= 0`."""

    poly: Polynomial
    premises: tuple[Polynomial, ...] = ()
    is_length_bound: bool = False
    """Whether the bound comes from another array's length, which the value may stay far below."""


class Case(NamedTuple):
    """One possible value of an atom.

    `enter` learns the facts of that case, or gives False if it is impossible.
    """

    poly: Polynomial
    enter: Callable[[], bool]


class Atom(int):
    """An unknown integer.

    Its `int` value is its rank, by scope depth and then by age. The solver eliminates the highest atom first.
    """

    scope_depth: int
    low: int
    high: int
    """The atom's bounds at the current point of the kernel. `FactStore` narrows and restores them."""
    defined: Range
    given: tuple[list[Fact], list[Fact]]
    learned: tuple[list[Fact], list[Fact]]
    """The atom's upper and lower bounds.

    `given` follow from its definition, `learned` from the current path.
    """
    cases: tuple[Case, ...] = ()
    value: ir.Value | None = None
    quotient: tuple[Polynomial, int] | None = None
    """The dividend and divisor that compute the atom, if it has no `value`."""
    divisions = 0
    """The number of divisions needed to compute the atom, if no subexpression is shared."""
    congruent: tuple[Polynomial, int] | None = None
    """A polynomial and a modulus, such that the atom is congruent to the polynomial."""
    is_counter = False
    """Whether the atom numbers threads or loop iterations, and so is likely to reach its bounds."""

    def __new__(cls, scope_depth: int, defined: Range) -> Atom:
        atom = super().__new__(cls, scope_depth << 40 | ir.next_serial())
        atom.scope_depth, atom.defined, atom.low, atom.high = scope_depth, defined, defined.low, defined.high
        atom.given, atom.learned = ([], []), ([], [])
        return atom

    @property
    def poly(self) -> Polynomial:
        return Polynomial({(self,): 1})


Monomial = tuple[Atom, ...]


class Polynomial(dict[Monomial, int]):
    """An immutable map from monomials to non-zero coefficients.

    A monomial's atoms are in descending order.
    """

    __slots__ = ()

    @staticmethod
    def of(number: int) -> Polynomial:
        return Polynomial([((), number)] if number else [])

    def plus(self, other: Polynomial, times: int) -> Polynomial:
        total = Polynomial(self)
        for monomial, coefficient in other.items():
            if sum := total.get(monomial, 0) + times * coefficient:
                total[monomial] = sum
            else:
                total.pop(monomial, None)
        return total

    def __add__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, Polynomial):
            return self.plus(other, 1)
        return self.plus(ONE, other) if other else self

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self.plus(other, -1) if isinstance(other, Polynomial) else self + -other

    def __neg__(self) -> Polynomial:
        return self * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if not isinstance(other, Polynomial):
            if other == 1:
                return self
            return Polynomial({monomial: own * other for monomial, own in self.items()} if other else ())
        if (number := other.number) is not None:
            return self * number
        if (number := self.number) is not None:
            return other * number
        product: dict[Monomial, int] = {}
        for left, a in self.items():
            for right, b in other.items():
                monomial = tuple(sorted(left + right, reverse=True)) if left and right else left or right
                product[monomial] = product.get(monomial, 0) + a * b
        return Polynomial({monomial: coefficient for monomial, coefficient in product.items() if coefficient})

    @property
    def number(self) -> int | None:
        """The polynomial's value if it is a constant, and otherwise None."""
        return self.get(()) if len(self) == 1 else None if self else 0

    @property
    def top(self) -> Atom:
        """The highest atom of a polynomial that is not a constant."""
        return max(self)[0]

    @property
    def scope_depth(self) -> int:
        return LAUNCH if self.number is not None else self.top.scope_depth

    @property
    def content(self) -> int:
        """The greatest common divisor of the coefficients, the constant's aside."""
        return math.gcd(*[coefficient for monomial, coefficient in self.items() if monomial])

    @property
    def key(self) -> frozenset[tuple[Monomial, int]]:
        return frozenset(self.items())

    def atoms(self) -> Iterator[Atom]:
        return (atom for monomial in self for atom in monomial)

    def bounds(self) -> tuple[int, int]:
        low = high = 0
        for monomial, coefficient in self.items():
            least = most = coefficient
            for atom in monomial:
                if least == most:
                    least, most = least * atom.low, least * atom.high
                    if least > most:
                        least, most = most, least
                else:
                    ends = least * atom.low, least * atom.high, most * atom.low, most * atom.high
                    least, most = min(ends), max(ends)
            low += least
            high += most
        return low, high

    def slope(self, top: Atom) -> Polynomial | None:
        """The coefficient of the highest atom, or None if the polynomial is not linear in that atom."""
        slope = Polynomial(
            {monomial[1:]: own for monomial, own in self.items() if monomial and monomial[0] is top}
        )
        return None if any(monomial and monomial[0] is top for monomial in slope) else slope

    def divided(self, divisor: int) -> tuple[Polynomial, Polynomial]:
        """Gives `whole` and `rest` such that this equals `divisor * whole + rest`. No term is split."""
        whole, rest = Polynomial(), Polynomial()
        for monomial, coefficient in self.items():
            if monomial and coefficient % divisor:
                rest[monomial] = coefficient
            elif monomial:
                whole[monomial] = coefficient // divisor
        times, left = divmod(self.get((), 0), divisor)
        return whole + times, rest + left

    def tightened(self) -> Polynomial:
        """The polynomial with the smallest coefficients that is `>= 0` for the same integers."""
        content = self.content
        return self.divided(content)[0] if content > 1 else self

    def modulo(self, modulus: int) -> Polynomial:
        """A simple polynomial that is congruent to this one."""
        total: dict[Monomial, int] = {}
        pending, expansions = list(self.items()), _MOST_EXPANSIONS
        while pending:
            monomial, coefficient = pending.pop()
            for atom in monomial:
                if coefficient * atom.defined.alignment % modulus == 0 and modulus.bit_count() == 1:
                    break
                if atom.congruent and coefficient * atom.congruent[1] % modulus == 0 and expansions:
                    others = list(monomial)
                    others.remove(atom)
                    pending += (Polynomial({tuple(others): coefficient}) * atom.congruent[0]).items()
                    expansions -= 1
                    break
            else:
                total[monomial] = total.get(monomial, 0) + coefficient
        return Polynomial({monomial: own % modulus for monomial, own in total.items() if own % modulus})


ONE = Polynomial.of(1)
