"""The launch fast path: a generated function that launches a kernel again without the general path.

When a kernel is launched twice with the same kinds of arguments, a Python function is written for just those
kinds. It has straight-line guards, native calls that test the arrays and the kernel's globals, the launch
tests, and the launch. It remembers nothing about the arguments' values. If a guard fails, it returns False
without having done anything, and the general path runs and finds any error. Guards need only be sufficient,
so a rare case, such as a negative stride, simply has no fast path.

`Launch.__call__` tries the functions. `generator.py` puts one together from the guards of `guards.py` and the
lines of the device's `FastPathWriter`, in `backends/*/fast_path.py`. `codegen/fast_path/` has the native
code.
"""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Callable
from typing import Any

from inbounds.runtime.compile.specialisation import Specialisation
from inbounds.runtime.device.fast_path_writer import NoFastPath
from inbounds.runtime.launch.execution import Call
from inbounds.runtime.launch.fast_path import generator
from inbounds.support import tracing
from inbounds.support.settings import settings, watchers

FastPath = Callable[[tuple[Any, ...], tuple[int, ...]], bool]

_MAX_FUNCTIONS = 24
_caches: weakref.WeakSet[FastPathCache] = weakref.WeakSet()
_settings_version = 0


class FastPathCache:
    """The fast paths of one kernel and geometry, the newest first."""

    def __init__(self) -> None:
        self.functions: list[FastPath] = []
        self.misses: collections.Counter[Specialisation] = collections.Counter()

    def clear(self) -> None:
        self.functions.clear()
        self.misses.clear()

    def note_launch(self, call: Call, failed: frozenset[int], version: int) -> None:
        """Counts a launch by the general path, and tries to write a fast path at the 2nd, 4th, 8th and so on.

        `version` is the result of `settings_version` when the launch began.
        """
        if settings.interpret or settings.detect_races:
            return
        if settings.audit or settings.sync or tracing.is_listening():
            return
        _caches.add(self)
        misses = self.misses[call.code] = self.misses[call.code] + 1
        if misses < 2 or misses & misses - 1:
            return
        try:
            source, names = generator.generate(call, failed)
        except NoFastPath:
            return
        exec(_compiled(source), names)
        self.functions[:] = [names["fast_path"], *self.functions[: _MAX_FUNCTIONS - 1]]
        if version != _settings_version:
            self.functions.clear()


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> Any:
    return compile(source, "<inbounds fast path>", "exec")


def settings_version() -> int:
    """Returns the number of times that the settings have changed."""
    return _settings_version


def _invalidate_all() -> None:
    """Drops every fast path. They never read the settings, so they are valid only until those change."""
    global _settings_version
    _settings_version += 1
    while True:
        try:
            cache = _caches.pop()
        except KeyError:
            return
        cache.clear()


watchers.append(_invalidate_all)
