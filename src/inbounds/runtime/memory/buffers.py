"""Finding out where an array's memory is, whichever library owns it."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from inbounds.language.table import Table
from inbounds.runtime.backends.cuda import driver
from inbounds.runtime.backends.cuda import queue as queues
from inbounds.runtime.backends.cuda.driver import Gpu
from inbounds.runtime.backends.cuda.queue import Queue
from inbounds.runtime.device import scope, streams
from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.registry import Device
from inbounds.runtime.device.strides import Shape
from inbounds.runtime.memory import dlpack, owners, torch_tensors
from inbounds.runtime.memory.device_array import DeviceArray
from inbounds.support.errors import LaunchError


@dataclass(slots=True)
class Buffer:
    """A snapshot of an array. `owner` keeps its memory alive, and is an `Allocation` if that is ours."""

    address: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    readonly: bool
    owner: object
    device: Device = None
    queue: Queue | None = None  # the stream on which another library is using it
    library: Callable[[Gpu], Queue] | None = None  # which finds that stream again, if it can change
    storage: tuple[int, int] | None = None  # the address and size of an owner that can be resized
    tensor: Any = None  # the torch tensor whose version a write increments
    is_copy: bool = False  # which its library made for us, and which is therefore read-only

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def span(self) -> tuple[int, int]:
        return layout.span(self.address, self.shape, self.strides, self.dtype.itemsize)

    @property
    def is_dense(self) -> bool:
        return layout.is_dense(self.shape, self.strides, self.dtype.itemsize)

    def host_array(self) -> np.ndarray[Any, Any]:
        assert self.device is None
        if isinstance(self.owner, np.ndarray):
            return self.owner
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        contents = dlpack.Contents(self.address, self.shape, self.strides, self.dtype, self.readonly)
        base = self.owner if self.tensor is None else owners.TensorBase(self.tensor, self.owner)
        return np.asarray(dlpack.Described(contents, base)).view(self.dtype)


def describe(value: Any) -> Buffer:
    """Raises TypeError, with the cause, for anything that is not an array that we can use.

    Raises LaunchError for an array whose elements are not all in its owner's memory.
    """
    if issubclass(type(value), np.ndarray):  # not `isinstance`, which a proxy passes too
        address, flags = layout.address_of(value), value.flags
        buffer = Buffer(address, value.shape, value.strides, value.dtype, not flags.writeable, value)
        if value.base is not None:
            low, high = (address, address + value.nbytes) if flags.forc else buffer.span
            buffer.tensor = owners.verify_view(value, low, high)
        return buffer
    if isinstance(value, DeviceArray):
        owner = value._allocation
        return Buffer(value._address, value._shape, value._strides, value._dtype, False, owner, owner.gpu)
    if isinstance(value, Buffer):
        return value
    if isinstance(value, Table):
        return describe(value.array)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _of_torch(torch, value)
    if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        return _of_cupy(value)
    if (interface := _cuda_interface(value)) is not None:
        return _of_interface(value, interface)
    if hasattr(value, "__dlpack__"):
        return _of_dlpack(value)
    try:
        return describe(np.asarray(memoryview(value)))
    except (TypeError, ValueError, NotImplementedError):
        raise TypeError(f"a `{type(value).__name__}` is not an array") from None


def _of_torch(torch: Any, tensor: Any) -> Buffer:
    # The owner is the storage, because `set_` and `.data =` can take the memory away from the tensor itself.
    storage, start = torch_tensors.storage_of(torch, tensor)
    address, shape, dtype = tensor.data_ptr(), tuple(tensor.shape), torch_tensors.numpy_dtype(tensor.dtype)
    itemsize, nbytes = dtype.itemsize, len(storage)
    strides = tuple([stride * itemsize for stride in tensor.stride()])
    # A tensor that fills a part of its storage exactly, as most do, needs no other test.
    end = address + tensor.nbytes
    if not (
        0 < start <= address < end <= start + nbytes and tensor.is_contiguous() and sum(strides) >> 63 == 0
    ):
        low, high = owners.verify_layout(address, shape, strides, itemsize)
        owners.verify_span(low, high, start, start + nbytes, "its storage")
    buffer = Buffer(address, shape, strides, dtype, False, storage, None, None, None, (start, nbytes), tensor)
    if tensor.is_cuda:
        buffer.device = driver.gpu(tensor.get_device())
        buffer.queue, buffer.library = streams.torch_queue(buffer.device), streams.torch_queue
    return buffer


def _of_cupy(array: Any) -> Buffer:
    address, shape, strides, dtype = array.data.ptr, array.shape, array.strides, array.dtype
    owners.verify_cupy(array, *owners.verify_layout(address, shape, strides, dtype.itemsize))
    gpu = driver.gpu(array.device.id)
    queue = streams.cupy_queue(gpu)
    return Buffer(address, shape, strides, dtype, False, array, gpu, queue, streams.cupy_queue)


def _cuda_interface(value: Any) -> dict[str, Any] | None:
    try:
        return dict(value.__cuda_array_interface__)
    except (AttributeError, RuntimeError, TypeError):  # JAX raises for what only DLPack can describe
        return None


def _of_interface(value: Any, interface: dict[str, Any]) -> Buffer:
    if interface.get("mask") is not None:
        raise TypeError("a masked device array cannot be used")
    (address, readonly), shape = interface["data"], layout.as_shape(interface["shape"])
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and "descr" in interface:
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    strides = layout.as_shape(interface.get("strides") or layout.dense(shape, dtype.itemsize))
    if len(strides) != len(shape):
        raise LaunchError(f"the array's shape {shape} and strides {strides} differ in length")
    address = operator.index(address or 0)
    owners.verify_span(*owners.verify_layout(address, shape, strides, dtype.itemsize), *owners.ANYWHERE)
    gpu = driver.gpu(0)
    if address:
        attribute = gpu.api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, ordinal = gpu.attempt("cuPointerGetAttribute", attribute, address)
        if status == gpu.api.CUresult.CUDA_ERROR_INVALID_VALUE:
            raise LaunchError(f"the array's address {address:#x} is not in any memory that CUDA knows")
        gpu.check("cuPointerGetAttribute", status)
        gpu = driver.gpu(int(ordinal))
    handle = interface.get("stream")
    return Buffer(
        address, shape, strides, dtype, readonly, value, gpu, handle and queues.queue_for(gpu, handle, value)
    )


def _of_dlpack(value: Any) -> Buffer:
    device = value.__dlpack_device__()
    gpu = None if (ordinal := dlpack.place_of(*device)) is None else driver.gpu(ordinal)
    queue = streams.current_queue(gpu) if gpu else None
    contents, capsule = dlpack.request(value, device, (queue.handle or 1) if queue else None)
    low, high = owners.verify_layout(*contents[:3], contents.dtype.itemsize)
    owners.verify_span(low, high, *owners.ANYWHERE)
    if contents.is_copy and (graph := scope.recording()) and not graph.allocates:
        raise TypeError("its library exports only a copy of it, so a replay would not see its changes")
    immutable = type(value).__module__.startswith("jax")  # its capsules do not say so
    readonly = contents.readonly or contents.is_copy or immutable
    return Buffer(*contents[:4], readonly, capsule, gpu, queue, is_copy=contents.is_copy)
