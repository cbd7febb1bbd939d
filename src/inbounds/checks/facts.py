"""The facts that hold at one point of a kernel.

They are kept on a trail, so they can be undone and replayed.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from inbounds.checks.polynomial import Atom, Fact, Polynomial

# A new fact is combined with this many opposite bounds of its highest atom, and so on to this depth.
_COMBINED, _DEPTH = 3, 2

# One change to the facts: its kind, the atom, list or key that changed, the new value and the old one.
TrailEntry = tuple[str, Any, Any, Any]


class FactStore:
    """The facts on the current path. Each method that learns gives False if it finds a contradiction."""

    def __init__(self) -> None:
        self.trail: list[TrailEntry] = []
        self.notes: dict[Hashable, Any] = {}
        self.multiples: list[tuple[Polynomial, int]] = []  # Polynomials, each with a number that divides it.

    def mark(self) -> int:
        return len(self.trail)

    def undo(self, mark: int) -> None:
        while len(self.trail) > mark:
            kind, subject, _, old = self.trail.pop()
            if kind == "interval":
                subject.low, subject.high = old
            elif kind == "item":
                subject.pop()
            elif old is None:
                del self.notes[subject]
            else:
                self.notes[subject] = old

    def replay(self, trail: Sequence[TrailEntry]) -> bool:
        """Learns again what a part of the trail recorded.

        Gives False if that contradicts the current facts.
        """
        possible = True
        for kind, subject, new, _ in trail:
            if kind == "interval":
                possible &= self.narrow(subject, *new)
            elif kind == "item":
                self.append(subject, new)
            elif subject not in self.notes:
                self.note(subject, new)
        return possible

    def note(self, key: Hashable, value: object) -> None:
        self.trail.append(("note", key, value, self.notes.get(key)))
        self.notes[key] = value

    def append(self, items: list[Any], item: object) -> None:
        self.trail.append(("item", items, item, None))
        items.append(item)

    def narrow(self, atom: Atom, low: int, high: int) -> bool:
        low, high = max(low, atom.low), min(high, atom.high)
        if low > high:
            return False
        if low != atom.low or high != atom.high:
            self.trail.append(("interval", atom, (low, high), (atom.low, atom.high)))
            atom.low, atom.high = low, high
        return True

    def bounds(self, poly: Polynomial) -> tuple[int, int]:
        """The bounds of a polynomial, tightened by what comparisons have shown about the sum as a whole."""
        low, high = poly.bounds()
        if len(poly) > 1 and (noted := self.notes.get((poly - (offset := poly.get((), 0))).key)):
            return max(low, noted[0] + offset), min(high, noted[1] + offset)
        return low, high

    def confine(self, poly: Polynomial, low: int, high: int) -> None:
        """Records bounds for a sum of several terms, which the intervals of its atoms cannot express."""
        offset = poly.get((), 0)
        if len(poly) - bool(offset) > 1:
            known_low, known_high = self.bounds(poly)
            if low > known_low or high < known_high:
                self.note((poly - offset).key, (max(low, known_low) - offset, min(high, known_high) - offset))

    def learn(self, poly: Polynomial, is_length_bound: bool = False, depth: int = 0) -> bool:
        """Records that `poly >= 0`."""
        poly = poly.tightened()
        low, high = poly.bounds()
        if low >= 0 or high < 0:
            return low >= 0
        for monomial, coefficient in poly.items():
            if len(monomial) == 1:  # no term can fall further below its greatest value than the sum can
                atom, room = monomial[0], high // abs(coefficient)
                if coefficient > 0:
                    self.narrow(atom, atom.high - room, atom.high)
                else:
                    self.narrow(atom, atom.low, atom.low + room)
        leading = max(poly)
        top, slope = leading[0], poly[leading]
        if len(leading) > 1 or len(poly) - (() in poly) > 1:
            if (fact := Fact(poly, (), is_length_bound)) in top.learned[slope > 0][-8:]:
                return True
            self.append(top.learned[slope > 0], fact)
        if depth == _DEPTH or len(leading) > 1:
            return True
        possible = True
        for other, premises, also in top.given[slope < 0] + top.learned[slope < 0][-_COMBINED:]:
            if not premises and max(other) == leading:
                combined = (poly * abs(other[leading])).plus(other, abs(slope))
                possible &= self.learn(combined, is_length_bound or also, depth + 1)
        return possible

    def learn_if(self, poly: Polynomial, *premises: Polynomial) -> None:
        if fact := conditional(poly, premises):
            if fact.premises:
                self.append(poly.top.learned[poly[max(poly)] > 0], fact)
            else:
                self.learn(poly)


def conditional(poly: Polynomial, premises: Sequence[Polynomial]) -> Fact | None:
    """The fact `poly >= 0` without the premises that clearly hold, or None if it is clearly useless."""
    open_premises = []
    for premise in premises:
        low, high = premise.bounds()
        if high < 0:
            return None
        if low < 0:
            open_premises.append(premise)
    return Fact(poly, tuple(open_premises)) if poly.number is None else None


def define_bound(atom: Atom, poly: Polynomial, *premises: Polynomial) -> None:
    """Adds to an atom's definition that `poly >= 0` under these premises."""
    if (fact := conditional(poly, premises)) and poly.top is atom:
        atom.given[poly[max(poly)] > 0].append(fact)
