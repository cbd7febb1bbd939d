"""Tells `torch.compile` how to trace our functions and objects, without importing torch."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

# A graph holds only numbers, strings and tensors, so it names other objects by their positions in this list.
graph_objects: list[Any] = []


def graph_key(value: Any) -> int:
    """Returns the position of an object in `graph_objects`, and adds it if it is new."""
    if not any(each is value for each in graph_objects):
        graph_objects.append(value)
    return next(key for key, each in enumerate(graph_objects) if each is value)


class GraphConstant:
    """The base of the objects that a graph names by their keys.

    Dynamo in torch 2.11 refuses such an object as the argument of a function with a constant result, but
    accepts it as the `self` of such a method.
    """

    __slots__ = ()

    def _graph_key(self) -> int:
        return graph_key(self)

    vars(_graph_key)["_dynamo_marked_constant"] = True  # This is what `assume_constant_result` does.


class HostFunction(GraphConstant):
    """A function, the names of its parameters, and the names of those whose arrays it writes."""

    def __init__(self, function: Callable[..., None], written: tuple[str, ...]) -> None:
        self.function, self.written = function, written
        self.names = tuple(inspect.signature(function).parameters)
        for name in written:
            if name not in self.names:
                raise TypeError(f"`{function.__name__}` has no parameter `{name}`")

    def __call__(self, /, *args: Any, **keywords: Any) -> None:
        self.function(*args, **keywords)


def traced_as(substitute: Callable[..., Any]) -> Callable[[F], F]:
    """Dynamo follows this attribute, which needs no import of torch and costs a plain call nothing."""

    def decorate(function: F) -> F:
        vars(function)["_torchdynamo_inline"] = substitute
        return function

    return decorate
