"""The facts that hold at one point of a kernel.

They are kept on a trail, so they can be undone and replayed.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from inbounds.checks.forms import Atom, Fact, Form

# A new fact is combined with this many opposite bounds of its highest atom, and so on to this depth.
_COMBINED, _DEPTH = 3, 2

# One change to the facts: its kind, the atom, list or key that changed, the new value and the old one.
Lesson = tuple[str, Any, Any, Any]


class Knowledge:
    """The facts on the current path. Each method that learns gives False if it finds a contradiction."""

    def __init__(self) -> None:
        self.trail: list[Lesson] = []
        self.notes: dict[Hashable, Any] = {}
        self.multiples: list[tuple[Form, int]] = []  # Polynomials, each with a number that divides it.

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

    def replay(self, lessons: Sequence[Lesson]) -> bool:
        """Learns again what a part of the trail recorded.

        Gives False if that contradicts the current facts.
        """
        possible = True
        for kind, subject, new, _ in lessons:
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

    def bounds(self, form: Form) -> tuple[int, int]:
        """The bounds of a polynomial, tightened by what comparisons have shown about the sum as a whole."""
        low, high = form.bounds()
        if len(form) > 1 and (noted := self.notes.get((form - (offset := form.get((), 0))).key)):
            return max(low, noted[0] + offset), min(high, noted[1] + offset)
        return low, high

    def confine(self, form: Form, low: int, high: int) -> None:
        """Records bounds for a sum of several terms, which the intervals of its atoms cannot express."""
        offset = form.get((), 0)
        if len(form) - bool(offset) > 1:
            known_low, known_high = self.bounds(form)
            if low > known_low or high < known_high:
                self.note((form - offset).key, (max(low, known_low) - offset, min(high, known_high) - offset))

    def learn(self, form: Form, incidental: bool = False, depth: int = 0) -> bool:
        """Records that `form >= 0`."""
        form = form.tightened()
        low, high = form.bounds()
        if low >= 0 or high < 0:
            return low >= 0
        for monomial, coefficient in form.items():
            if len(monomial) == 1:  # no term can fall further below its greatest value than the sum can
                atom, room = monomial[0], high // abs(coefficient)
                if coefficient > 0:
                    self.narrow(atom, atom.high - room, atom.high)
                else:
                    self.narrow(atom, atom.low, atom.low + room)
        leading = max(form)
        top, slope = leading[0], form[leading]
        if len(leading) > 1 or len(form) - (() in form) > 1:
            if (fact := Fact(form, (), incidental)) in top.learned[slope > 0][-8:]:
                return True
            self.append(top.learned[slope > 0], fact)
        if depth == _DEPTH or len(leading) > 1:
            return True
        possible = True
        for other, premises, also in top.given[slope < 0] + top.learned[slope < 0][-_COMBINED:]:
            if not premises and max(other) == leading:
                combined = (form * abs(other[leading])).plus(other, abs(slope))
                possible &= self.learn(combined, incidental or also, depth + 1)
        return possible

    def learn_if(self, form: Form, *premises: Form) -> None:
        if fact := conditional(form, premises):
            if fact.premises:
                self.append(form.top.learned[form[max(form)] > 0], fact)
            else:
                self.learn(form)


def conditional(form: Form, premises: Sequence[Form]) -> Fact | None:
    """The fact `poly >= 0` without the premises that clearly hold, or None if it is clearly useless."""
    open_premises = []
    for premise in premises:
        low, high = premise.bounds()
        if high < 0:
            return None
        if low < 0:
            open_premises.append(premise)
    return Fact(form, tuple(open_premises)) if form.number is None else None


def give(atom: Atom, form: Form, *premises: Form) -> None:
    """Adds to an atom's definition that `form >= 0` under these premises."""
    if (fact := conditional(form, premises)) and form.top is atom:
        atom.given[form[max(form)] > 0].append(fact)
