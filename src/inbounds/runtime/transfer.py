"""Copying arrays within and between devices."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from inbounds.ir.types import UNSIGNED, element_for
from inbounds.language import identity
from inbounds.runtime import arrays, devices
from inbounds.runtime import strides as layout
from inbounds.runtime.buffers import Buffer, Ordering, describe
from inbounds.runtime.cuda import staging
from inbounds.runtime.cuda.memory import Allocation
from inbounds.runtime.kernel import kernel

# Pageable memory goes through pinned pieces of this size, so that staging overlaps the transfer.
_PIECE = 16 << 20


def to_device(array: Any, device: object = "cuda") -> Any:
    """`array` on a device: a contiguous copy, or the same memory if it is there already."""
    target = devices.resolve(device)
    source = describe(np.asarray(array) if isinstance(array, list | tuple | np.generic) else array)
    if source.device is target:
        return array if target else source.host_array().view(arrays.HostArray)
    result = arrays.empty(source.shape, source.dtype, devices.name_of(target))
    copy(result, source)
    return result


def copy(destination: Any, source: Any, wait: bool = True) -> None:
    """Copies between arrays of one shape and dtype, on any devices.

    Host memory is free to use on return, unless it is pinned and `wait` is false.
    """
    to, of = describe(destination), describe(source)
    if to.shape != of.shape or (to.dtype != of.dtype and element_for(to.dtype) != element_for(of.dtype)):
        raise ValueError(f"cannot copy {of.dtype} of shape {of.shape} to {to.dtype} of shape {to.shape}")
    if to.readonly or layout.may_overlap_itself(to.shape, to.strides, to.dtype.itemsize):
        raise ValueError("the destination of a copy may not be read-only, or overlap itself")
    if to.device and of.device is to.device:
        _within_gpu(to, of)
    elif to.device and of.device:
        copy(to, to_device(of, "cpu"))
    elif to.device:
        _upload(to, of, wait)
    elif of.device:
        _download(to, of, wait)
    else:
        np.copyto(to.host_array(), of.host_array().view(to.dtype))


def _nbytes(buffer: Buffer) -> int:
    return math.prod(buffer.shape) * buffer.dtype.itemsize


def _is_pinned(buffer: Buffer) -> bool:
    return buffer.is_dense and staging.holds(buffer.address)


def _scratch_like(buffer: Buffer) -> Buffer:
    assert buffer.device
    return describe(arrays.on_queue(Ordering(buffer.device, [buffer]).queue, buffer.shape, buffer.dtype))


def _bytes_of(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.asarray(array).reshape(-1).view(np.uint8)


def _upload(to: Buffer, of: Buffer, wait: bool) -> None:
    assert to.device
    if not to.is_dense:
        _upload(scratch := _scratch_like(to), of, wait)
        return _within_gpu(to, scratch)
    order = Ordering(to.device, [to])
    gpu, queue = to.device, order.queue
    order.use(to, write=True)
    if _is_pinned(of) and not wait:
        gpu.call("cuMemcpyHtoDAsync", to.address, of.address, _nbytes(of), queue.handle)
        queue.hold((of.owner, order.holds))
    else:
        data = _bytes_of(np.ascontiguousarray(of.host_array()))
        for start in range(0, len(data), _PIECE):
            piece = staging.allocate(gpu, min(_PIECE, len(data) - start))
            piece[:] = data[start : start + _PIECE]
            gpu.call("cuMemcpyHtoDAsync", to.address + start, piece.ctypes.data, len(piece), queue.handle)
            queue.hold((piece, order.holds))
            if len(data) > 4 * _PIECE and start % (4 * _PIECE) == 0:  # bounds the pinned memory in flight
                gpu.call("cuStreamSynchronize", queue.handle)
    order.finish()


def _download(to: Buffer, of: Buffer, wait: bool) -> None:
    gpu = of.device
    assert gpu
    producer = of.owner.block.writer if isinstance(of.owner, Allocation) else None
    if not of.is_dense:
        _within_gpu(scratch := _scratch_like(of), of)
        of = dataclasses.replace(scratch, queue=of.queue)
    order = Ordering(gpu, [of])
    queue = order.queue
    order.use(of, write=False)
    host = to.host_array() if to.is_dense else np.empty(to.shape, to.dtype)
    if _nbytes(of):  # into pageable memory the driver stages the copy itself, and waits
        gpu.call("cuMemcpyDtoHAsync", host.ctypes.data, of.address, _nbytes(of), queue.handle)
    if _is_pinned(to) and not wait:
        return queue.hold((to.owner, order.holds))
    queue.synchronize()
    for other in (producer, *order.owners):
        if other:
            other.raise_fault()
    if not to.is_dense:
        np.copyto(to.host_array(), host)


def _within_gpu(to: Buffer, of: Buffer) -> None:
    gpu = to.device
    assert gpu
    (low, high), (other_low, other_high) = to.span, of.span
    if low == high:
        return
    if low < other_high and other_low < high:
        _within_gpu(scratch := _scratch_like(of), of)
        return _within_gpu(to, scratch)
    if not (to.is_dense and of.is_dense):
        # The widest words that tile an element and keep every address aligned.
        size = math.gcd(8, to.dtype.itemsize, to.address, of.address, *to.strides, *of.strides)
        to, of = _as_words(to, size), _as_words(of, size)
        return _copy_strided.forall(to.shape)(to, of)
    order = Ordering(gpu, [to, of])
    order.use(of, write=False)
    order.use(to, write=True)
    gpu.call("cuMemcpyDtoDAsync", to.address, of.address, _nbytes(to), order.queue.handle)
    order.queue.hold(order.holds)
    order.finish()


def _as_words(buffer: Buffer, size: int) -> Buffer:
    if size < buffer.dtype.itemsize:
        shape, strides = (*buffer.shape, buffer.dtype.itemsize // size), (*buffer.strides, size)
        buffer = dataclasses.replace(buffer, shape=shape, strides=strides)
    return dataclasses.replace(buffer, dtype=UNSIGNED[size].dtype)


@kernel
def _copy_strided(destination: Any, source: Any) -> None:
    index = tuple(identity.global_id(axis) for axis in range(destination.ndim))
    destination[index] = source[index]
