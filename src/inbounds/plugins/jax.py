"""The JAX plug-in: functions that launch kernels, as operations that `jax.jit` can hold."""

from __future__ import annotations

import ctypes
import functools
import inspect
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

import inbounds as ib
from inbounds.plugins.outputs import output_factories

__all__ = ["custom_op"]

_DLPACK_CPU = 1
_capsule_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def custom_op(outputs: Mapping[str, str | Callable[..., Any]]) -> Callable[[Callable[..., object]], Any]:
    """Make a JAX function from a function whose launches fill its outputs.

    `outputs` says which parameters those are. For each it has the name of an input to make it like, or a
    function of some inputs that gives a `jax.ShapeDtypeStruct`, or an array for the output to start as.
    The result takes the other parameters, and returns the outputs.
    """

    def decorate(function: Callable[..., object]) -> Any:
        parameters = inspect.signature(function).parameters
        factories = output_factories(function.__name__, outputs, parameters, _like)
        signature = inspect.Signature([each for name, each in parameters.items() if name not in outputs])

        @functools.wraps(function)
        def operation(*args: Any, **keywords: Any) -> Any:
            bound = signature.bind(*args, **keywords)
            bound.apply_defaults()
            declared = {name: make(bound.arguments) for name, make in factories.items()}
            results = _call(function, dict(bound.arguments), declared)
            return tuple(results) if len(results) > 1 else results[0]

        vars(operation)["__signature__"] = signature
        return operation

    return decorate


def _like(array: Any) -> Any:
    return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(array.dtype))


def _is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray)


def _call(function: Callable[..., object], inputs: dict[str, Any], outputs: dict[str, Any]) -> Any:
    for name, output in outputs.items():
        if not (_is_array(output) or isinstance(output, jax.ShapeDtypeStruct)):
            raise TypeError(f"output `{name}` needs a `jax.ShapeDtypeStruct` or an array, not {output!r}")
    leaves, tree = jax.tree.flatten(inputs)
    constants = tuple(None if _is_array(leaf) else leaf for leaf in leaves)
    callback = _Callback(function, tuple(outputs), tree, tuple(map(_key, constants)), constants)
    arrays, aliases = list(filter(_is_array, leaves)), {}
    for position, output in enumerate(outputs.values()):
        if _is_array(output):
            aliases[len(arrays)] = position
            arrays.append(output)
    types = [_like(output) for output in outputs.values()]
    return buffer_callback(callback, types, vmap_method="sequential", input_output_aliases=aliases)(*arrays)


def _key(constant: Any) -> Hashable:
    """A key that tells 1 from 1.0, and 0.0 from -0.0."""
    if not isinstance(constant, Hashable):
        raise TypeError(f"a `{type(constant).__name__}` is neither an array nor hashable; pass its parts")
    return type(constant), repr(constant) if isinstance(constant, float | complex | np.generic) else constant


@dataclass(frozen=True)
class _Callback:
    """What XLA calls with its buffers. It compares by value, so that JAX compiles it once outside `jit`."""

    function: Callable[..., object]
    outputs: tuple[str, ...]
    tree: Any
    keys: tuple[Hashable, ...]
    constants: tuple[Any, ...] = field(compare=False)  # The leaves of the inputs, with None for each array.

    def __call__(self, context: Any, results: list[Any], *buffers: Any) -> None:
        arrays = (_array(context, each, writable=False) for each in buffers)
        inputs = self.tree.unflatten([next(arrays) if each is None else each for each in self.constants])
        outputs = (_array(context, each, writable=True) for each in results)
        self.function(**inputs, **dict(zip(self.outputs, outputs, strict=True)))


def _array(context: Any, buffer: Any, writable: bool) -> Any:
    """One of XLA's buffers as an argument for a launch, which refuses to write one that is an input."""
    if buffer.__dlpack_device__()[0] == _DLPACK_CPU:
        array = np.asarray(buffer)
        if not writable:
            array.flags.writeable = False
        return array
    return _GpuBuffer(buffer, context.stream, writable)


def _address(buffer: Any) -> int:
    """The first field of a DLPack tensor. XLA's own CUDA array interface refuses 8-bit floats."""
    capsule = buffer.__dlpack__()
    return ctypes.c_uint64.from_address(_capsule_contents(capsule, b"dltensor")).value


class _GpuBuffer:
    """One of XLA's buffers on a GPU. A launch joins the stream that its CUDA array interface names."""

    def __init__(self, buffer: Any, stream: int, writable: bool) -> None:
        self.shape, self.dtype = tuple(buffer.shape), buffer.dtype
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.device = f"cuda:{buffer.__dlpack_device__()[1]}"
        storage = ib.empty(0, self.dtype).dtype  # The interface has no name for bfloat16.
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": self.shape,
            "typestr": storage.str,
            "descr": storage.descr,
            "data": (_address(buffer), not writable),
            "stream": stream or 1,  # The interface calls the default stream 1.
        }

    def __len__(self) -> int:
        return int(self.shape[0])
