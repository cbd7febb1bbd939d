"""Positions in kernel source, and how they are shown."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple


class Location(NamedTuple):
    """A span of one source line, and the call that its function was inlined at."""

    filename: str
    function: str
    lineno: int
    line: str
    start: int
    end: int
    caller: Location | None = None

    @property
    def text(self) -> str:
        return self.line[self.start : self.end]

    def frames(self) -> Iterator[Location]:
        """The chain of inlined calls, the kernel first."""
        if self.caller is not None:
            yield from self.caller.frames()
        yield self

    def render(self, note: str = "") -> str:
        """A traceback in Python's style; `note` follows the innermost function's name."""
        lines = []
        for frame in self.frames():
            suffix = f" ({note})" if note and frame is self else ""
            indent = len(frame.line) - len(frame.line.lstrip())
            lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.function}{suffix}')
            lines.append(f"    {frame.line.strip()}")
            lines.append("    " + " " * (frame.start - indent) + "^" * max(frame.end - frame.start, 1))
        return "\n".join(lines)
