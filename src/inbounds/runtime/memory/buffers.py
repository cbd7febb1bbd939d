"""Describing an array of any library as a `Buffer`."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from inbounds.language.table import Table
from inbounds.runtime.backends import HOST
from inbounds.runtime.device import registry, scope, spans
from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.memory import dlpack, owners, torch_tensors
from inbounds.runtime.memory.device_array import DeviceArray
from inbounds.support.errors import LaunchError


def describe(value: Any) -> Buffer:
    """Returns a snapshot of an array. Raises TypeError, with the cause, for anything that we cannot use.

    Raises LaunchError for an array whose elements are not all in its owner's memory.
    """
    if issubclass(type(value), np.ndarray):  # `isinstance` would also accept a proxy.
        address, flags = layout.address_of(value), value.flags
        buffer = Buffer(address, value.shape, value.strides, value.dtype, not flags.writeable, value, HOST)
        if value.base is not None:
            low, high = (address, address + value.nbytes) if flags.forc else buffer.span
            buffer.tensor = owners.verify_view(value, low, high)
        return buffer
    if isinstance(value, DeviceArray):
        owner = value._allocation
        return Buffer(value._address, value._shape, value._strides, value._dtype, False, owner, owner.device)
    if isinstance(value, Buffer):
        return value
    if isinstance(value, Table):
        return describe(value.array)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _describe_tensor(torch, value)
    if isinstance(value, getattr(sys.modules.get("jax.core"), "Tracer", ())):
        raise TypeError("an array that JAX is tracing has no memory; use `inbounds.plugins.jax.custom_op`")
    for backend in registry.ACCELERATORS:
        if foreign := backend.describe_foreign_array(value):
            return foreign
    if hasattr(value, "__dlpack__"):
        return _describe_dlpack(value)
    try:
        return describe(np.asarray(memoryview(value)))
    except (TypeError, ValueError, NotImplementedError):
        raise TypeError(f"a `{type(value).__name__}` is not an array") from None


def _describe_tensor(torch: Any, tensor: Any) -> Buffer:
    # The owner is the storage, because `set_` and `.data =` can take the memory away from the tensor itself.
    backend, storage, start = torch_tensors.storage_of(torch, tensor)
    address, shape, dtype = tensor.data_ptr(), tuple(tensor.shape), torch_tensors.numpy_dtype(tensor.dtype)
    if dtype.kind == "c" and tensor.is_conj():
        raise LaunchError(
            "the tensor is a conjugated view, whose memory has the other sign; use `.resolve_conj()`"
        )
    itemsize, nbytes = dtype.itemsize, len(storage)
    strides = tuple([stride * itemsize for stride in tensor.stride()])
    # A tensor that fills a part of its storage exactly, as most do, needs no other test.
    end = address + tensor.nbytes
    if not (
        0 < start <= address < end <= start + nbytes and tensor.is_contiguous() and sum(strides) >> 63 == 0
    ):
        low, high = spans.verify_layout(address, shape, strides, itemsize)
        spans.verify_span(low, high, start, start + nbytes, "its storage")
    device = backend.host_device or backend.device(tensor.get_device())
    find_queue = device.torch_queue
    queue = find_queue(device) if find_queue else None
    return Buffer(
        address, shape, strides, dtype, False, storage, device, queue, find_queue, (start, nbytes), tensor
    )


def _describe_dlpack(value: Any) -> Buffer:
    dlpack_device = value.__dlpack_device__()
    backend, ordinal = dlpack.locate(*dlpack_device)
    device = backend.device(ordinal)
    queue = scope.current_queue(device)
    stream = queue.dlpack_stream
    tensor, capsule = dlpack.request(value, dlpack_device, stream)
    low, high = spans.verify_layout(*tensor[:3], tensor.dtype.itemsize)
    spans.verify_span(low, high, *spans.ANYWHERE)
    if tensor.is_copy and (graph := scope.recording()) and not graph.allows_allocation:
        raise TypeError("its library exports only a copy of it, so a replay would not see its changes")
    immutable = type(value).__module__.startswith("jax")  # JAX's capsules do not say that they are read-only.
    readonly = tensor.readonly or tensor.is_copy or immutable
    owner_queue = None if stream is None else queue
    return Buffer(*tensor[:4], readonly, capsule, device, owner_queue, is_copy=tensor.is_copy)
