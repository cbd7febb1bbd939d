"""The keys that say which calls share a tuned choice: a quick one for this process, and one for the cache."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from inbounds.language.function import Function
from inbounds.runtime.backends import HOST
from inbounds.runtime.cache import store
from inbounds.runtime.cache.fingerprint import Fingerprints
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.launch.arguments import ALWAYS_CONSTANT
from inbounds.runtime.launch.kernel import Kernel
from inbounds.runtime.launch.partitions import Partition
from inbounds.runtime.memory.buffers import describe
from inbounds.runtime.memory.device_array import DeviceArray
from inbounds.runtime.memory.ragged import Pack
from inbounds.support.settings import settings

Reader = Callable[[Any], Hashable]


def _parts(value: Any) -> list[Any] | None:
    """Returns the items of a container, or None for anything else. Structs and partitions are dataclasses."""
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.values())
    if dataclasses.is_dataclass(value) and not isinstance(value, (Buffer, *ALWAYS_CONSTANT)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return None


def buffers_in(value: Any) -> Iterator[Buffer]:
    """Yields the arrays in an argument, at any depth."""
    if isinstance(value, Pack):
        yield from value._items.buffers
    elif (parts := _parts(value)) is not None:
        for part in parts:
            yield from buffers_in(part)
    elif not isinstance(value, (int, float, np.generic, *ALWAYS_CONSTANT)):
        try:
            yield describe(value)
        except TypeError:
            return


def _argument_key(value: Any, exact: bool) -> Hashable:
    """Returns what matters about an argument, whichever library owns it. Numbers count only by their type."""
    if isinstance(value, (bool, *ALWAYS_CONSTANT)):
        return value
    if isinstance(value, Pack):
        return "list", exact and len(value), (value.device, value.dtype)
    if isinstance(value, Partition):
        return "partition", value.tile_shape, _argument_key(value.array, exact)
    if isinstance(value, list):
        return "list", exact and len(value), *(_argument_key(item, False) for item in value[:1])
    if (parts := _parts(value)) is not None:
        return tuple(_argument_key(part, exact) for part in parts)
    for array in buffers_in(value):
        return array.device.name, array.dtype, *((array.shape, array.strides) if exact else ())
    return type(value).__qualname__


def _reader(kind: type, exact: bool) -> Reader:
    """Returns a function that distinguishes all that `_argument_key` does, faster for the usual types."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    sizes = ("shape", "strides") * exact
    if kind in (int, float):
        return type
    if issubclass(kind, np.ndarray):
        return operator.attrgetter("dtype", *sizes)
    if kind is DeviceArray:
        return operator.attrgetter("_allocation.device", "_dtype", *(f"_{name}" for name in sizes))
    if cupy and issubclass(kind, cupy.ndarray):
        return operator.attrgetter("data.device_id", "dtype", *sizes)
    if torch and issubclass(kind, torch.Tensor):
        return lambda tensor: (tensor.get_device(), tensor.dtype, exact and (tensor.shape, tensor.stride()))
    return functools.partial(_argument_key, exact=exact)


class _Readers(dict[type, Reader]):
    def __init__(self, exact: bool) -> None:
        self.exact = exact

    def __missing__(self, kind: type) -> Reader:
        return self.setdefault(kind, _reader(kind, self.exact))


_READERS = _Readers(False), _Readers(True)


def call_key(args: tuple[Any, ...], keywords: dict[str, Any], exact: bool) -> Hashable:
    """Returns a key for this process. If it is `exact`, it includes the arrays' shapes and strides."""
    readers = _READERS[exact]
    return *[readers[type(value)](value) for value in (*args, *keywords.values())], *keywords


def cache_key(function: Any, candidates: Any, named: Mapping[str, Any], sizes: Hashable, exact: bool) -> str:
    """Returns the name of the cache entry that holds the choice for a call."""
    devices = dict.fromkeys(buffer.device for buffer in buffers_in(named))
    kinds = [(name, _argument_key(value, exact)) for name, value in named.items()]
    fingerprint = Fingerprints().of((candidates, kinds, sizes, settings.checks))
    roots = function, *(tuple(each.values()) for each in candidates)
    return store.key(
        "choice", fingerprint, *(device.model for device in devices or [HOST]), *_sources(roots, {})
    )


def _sources(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    """Yields the text of the kernels, constants and functions of its own module that a function names.

    Missing one can only leave a stale choice, which costs speed and not correctness.
    """
    if isinstance(value, int | float | str):
        yield repr(value)
    elif id(value) not in seen:
        seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            yield "".join(Function(value, {}).own_lines) or value.__code__.co_code.hex()
        for each in _named_by(value):
            yield from _sources(each, seen)


def _named_by(value: Any) -> list[Any]:
    if isinstance(value, Kernel | Function):
        return [vars(value)["__wrapped__"]]
    if isinstance(value, functools.partial):
        return [value.func, value.args]
    if not isinstance(value, types.FunctionType):
        return list(value) if isinstance(value, tuple) else []
    names = value.__code__.co_names
    found = [*Function(value, {}).closure().values(), *map(value.__globals__.get, names)]
    modules = [vars(each) for each in found if type(each) is types.ModuleType]
    found += [module.get(name) for module in modules for name in names]
    return [each for each in found if not inspect.isfunction(each) or each.__module__ == value.__module__]
