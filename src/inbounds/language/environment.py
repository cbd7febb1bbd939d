"""All that a compile reads from the surrounding program passes through here, so that it can be watched."""

from __future__ import annotations

import contextvars
import operator
from collections.abc import Callable
from typing import Any, Protocol


def _contents(container: Any, _: str) -> tuple[Any, ...]:
    """Everything in a dict or a NumPy array."""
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


class Watcher(Protocol):
    def read(self, how: str, owner: Any, name: str) -> Any: ...

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...


watcher: contextvars.ContextVar[Watcher | None] = contextvars.ContextVar("watcher", default=None)


def read(how: str, owner: Any, name: str = "") -> Any:
    watching = watcher.get()
    return watching.read(how, owner, name) if watching else READERS[how](owner, name)


def call(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Has Python evaluate an operation on constants."""
    if function is getattr and len(args) in (2, 3) and isinstance(args[1], str) and not keywords:
        try:
            return read("attribute", args[0], args[1])
        except AttributeError:
            if len(args) == 2:
                raise
            return args[2]
    watching = watcher.get()
    return watching.call(function, args, keywords) if watching else function(*args, **keywords)
