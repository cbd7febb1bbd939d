"""The optional part of the back-end interface that writes the end of a launch fast path.

`runtime/launch/fast_path/` generates a Python function that reads and tests a launch's arguments. The
device's `FastPathWriter` then adds the lines that launch the kernel.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from typing import Any


class NoFastPath(Exception):
    """Launches of this kind always take the general path."""


class FastPathSource:
    """The lines and globals of a fast path that is being written, and what it knows about the arguments.

    The function is `fast_path(args, domain)`. It must return False only before it has launched anything.
    """

    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names
        self.lines: list[str] = []
        self._temporaries = itertools.count()
        # Each of our allocations among the arguments, as a variable, and whether the kernel writes it.
        self.allocations: list[tuple[str, bool]] = []
        # The variables that keep other libraries' memory alive. `cost` then holds the bytes that they own.
        self.holds: list[str] = []
        self.libraries: set[str] = set()  # The names of the other libraries that own arguments.

    def bind(self, value: Any) -> str:
        """Makes `value` a global of the function, and returns its name."""
        name = f"c{len(self.names)}"
        self.names[name] = value
        return name

    def let(self, expression: str) -> str:
        """Assigns an expression to a new variable, and returns its name."""
        name = f"t{next(self._temporaries)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def unpack(self, expression: str, count: int) -> list[str]:
        """Assigns the items of a sequence to new variables, and returns their names."""
        names = [f"t{next(self._temporaries)}" for _ in range(count)]
        self.assign(names, expression)
        return names

    def assign(self, names: list[str], expression: str) -> None:
        self.lines.append(f"[{', '.join(names)}] = {expression}")

    def exit_if(self, *conditions: str) -> None:
        """Adds a guard that leaves the launch to the general path if any of the conditions is true."""
        if conditions:
            self.lines.append(f"if {' or '.join(conditions)}: return False")


class FastPathWriter(ABC):
    """Writes the device-specific lines of a fast path. Either method may raise NoFastPath."""

    min_hold_bytes = 0
    """The least value of the variable `cost`."""

    @abstractmethod
    def write_launch(
        self, source: FastPathSource, kernel: Any, words: list[str], axes: list[str], mark_written: list[str]
    ) -> None:
        """Adds lines that do what the general path does from the choice of a queue onwards.

        `words` and `axes` name the variables that hold the arguments' words and the items of `domain`.
        The lines in `mark_written` tell torch of the writes, and must run if the kernel is launched.
        """

    def write_foreign_array(self, source: FastPathSource, device: Any, variable: str, value: Any) -> str:
        """Adds guards for an array like `value`, of a type that only this back end knows.

        Returns an expression for the array's address, shape and strides, and the bounds of its memory.
        """
        raise NoFastPath
