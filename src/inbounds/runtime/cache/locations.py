"""Source locations relative to their functions, so that cached code reports the current files and lines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from inbounds.language.function import Function
from inbounds.support.location import Location


class LocationTable:
    """A table of source locations. Each row names a function, and may name the row of its caller."""

    def __init__(self, functions: Sequence[Function], rows: list[Any] | None = None) -> None:
        self.functions, self.rows = functions, rows or []
        self.numbers: dict[Location, int] = {}

    def add(self, where: Location) -> int:
        """Returns the number of a location's row, which is added if it is new."""
        if where not in self.numbers:
            caller = where.caller and self.add(where.caller)
            self.numbers[where] = len(self.rows)
            self.rows.append([*self._origin(where), where.function, where.start, where.end, caller])
        return self.numbers[where]

    def _origin(self, where: Location) -> tuple[Any, int]:
        """Returns a function's number and a line offset in it.

        For a line outside all the functions, it returns the line's file and text, and its number.
        """
        for number, function in enumerate(self.functions):
            code = function.python.__code__
            offset = where.lineno - code.co_firstlineno
            if code.co_filename == where.filename and 0 <= offset < len(function.own_lines):
                return number, offset
        return [where.filename, where.line], where.lineno

    def __getitem__(self, row: int) -> Location:
        origin, lineno, name, start, end, caller = self.rows[row]
        if isinstance(origin, int):
            function = self.functions[origin]
            origin = function.python.__code__.co_filename, function.own_lines[lineno].rstrip()
            lineno += function.python.__code__.co_firstlineno
        return Location(
            origin[0], name, lineno, origin[1], start, end, None if caller is None else self[caller]
        )
