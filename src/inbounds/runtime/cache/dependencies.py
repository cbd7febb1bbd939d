"""What one compile read from the program around its kernel: globals, attributes and helpers' source.

Which reads happen depends on their results, so they are recorded in order. Another process repeats the reads
on its own objects. If every result is the same, the compile would be the same too. Within a process, each
launch tests the reads' `Bindings`.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from inbounds.language import environment
from inbounds.language.function import Function
from inbounds.runtime.cache import store
from inbounds.runtime.cache.bindings import ABSENT, Bindings
from inbounds.runtime.cache.fingerprint import DEFERRED, Fingerprints, has_own_behaviour, is_library

Read = tuple[str, int, str | int]  # The kind of read, the owner's number, and the name or key.

_KEYED = (operator.contains, operator.getitem)
_BY_EQUALITY = (operator.eq, operator.ne, *_KEYED)
_REARRANGING = (operator.getitem, operator.add, operator.mul, len)


class Dependencies:
    """The reads of one compile and the fingerprints of their results, which together form its cache key."""

    def __init__(self, function: Function, signature: Any, earlier: Dependencies | None = None) -> None:
        """A read that `earlier` made returns its old value, so that all variants see the same values."""
        self.fingerprints, self.bindings, self.earlier = Fingerprints(DEFERRED), Bindings(), earlier
        self.reads: list[Read] = []
        self.values: dict[Read, Any] = {}
        self.functions: list[Function] = []  # The functions whose source was read.
        self.is_complete = True  # Repeating `reads` reproduces everything that the compile saw.
        self.results: list[str] = []
        self._last_key = (0, 0), ""
        self._add(function)
        self._add(signature)
        self.read("definition", function, "")
        self.reads.clear()
        self.index_key = store.key("index", *self.results)

    def _add(self, value: Any) -> None:
        seen = len(self.fingerprints.objects)
        try:
            self.results.append(self.fingerprints.of(value))
        except Exception:  # An example is a struct with broken annotations that the kernel never uses.
            self.is_complete = False
        for each in self.fingerprints.objects[seen:]:
            self.bindings.add_object(each)

    @property
    def key(self) -> str:
        # Both lists only grow, so their lengths tell whether the last key still holds.
        if (lengths := (len(self.reads), len(self.results))) != self._last_key[0]:
            self._last_key = lengths, store.key("kernel", repr(self.reads), *self.results)
        return self._last_key[1]

    def read(self, how: str, owner: Any, name: Any) -> Any:
        """Performs one of `environment.READERS` for the front end, and records it."""
        number, memo = self.fingerprints.numbers.get(id(owner)), (how, id(owner), name)
        if number is None:
            is_part = name in getattr(
                owner, "_fields", ("name", "value") if isinstance(owner, enum.Enum) else ()
            )
            if how == "attribute" and (is_part or is_library(type(owner))):
                return getattr(owner, name)
            self.is_complete = False
        if memo not in self.values:
            if number is not None:
                self.reads.append((how, number, name))
            try:
                # Python computes on the container itself, so its current contents are needed.
                known = self.earlier.values if self.earlier and how != "contents" else {}
                self.values[memo] = known[memo] if memo in known else environment.READERS[how](owner, name)
            except Exception as error:
                self.results.append(f"raises {type(error).__name__}")
                self.bindings.add_read(how, owner, name, ABSENT)
                raise
            self._add(self.values[memo])
            self.bindings.add_read(how, owner, name, self.values[memo])
            if how == "definition":
                self.functions.append(owner)
        return self.values[memo]

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Calls a function at compile time. Each launch calls it too, unless the reads fix its result."""
        if args and self._is_deferred(container := args[0]):
            if function is len:
                return self.read("length", container, "")
            if function in _KEYED and type(container) is dict and type(args[1]) in (str, int):
                part = {}
                with contextlib.suppress(KeyError):
                    part[args[1]] = self.read("item", *args)
                return function(part, args[1])
        if self._is_determined(function, [*args, *keywords.values()]):
            return function(*args, **keywords)
        self.is_complete = False
        function = functools.partial(function, **keywords) if keywords else function
        self._add(result := function(*args))
        self.bindings.add_call(function, args, result)
        return result

    def _is_deferred(self, value: Any) -> bool:
        return type(value) in DEFERRED and id(value) in self.fingerprints.numbers

    def _is_determined(self, function: Callable[..., Any], args: Sequence[Any]) -> bool:
        """Returns whether the reads determine a call's result. It first reads any containers' contents."""
        is_determined = True
        if isinstance(function, type) and not is_library(function):
            is_determined = not has_own_behaviour(function)
            if issubclass(function, tuple):
                return is_determined
        rearranges = function in _REARRANGING or getattr(function, "__name__", "") == "<lambda>"
        for position, arg in enumerate(args):
            is_container = position == 0 and function in _KEYED
            for value in (
                _leaves(arg) if not rearranges or (function is operator.getitem and position) else [arg]
            ):
                kind: Any = type(value)
                if self._is_deferred(value):
                    self.read("contents", value, "")
                elif id(value) in self.fingerprints.opaque:
                    by_identity = function in _BY_EQUALITY and kind.__eq__ is object.__eq__
                    is_determined &= by_identity and not (is_container and value is arg)
                elif not is_library(kind):
                    is_determined &= not has_own_behaviour(kind)
        return is_determined

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        token = environment.watcher.set(self)
        try:
            yield
        finally:
            environment.watcher.reset(token)

    def repeat(self, reads: Sequence[Sequence[Any]]) -> None:
        """Repeats an earlier compile's reads. Reads that do not fit this program lead to an unused key."""
        for how, number, name in reads:
            with contextlib.suppress(Exception):
                self.read(how, self.fingerprints.objects[number], name)


def _leaves(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, tuple | list | set | frozenset | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaves(item)
