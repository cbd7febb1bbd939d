"""`ib.Report`, the result of `explain`: the fate of each check, as data and as annotated source."""

from __future__ import annotations

import html
import linecache
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from inbounds.ir.nodes import Remark
from inbounds.support.location import Location

_COLORS = {"proved": "#2da44e", "at launch": "#218bff", "hoisted": "#bf8700", "in place": "#e5534b"}
_CONTEXT = 12  # lines between two checks that are still shown


@dataclass(frozen=True)
class CheckReport:
    """One check. `fate` is "proved", "at launch", "hoisted" or "in place"."""

    where: Location
    subject: str
    fate: str
    reason: str

    @property
    def text(self) -> str:
        return self.where.text

    @property
    def lineno(self) -> int:
        return self.where.lineno


@dataclass(frozen=True, repr=False)
class Report:
    """The fate of each check of a launch. A check in a helper counts once for each call."""

    kernel: str
    checks: tuple[CheckReport, ...]
    f64: tuple[Location, ...] = ()
    """A place on each line that computes in f64, with its `filename`, `lineno` and `text`."""
    remarks: tuple[Remark, ...] = ()
    """What optimisations did, or why they did not apply. Each has a `message`, and a place in `where`."""

    def _count(self, fate: str) -> int:
        return sum(entry.fate == fate for entry in self.checks)

    @property
    def proved(self) -> int:
        return self._count("proved")

    @property
    def at_launch(self) -> int:
        return self._count("at launch")

    @property
    def hoisted(self) -> int:
        return self._count("hoisted")

    @property
    def in_place(self) -> int:
        return self._count("in place")

    def _lines(self) -> Iterator[tuple[str, str | None]]:
        """The annotated source, with the fate that each annotation gives."""
        yield f"{self.kernel}: " + ", ".join(f"{self._count(fate)} {fate}" for fate in _COLORS), None
        functions: dict[tuple[str, str], dict[int, list[CheckReport]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for entry in self.checks:
            functions[entry.where.filename, entry.where.function][entry.lineno].append(entry)
        sources = {(entry.where.filename, entry.lineno): entry.where.line for entry in self.checks}
        remarks: dict[tuple[str, int], dict[str, None]] = defaultdict(dict)
        for remark in self.remarks:
            at = remark.where
            functions[at.filename, at.function].setdefault(at.lineno, [])
            sources[at.filename, at.lineno] = at.line
            remarks[at.filename, at.lineno][
                f"{'':{6 + at.start}}{'^' * (at.end - at.start)} {remark.message}"
            ] = None
        for at in self.f64:
            functions[at.filename, at.function].setdefault(at.lineno, [])
            sources[at.filename, at.lineno] = f"{at.line}  # computes in f64"
        for (filename, function), lines in functions.items():
            yield f'\nFile "{filename}", in {function}', None
            numbers = sorted(lines)
            for previous, number in zip([numbers[0], *numbers], numbers, strict=False):
                if number - previous > _CONTEXT:
                    yield f"{'...':>5}", None
                else:
                    for between in range(previous + 1, number):
                        yield f"{between:5} {linecache.getline(filename, between).rstrip()}", None
                yield f"{number:5} {sources[filename, number]}", None
                notes = Counter(
                    (e.where.start, e.where.end, e.fate, e.subject, e.reason) for e in lines[number]
                )
                for (start, end, fate, subject, reason), times in sorted(notes.items()):
                    repeats = f" ({times} times)" if times > 1 else ""
                    yield f"{'':{6 + start}}{'^' * (end - start)} {fate}{repeats}, {subject}: {reason}", fate
                yield from ((line, None) for line in remarks[filename, number])

    def __str__(self) -> str:
        return "\n".join(line for line, _ in self._lines())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        lines = [
            f'<span style="color:{_COLORS[fate]}">{html.escape(line)}</span>' if fate else html.escape(line)
            for line, fate in self._lines()
        ]
        return "<pre>" + "\n".join(lines) + "</pre>"
