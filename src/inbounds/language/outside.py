"""All that a compile reads from the surrounding program passes through here, so that the cache can watch."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, Protocol

READERS: dict[str, Callable[[Any, str], Any]] = {
    "attribute": getattr,
    "name": lambda function, name: function.lookup(name),
    "annotation": lambda function, text: function.evaluate(text),
    "definition": lambda function, _: function.definition(),
}


class Watcher(Protocol):
    def read(self, how: str, owner: Any, name: str) -> Any: ...

    def note(self, function: Callable[..., Any], args: Sequence[Any]) -> None: ...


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
    if watching := watcher.get():
        watching.note(function, [*args, *keywords.values()])
    return function(*args, **keywords)
