"""Launching again without the general path.

When a kernel is launched twice with the same kinds of arguments, a Python function is written for just those:
straight-line guards, native calls that test the arrays and the kernel's globals, the launch tests, and the
launch. It remembers nothing about the arguments' values. If a guard fails it gives False, having done
nothing, and the general path runs and finds any error. Guards need only be sufficient: what is rare, such as
a negative stride, simply has no shortcut.
"""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Callable
from typing import Any

from inbounds.runtime.compile.specialisation import Specialisation
from inbounds.runtime.launch.execution import Call
from inbounds.runtime.launch.fast_path import generator
from inbounds.runtime.launch.fast_path.guards import Unusual
from inbounds.support import tracing
from inbounds.support.settings import settings, watchers

Shortcut = Callable[[tuple[Any, ...], tuple[int, ...]], bool]

_MOST = 24
_tables: weakref.WeakSet[Table] = weakref.WeakSet()
_changes = 0


class Table:
    """The shortcuts of one kernel and geometry, the newest first."""

    def __init__(self) -> None:
        self.functions: list[Shortcut] = []
        self.misses: collections.Counter[Specialisation] = collections.Counter()

    def clear(self) -> None:
        self.functions.clear()
        self.misses.clear()

    def learn(self, call: Call, failed: frozenset[int], since: int) -> None:
        """Notes a launch by the general path, which began at `changes()`. Attempts get rarer if they fail."""
        if settings.interpret or settings.detect_races:
            return
        if settings.audit or settings.sync or tracing.is_listening():
            return
        _tables.add(self)
        misses = self.misses[call.code] = self.misses[call.code] + 1
        if misses < 2 or misses & misses - 1:
            return
        try:
            source, names = generator.write(call, failed)
        except Unusual:
            return
        exec(_compiled(source), names)
        self.functions[:] = [names["shortcut"], *self.functions[: _MOST - 1]]
        if since != _changes:
            self.functions.clear()


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> Any:
    return compile(source, "<inbounds shortcut>", "exec")


def changes() -> int:
    return _changes


def _forget() -> None:
    """Shortcuts never read the settings, so they last only as long as those do."""
    global _changes
    _changes += 1
    while True:
        try:
            table = _tables.pop()
        except KeyError:
            return
        table.clear()


watchers.append(_forget)
