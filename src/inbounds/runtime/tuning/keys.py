"""Which calls share a choice: a quick key for this process, and the name of an entry in the cache."""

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

from inbounds.codegen.cpu import native
from inbounds.language.function import Function
from inbounds.runtime.cache import store
from inbounds.runtime.cache.fingerprint import Fingerprints
from inbounds.runtime.device.registry import Device, name_of
from inbounds.runtime.launch.arguments import ALWAYS_CONSTANT
from inbounds.runtime.launch.kernel import Kernel
from inbounds.runtime.launch.partitions import Partition
from inbounds.runtime.memory.buffers import Buffer, describe
from inbounds.runtime.memory.device_array import DeviceArray
from inbounds.runtime.memory.ragged import Pack
from inbounds.support.settings import settings

Reader = Callable[[Any], Hashable]


def _parts(value: Any) -> list[Any] | None:
    """What a container holds. Structs and partitions are dataclasses."""
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.values())
    if dataclasses.is_dataclass(value) and not isinstance(value, (Buffer, *ALWAYS_CONSTANT)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return None


def buffers_in(value: Any) -> Iterator[Buffer]:
    """The arrays in an argument, however deep."""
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


def _kind(value: Any, exact: bool) -> Hashable:
    """All that counts of an argument, whichever library owns it. Numbers count only by their type."""
    if isinstance(value, (bool, *ALWAYS_CONSTANT)):
        return value
    if isinstance(value, Pack):
        return "list", exact and len(value), (value.device, value.dtype)
    if isinstance(value, Partition):
        return "partition", value.tile_shape, _kind(value.array, exact)
    if isinstance(value, list):
        return "list", exact and len(value), *(_kind(item, False) for item in value[:1])
    if (parts := _parts(value)) is not None:
        return tuple(_kind(part, exact) for part in parts)
    for array in buffers_in(value):
        return name_of(array.device), array.dtype, *((array.shape, array.strides) if exact else ())
    return type(value).__qualname__


def _reader(kind: type, exact: bool) -> Reader:
    """A function that tells apart all that `_kind` does, in less time for the usual types."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    sizes = ("shape", "strides") * exact
    if kind in (int, float):
        return type
    if issubclass(kind, np.ndarray):
        return operator.attrgetter("dtype", *sizes)
    if kind is DeviceArray:
        return operator.attrgetter("_allocation.gpu", "_dtype", *(f"_{name}" for name in sizes))
    if cupy and issubclass(kind, cupy.ndarray):
        return operator.attrgetter("data.device_id", "dtype", *sizes)
    if torch and issubclass(kind, torch.Tensor):
        return lambda tensor: (tensor.get_device(), tensor.dtype, exact and (tensor.shape, tensor.stride()))
    return functools.partial(_kind, exact=exact)


class _Readers(dict[type, Reader]):
    def __init__(self, exact: bool) -> None:
        self.exact = exact

    def __missing__(self, kind: type) -> Reader:
        return self.setdefault(kind, _reader(kind, self.exact))


_READERS = _Readers(False), _Readers(True)


def quick(args: tuple[Any, ...], keywords: dict[str, Any], exact: bool) -> Hashable:
    readers = _READERS[exact]
    return *[readers[type(value)](value) for value in (*args, *keywords.values())], *keywords


def entry(function: Any, candidates: Any, named: Mapping[str, Any], sizes: Hashable, exact: bool) -> str:
    devices = dict.fromkeys(buffer.device for buffer in buffers_in(named))
    kinds = [(name, _kind(value, exact)) for name, value in named.items()]
    facts = Fingerprints().of((candidates, kinds, sizes, settings.checks))
    roots = function, *(tuple(each.values()) for each in candidates)
    return store.key("choice", facts, *map(_model, devices or [None]), *_sources(roots, {}))


def _model(device: Device) -> str:
    return device.description if device else f"{native.target()} {settings.cpu_threads}"


def _sources(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    """The kernels, constants and functions of its module that a function names. A miss costs only speed."""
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
