"""Reads of the Python environment during a compile: globals, closures, attributes and annotations.

Every such read goes through this module, so that the kernel cache can record what a kernel depends on.
"""

from __future__ import annotations

import contextvars
import operator
from collections.abc import Callable
from typing import Any, Protocol


def _contents(container: Any, _: str) -> tuple[Any, ...]:
    """The whole contents of a dict or a NumPy array, as a tuple."""
    if isinstance(container, dict):
        return tuple(container.items())
    elements = tuple(container.flat) if container.dtype.hasobject else container.tobytes()
    return container.dtype, container.shape, elements


READERS: dict[str, Callable[[Any, Any], Any]] = {
    "attribute": getattr,
    "name": lambda function, name: function.lookup(name),
    "annotation": lambda function, text: function.evaluate(text),
    "definition": lambda function, _: function.definition(),
    "item": operator.getitem,
    "length": lambda container, _: len(container),
    "contents": _contents,
}


class ReadObserver(Protocol):
    """Performs and records the reads and constant calls of one compile."""

    def read(self, how: str, owner: Any, name: str) -> Any: ...

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...


watcher: contextvars.ContextVar[ReadObserver | None] = contextvars.ContextVar("watcher", default=None)


def read(how: str, owner: Any, name: str = "") -> Any:
    """Reads a value with the reader named `how`, and lets the observer record it."""
    watching = watcher.get()
    return watching.read(how, owner, name) if watching else READERS[how](owner, name)


def call(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Evaluates a call on compile-time constants in Python, and lets the observer record it."""
    if function is getattr and len(args) in (2, 3) and isinstance(args[1], str) and not keywords:
        try:
            return read("attribute", args[0], args[1])
        except AttributeError:
            if len(args) == 2:
                raise
            return args[2]
    watching = watcher.get()
    return watching.call(function, args, keywords) if watching else function(*args, **keywords)
