"""What one compile read from the program round its kernel: globals, attributes, helpers' source.

Which reads happen depends on their results, so they are recorded as a script. Another process plays the
script against its own objects; if every result is the same, so would the compile be.
"""

from __future__ import annotations

import contextlib
import enum
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from inbounds.language import outside
from inbounds.language.function import Function
from inbounds.runtime.cache import store
from inbounds.runtime.cache.fingerprint import Fingerprints, has_own_behaviour, is_library

Step = tuple[str, int, str]  # how, the owner's number, the name

_BY_EQUALITY = (operator.eq, operator.ne, operator.contains, operator.getitem)
_REARRANGING = (operator.getitem, operator.add, operator.mul, len)


class Reads:
    def __init__(self, function: Function, signature: Any, earlier: Reads | None = None) -> None:
        """A read that `earlier` made gives what it gave then: globals are read once, cached or not."""
        self.prints, self.earlier = Fingerprints(), earlier
        self.script: list[Step] = []
        self.values: dict[tuple[str, int, str], Any] = {}
        self.functions: list[Function] = []  # those whose source was read
        self.is_complete = True  # nothing happened that a script cannot repeat
        self.results: list[str] = []
        self._add(function)
        self._add(signature)
        self.read("definition", function, "")
        self.script.clear()
        self.index_key = store.key("index", *self.results)

    def _add(self, value: Any) -> None:
        try:
            self.results.append(self.prints.of(value))
        except Exception:  # such as a struct that the kernel never uses, whose annotations are broken
            self.is_complete = False

    @property
    def key(self) -> str:
        return store.key("kernel", repr(self.script), *self.results)

    def read(self, how: str, owner: Any, name: str) -> Any:
        number, memo = self.prints.numbers.get(id(owner)), (how, id(owner), name)
        if number is None:
            is_part = name in getattr(
                owner, "_fields", ("name", "value") if isinstance(owner, enum.Enum) else ()
            )
            self.is_complete &= how == "attribute" and (is_part or is_library(type(owner)))
            return outside.READERS[how](owner, name)
        if memo not in self.values:
            self.script.append((how, number, name))
            try:
                known = self.earlier.values if self.earlier else {}
                self.values[memo] = known[memo] if memo in known else outside.READERS[how](owner, name)
            except Exception as error:
                self.results.append(f"raises {type(error).__name__}")
                raise
            self._add(self.values[memo])
            if how == "definition":
                self.functions.append(owner)
        return self.values[memo]

    def note(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        """Python is about to compute something, whose result must follow from what has been read."""
        if isinstance(function, type) and not is_library(function):
            self.is_complete &= not has_own_behaviour(function)
            if issubclass(function, tuple):
                return
        rearranges = function in _REARRANGING or getattr(function, "__name__", "") == "<lambda>"
        for position, arg in enumerate(args):
            is_container = position == 0 and function in (operator.getitem, operator.contains)
            for value in (
                _leaves(arg) if not rearranges or (function is operator.getitem and position) else [arg]
            ):
                kind: Any = type(value)
                if id(value) in self.prints.opaque:
                    by_identity = function in _BY_EQUALITY and kind.__eq__ is object.__eq__
                    self.is_complete &= by_identity and not (is_container and value is arg)
                elif not is_library(kind):
                    self.is_complete &= not has_own_behaviour(kind)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        token = outside.watcher.set(self)
        try:
            yield
        finally:
            outside.watcher.reset(token)

    def play(self, script: Sequence[Sequence[Any]]) -> None:
        """A script that does not fit this program only leads to a key that nothing was saved under."""
        for how, number, name in script:
            with contextlib.suppress(Exception):
                self.read(how, self.prints.objects[number], name)


def _leaves(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, tuple | list | set | frozenset | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaves(item)
