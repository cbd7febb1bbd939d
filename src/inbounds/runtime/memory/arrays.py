"""Making arrays on any device."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from inbounds.runtime.backends.cpu import host_pool
from inbounds.runtime.backends.cuda import driver, memory, staging
from inbounds.runtime.backends.cuda.memory import Allocation
from inbounds.runtime.backends.cuda.queue import Queue
from inbounds.runtime.device import registry, scope, streams
from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.strides import Shape
from inbounds.runtime.memory.buffers import describe
from inbounds.runtime.memory.device_array import DeviceArray, numpy_dtype

_ALIGNMENT = 64


class HostArray(np.ndarray[Any, Any]):
    """A NumPy array that also has `.numpy()`, so that the same code serves every device."""

    def numpy(self) -> np.ndarray[Any, Any]:
        scope.refuse_in_graph("read an array back")
        return self.view(np.ndarray)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array


class ArrayInfo(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    device: str
    strides: Shape  # in bytes


def array_info(array: Any) -> ArrayInfo:
    """Of any library's array. Raises TypeError for anything else."""
    buffer = describe(array)
    return ArrayInfo(buffer.shape, buffer.dtype, registry.name_of(buffer.device), buffer.strides)


def _measure(shape: Any, dtype: Any) -> tuple[Shape, np.dtype[Any], int]:
    shape, dtype = layout.as_shape(shape), numpy_dtype(dtype)
    if shape and min(shape) < 0:
        raise ValueError(f"the shape {shape} has a negative extent")
    return shape, dtype, math.prod(shape) * dtype.itemsize


def _on_host(make: Callable[[int], host_pool.Bytes], shape: Any, dtype: Any) -> HostArray:
    shape, dtype, nbytes = _measure(shape, dtype)
    raw = make(nbytes + _ALIGNMENT)
    return HostArray(shape, dtype, raw, -layout.address_of(raw) % _ALIGNMENT)


def on_queue(queue: Queue, shape: Any, dtype: Any) -> DeviceArray:
    shape, dtype, nbytes = _measure(shape, dtype)
    allocation = Allocation(queue, nbytes)
    return DeviceArray(
        allocation, allocation.block.address, shape, layout.dense(shape, dtype.itemsize), dtype
    )


def empty(shape: Any, dtype: Any, device: object = "cpu") -> Any:
    """A contiguous array with unspecified contents: a NumPy array on the CPU, else a `DeviceArray`."""
    scope.refuse_allocation()
    gpu = registry.resolve(device)
    if not gpu:
        return _on_host(host_pool.empty, shape, dtype)
    return on_queue(streams.current_queue(gpu), shape, dtype)


def zeros(shape: Any, dtype: Any, device: object = "cpu") -> Any:
    """Like `empty`, filled with zeros."""
    scope.refuse_allocation()
    gpu = registry.resolve(device)
    if not gpu:
        return _on_host(host_pool.zeros, shape, dtype)
    queue = streams.current_queue(gpu)
    array = on_queue(queue, shape, dtype)
    if array.nbytes:
        gpu.call("cuMemsetD8Async", array._address, 0, array.nbytes, queue.handle)
    return array


def pinned(shape: Any, dtype: Any) -> Any:
    """A NumPy array in page-locked memory, with unspecified contents. It needs CUDA."""
    scope.refuse_allocation()
    shape, dtype, nbytes = _measure(shape, dtype)
    gpu = next(iter(driver.in_use()), None) or driver.gpu(0)
    return HostArray(shape, dtype, staging.allocate(gpu, nbytes))


class MemoryUsage(NamedTuple):
    """Bytes: of the device's arrays, of its pool with those, and of the pool of pinned host memory."""

    used: int
    reserved: int
    pinned: int


def memory_usage(device: object = "cuda") -> MemoryUsage:
    """What this process's pools hold. It waits for the GPU. The CPU's pool serves only large arrays."""
    gpu = registry.resolve(device)
    streams.synchronize(device)
    if gpu:
        gpu.call("cuCtxSynchronize")  # for the blocks that have just been freed
    used, reserved = memory.usage(gpu) if gpu else host_pool.usage()
    return MemoryUsage(used, reserved, staging.locked_bytes())


def release_memory() -> None:
    """Returns the pools' unused memory to the system. It waits for the GPUs."""
    scope.refuse_in_graph("release memory")
    host_pool.release()
    for gpu in driver.in_use():
        memory.release(gpu)
        staging.release(gpu)
