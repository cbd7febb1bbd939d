"""Finding out where an array's memory is, whichever library owns it."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from inbounds.ir.types import BFLOAT16_STORAGE
from inbounds.language.table import Table
from inbounds.runtime import dlpack, streams
from inbounds.runtime import strides as layout
from inbounds.runtime.cuda import driver
from inbounds.runtime.cuda import queue as queues
from inbounds.runtime.cuda.driver import Gpu
from inbounds.runtime.cuda.queue import Queue
from inbounds.runtime.device_array import DeviceArray
from inbounds.runtime.devices import Device
from inbounds.runtime.strides import Shape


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
        return np.asarray(dlpack.Described(contents, self.owner)).view(self.dtype)


def describe(value: Any) -> Buffer:
    """Raises TypeError, with the cause, for anything that is not an array that we can use."""
    if issubclass(type(value), np.ndarray):  # not `isinstance`, which a proxy passes too
        return Buffer(
            layout.address_of(value),
            value.shape,
            value.strides,
            value.dtype,
            not value.flags.writeable,
            value,
        )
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
        gpu = driver.gpu(value.device.id)
        return Buffer(
            value.data.ptr,
            value.shape,
            value.strides,
            value.dtype,
            False,
            value,
            gpu,
            streams.cupy_queue(gpu),
            streams.cupy_queue,
        )
    if (interface := _cuda_interface(value)) is not None:
        return _of_interface(value, interface)
    if hasattr(value, "__dlpack__"):
        return _of_dlpack(value)
    try:
        return describe(np.asarray(memoryview(value)))
    except (TypeError, ValueError, NotImplementedError):
        raise TypeError(f"a `{type(value).__name__}` is not an array") from None


def _of_torch(torch: Any, tensor: Any) -> Buffer:
    if (
        tensor.layout != torch.strided
        or tensor.is_neg()
        or tensor.is_nested
        or not (tensor.is_cuda or tensor.is_cpu)
    ):
        raise TypeError("only dense tensors on the CPU or on a CUDA device can be used")
    name = str(tensor.dtype).removeprefix("torch.")
    dtype = BFLOAT16_STORAGE if name == "bfloat16" else np.dtype(name)
    strides = tuple([stride * dtype.itemsize for stride in tensor.stride()])
    # The storage, because `set_` and `.data =` can take the memory away from the tensor itself.
    storage = tensor.untyped_storage()
    buffer = Buffer(tensor.data_ptr(), tuple(tensor.shape), strides, dtype, False, storage)
    buffer.storage = storage.data_ptr(), storage.nbytes()
    if tensor.is_cuda:
        buffer.device = driver.gpu(tensor.get_device())
        buffer.queue, buffer.library = streams.torch_queue(buffer.device), streams.torch_queue
    return buffer


def _cuda_interface(value: Any) -> dict[str, Any] | None:
    try:
        return dict(value.__cuda_array_interface__)
    except (AttributeError, RuntimeError, TypeError):  # JAX raises for what only DLPack can describe
        return None


def _of_interface(value: Any, interface: dict[str, Any]) -> Buffer:
    if interface.get("mask") is not None:
        raise TypeError("a masked device array cannot be used")
    (address, readonly), shape = interface["data"], tuple(interface["shape"])
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and "descr" in interface:
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    strides = tuple(interface.get("strides") or layout.dense(shape, dtype.itemsize))
    gpu = driver.gpu(0)
    if address:
        attribute = gpu.api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        gpu = driver.gpu(int(gpu.call("cuPointerGetAttribute", attribute, address)))
    handle = interface.get("stream")
    return Buffer(
        address, shape, strides, dtype, readonly, value, gpu, handle and queues.queue_for(gpu, handle, value)
    )


def _of_dlpack(value: Any) -> Buffer:
    kind, ordinal = value.__dlpack_device__()
    if kind not in (dlpack.CPU, dlpack.CUDA_HOST, dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise TypeError(f"it is on a device that is neither the CPU nor CUDA (DLPack type {int(kind)})")
    gpu = driver.gpu(ordinal) if kind in (dlpack.CUDA, dlpack.CUDA_MANAGED) else None
    queue = streams.current_queue(gpu) if gpu else None
    options = {"stream": queue.handle or 1} if queue else {}
    try:
        capsule = value.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        capsule = value.__dlpack__(**options)
    contents = dlpack.read(capsule)
    immutable = type(value).__module__.startswith("jax")  # its capsules do not say so
    return Buffer(*contents[:4], contents.readonly or immutable, capsule, gpu, queue)
