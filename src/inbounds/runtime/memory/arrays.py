"""Making arrays on any device, and reporting and releasing the memory of the pools."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from inbounds.runtime.device import registry, scope, streams
from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.allocation import Allocation
from inbounds.runtime.device.interface import ALIGNMENT, Device, Queue
from inbounds.runtime.device.strides import Shape
from inbounds.runtime.memory.buffers import describe
from inbounds.runtime.memory.device_array import DeviceArray, numpy_dtype


class HostArray(np.ndarray[Any, Any]):
    """A NumPy array that also has `.numpy()`, so that the same code serves every device."""

    def numpy(self) -> np.ndarray[Any, Any]:
        scope.refuse_in_graph("read an array back")
        return self.view(np.ndarray)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


class ArrayInfo(NamedTuple):
    """An array's layout and device. The strides are in bytes."""

    shape: Shape
    dtype: np.dtype[Any]
    device: str
    strides: Shape


def array_info(array: Any) -> ArrayInfo:
    """Describes an array of any library. Raises TypeError for anything that is not an array."""
    buffer = describe(array)
    return ArrayInfo(buffer.shape, buffer.dtype, buffer.device.name, buffer.strides)


def _negative_extent(shape: Shape) -> ValueError:
    return ValueError(f"the shape {shape} has a negative extent")


def new_array(queue: Queue, shape: Any, dtype: Any, zeroed: bool = False) -> Any:
    """Returns a contiguous array on a queue's device, for the work that is put on that queue from now on."""
    shape, dtype = layout.as_shape(shape), numpy_dtype(dtype)
    if shape and min(shape) < 0:
        raise _negative_extent(shape)
    memory = queue.device.allocate(queue, math.prod(shape) * dtype.itemsize, zeroed)
    if isinstance(memory, Allocation):
        return DeviceArray(memory, memory.block.address, shape, layout.dense(shape, dtype.itemsize), dtype)
    return HostArray(shape, dtype, memory, -layout.address_of(memory) % ALIGNMENT)


def empty(shape: Any, dtype: Any, device: object = "cpu") -> Any:
    """Returns an uninitialised contiguous array: a NumPy array on the CPU, else a `DeviceArray`."""
    if scope.current().graph:
        scope.refuse_allocation()
    return new_array(scope.current_queue(registry.resolve(device)), shape, dtype)


def zeros(shape: Any, dtype: Any, device: object = "cpu") -> Any:
    """Returns a contiguous array of zeros: a NumPy array on the CPU, else a `DeviceArray`."""
    if scope.current().graph:
        scope.refuse_allocation()
    return new_array(scope.current_queue(registry.resolve(device)), shape, dtype, zeroed=True)


def _pinning_device() -> Device:
    """Returns the enclosing stream's GPU, else the first that is in use, else the first that works."""
    if (enclosing := scope.enclosing_device()) and not enclosing.features.host_memory:
        return enclosing
    for backend in registry.ACCELERATORS:
        if in_use := backend.devices_in_use():
            return in_use[0]
    preferred = (backend for backend in registry.ACCELERATORS if backend.is_preferred())
    return next(preferred, registry.ACCELERATORS[0]).device(0)


def pinned(shape: Any, dtype: Any, device: object = None) -> Any:
    """Returns a NumPy array in page-locked memory, with unspecified contents. It needs a GPU.

    The memory is for copies to and from `device`, which only a program with several back ends need name.
    """
    scope.refuse_allocation()
    shape, dtype = layout.as_shape(shape), numpy_dtype(dtype)
    if shape and min(shape) < 0:
        raise _negative_extent(shape)
    target = _pinning_device() if device is None else registry.resolve(device)
    return HostArray(shape, dtype, target.allocate_pinned(math.prod(shape) * dtype.itemsize))


class MemoryUsage(NamedTuple):
    """The bytes that a device's arrays use, that its pool has reserved, and that are pinned on the host."""

    used: int
    reserved: int
    pinned: int


def memory_usage(device: object = "cuda") -> MemoryUsage:
    """Waits for a device, and returns what this process's pools hold. The CPU pools only large arrays."""
    resolved = registry.resolve(device)
    streams.synchronize(device)
    return MemoryUsage(*resolved.memory_usage(), sum(each.pinned_bytes() for each in registry.ACCELERATORS))


def release_memory() -> None:
    """Waits for the GPUs, and returns the pools' unused memory to the system."""
    scope.refuse_in_graph("release memory")
    for backend in registry.BACKENDS.values():
        for device in backend.devices_in_use():
            device.release_memory()
