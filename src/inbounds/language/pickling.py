"""Makes a decorated function pickle as a plain one does: by name, or with cloudpickle by value if need be.

An object cannot tell which pickler is running, so it hands over two plain functions, and the pickler chooses
how to store them. Their qualified names go through the decorated function, as in `blur._anchor`.
"""

from __future__ import annotations

import types
import weakref
from typing import Any

from inbounds.support.lazy import lazy

_owners: weakref.WeakKeyDictionary[Any, weakref.ref[Picklable]] = weakref.WeakKeyDictionary()


class Picklable:
    __wrapped__: Any

    def _state(self) -> dict[str, Any]:
        """The state that `_restore` needs besides the function, and another process could not look up."""
        raise NotImplementedError

    def _restore(self, python: Any, **state: Any) -> None:
        raise NotImplementedError

    @lazy
    def _anchor(self) -> Any:
        """An empty function by which unpickling finds this object, if the process already has it.

        It refers to nothing, so it unpickles completely even where helpers and structs refer to each other.
        """
        anchor = self._named(types.FunctionType(_nothing.__code__, {}), "_anchor")
        _owners[anchor] = weakref.ref(self)
        return anchor

    @lazy
    def _twin(self) -> Any:
        """A plain copy of the wrapped function, which carries `_state` as its attributes."""
        python = self.__wrapped__
        twin = types.FunctionType(
            python.__code__, python.__globals__, python.__name__, python.__defaults__, python.__closure__
        )
        twin.__kwdefaults__, twin.__doc__ = python.__kwdefaults__, python.__doc__
        vars(twin).update(self._state())
        return self._named(twin, "_twin")

    def _named(self, function: Any, attribute: str) -> Any:
        function.__module__ = self.__wrapped__.__module__
        function.__qualname__ = f"{self.__wrapped__.__qualname__}.{attribute}"
        return function

    def __reduce__(self) -> str | tuple[Any, ...]:
        if not isinstance(self.__wrapped__, types.FunctionType):
            return str(self.__wrapped__.__qualname__)
        return _found_or_blank, (type(self), self._anchor), self._twin

    def __setstate__(self, twin: Any) -> None:
        if not vars(self):
            state, twin.__dict__ = twin.__dict__, {}
            twin.__qualname__ = twin.__qualname__.removesuffix("._twin")
            self._restore(twin, **state)


def _nothing() -> None:
    pass


def _found_or_blank(cls: type[Picklable], anchor: Any) -> Picklable:
    owner = _owners[anchor]() if anchor in _owners else None
    return cls.__new__(cls) if owner is None else owner
