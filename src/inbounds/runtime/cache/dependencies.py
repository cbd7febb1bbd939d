"""What one compile read from the program round its kernel: globals, attributes, helpers' source.

Which reads happen depends on their results, so they are recorded as a script. Another process plays the
script against its own objects; if every result is the same, so would the compile be. Within a
process, each launch tests the reads' `Bindings`.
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

Step = tuple[str, int, str | int]  # how, the owner's number, the name or key

_KEYED = (operator.contains, operator.getitem)
_BY_EQUALITY = (operator.eq, operator.ne, *_KEYED)
_REARRANGING = (operator.getitem, operator.add, operator.mul, len)


class Reads:
    def __init__(self, function: Function, signature: Any, earlier: Reads | None = None) -> None:
        """A read that `earlier` made gives what it gave then, so that all variants see the same values."""
        self.prints, self.bindings, self.earlier = Fingerprints(DEFERRED), Bindings(), earlier
        self.script: list[Step] = []
        self.values: dict[Step, Any] = {}
        self.functions: list[Function] = []  # those whose source was read
        self.is_complete = True  # nothing happened that a script cannot repeat
        self.results: list[str] = []
        self._add(function)
        self._add(signature)
        self.read("definition", function, "")
        self.script.clear()
        self.index_key = store.key("index", *self.results)

    def _add(self, value: Any) -> None:
        seen = len(self.prints.objects)
        try:
            self.results.append(self.prints.of(value))
        except Exception:  # such as a struct that the kernel never uses, whose annotations are broken
            self.is_complete = False
        for each in self.prints.objects[seen:]:
            self.bindings.add_object(each)

    @property
    def key(self) -> str:
        return store.key("kernel", repr(self.script), *self.results)

    def read(self, how: str, owner: Any, name: Any) -> Any:
        number, memo = self.prints.numbers.get(id(owner)), (how, id(owner), name)
        if number is None:
            is_part = name in getattr(
                owner, "_fields", ("name", "value") if isinstance(owner, enum.Enum) else ()
            )
            if how == "attribute" and (is_part or is_library(type(owner))):
                return getattr(owner, name)
            self.is_complete = False
        if memo not in self.values:
            if number is not None:
                self.script.append((how, number, name))
            try:
                # Python computes on the container itself, so its contents must be those of today.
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
        """Has Python compute something, as each launch will too unless the result follows from the reads."""
        if args and self._is_deferred(container := args[0]):
            if function is len:
                return self.read("length", container, "")
            if function in _KEYED and type(container) is dict and type(args[1]) in (str, int):
                part = {}
                with contextlib.suppress(KeyError):
                    part[args[1]] = self.read("item", *args)
                return function(part, args[1])
        if self._follows(function, [*args, *keywords.values()]):
            return function(*args, **keywords)
        self.is_complete = False
        function = functools.partial(function, **keywords) if keywords else function
        self._add(result := function(*args))
        self.bindings.add_call(function, args, result)
        return result

    def _is_deferred(self, value: Any) -> bool:
        return type(value) in DEFERRED and id(value) in self.prints.numbers

    def _follows(self, function: Callable[..., Any], args: Sequence[Any]) -> bool:
        """Whether a call's result follows from the reads, to which it adds those of the containers."""
        follows = True
        if isinstance(function, type) and not is_library(function):
            follows = not has_own_behaviour(function)
            if issubclass(function, tuple):
                return follows
        rearranges = function in _REARRANGING or getattr(function, "__name__", "") == "<lambda>"
        for position, arg in enumerate(args):
            is_container = position == 0 and function in _KEYED
            for value in (
                _leaves(arg) if not rearranges or (function is operator.getitem and position) else [arg]
            ):
                kind: Any = type(value)
                if self._is_deferred(value):
                    self.read("contents", value, "")
                elif id(value) in self.prints.opaque:
                    by_identity = function in _BY_EQUALITY and kind.__eq__ is object.__eq__
                    follows &= by_identity and not (is_container and value is arg)
                elif not is_library(kind):
                    follows &= not has_own_behaviour(kind)
        return follows

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        token = environment.watcher.set(self)
        try:
            yield
        finally:
            environment.watcher.reset(token)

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
