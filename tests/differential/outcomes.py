"""What the interpreter or a model makes of a launch."""

import contextlib
import functools
import io
from dataclasses import dataclass, field


class Fault(Exception):
    """A model's verdict that a launch must fault."""


@dataclass
class Outcome:
    faults: list = field(default_factory=list)  # one for each thread that the interpreter saw fail a check
    memory: object = None  # the contents of the launch's buffer afterwards
    printed: list = field(default_factory=list)  # lines, sorted since blocks print in any order
    may_fault: bool = False  # the language leaves it open whether some check passes
    checks: list = field(default_factory=list)  # the index and the last valid one, of each range check made
    floats: list = field(default_factory=list)  # the use and the value of each float that decides something
    chain: int = 0  # the most views that a thread made one from another
    largest_empty: int = 0  # the largest extent of an empty view that a thread made

    @functools.cached_property
    def behaviour(self):
        """Launches of a program differ in this if its checks or float tests are given other numbers."""
        return hash((tuple(self.checks), repr(self.floats), repr(self.faults)))

    @contextlib.contextmanager
    def listening(self):
        """Collects what is printed meanwhile."""
        with contextlib.redirect_stdout(io.StringIO()) as text:
            yield
        self.printed = sorted(text.getvalue().splitlines())
