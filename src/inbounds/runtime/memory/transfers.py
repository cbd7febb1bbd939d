"""Copying between buffers: on the host, within a device, and between the two."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from inbounds.ir.types import element_for
from inbounds.runtime.backends import HOST
from inbounds.runtime.device import scope
from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.allocation import Allocation
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.device.interface import RELEASE_SOON, CopyCommand, CopyKind, Queue
from inbounds.runtime.device.ordering import Ordering
from inbounds.runtime.device.strides import Shape
from inbounds.runtime.memory import torch_tensors
from inbounds.support.errors import CaptureError
from inbounds.support.tracing import is_listening, timed

# Pageable memory is uploaded through pinned pieces of this size, so that staging overlaps the transfer.
_STAGING_BYTES = 16 << 20
# A smaller pinned source is staged too if the caller waits, since that is quicker than a wait for the queue.
_MIN_AWAITED_BYTES = 256 << 10


class _Hooks:
    """The functions that later layers provide."""

    strided_copy: Callable[[Buffer, Buffer], None]
    """Copies between a device's buffers that are not both contiguous. `launch/strided_copy.py` sets it."""


hooks = _Hooks()


def new_host_buffer(shape: Shape, dtype: np.dtype[Any]) -> Buffer:
    """Returns a contiguous buffer whose owner is a new NumPy array."""
    array = np.empty(shape, dtype)
    return Buffer(layout.address_of(array), shape, array.strides, dtype, False, array, HOST)


def new_device_buffer(queue: Queue, shape: Shape, dtype: np.dtype[Any]) -> Buffer:
    """Returns a contiguous buffer in a new allocation of an accelerator."""
    memory = queue.device.allocate(queue, math.prod(shape) * dtype.itemsize)
    assert isinstance(memory, Allocation)
    strides = layout.dense(shape, dtype.itemsize)
    return Buffer(memory.block.address, shape, strides, dtype, False, memory, queue.device)


def copy_buffer(destination: Buffer, source: Buffer, wait: bool = True) -> None:
    """Does `ib.copy` for two buffers, or adds the copy to the graph that is being recorded."""
    if destination.shape != source.shape or (
        destination.dtype != source.dtype and element_for(destination.dtype) != element_for(source.dtype)
    ):
        raise ValueError(
            f"cannot copy {source.dtype} of shape {source.shape} "
            f"to {destination.dtype} of shape {destination.shape}"
        )
    if reason := destination.why_unwritable():
        raise ValueError(f"the destination of a copy {reason}")
    if (graph := scope.current().graph) and graph.is_open:
        return _record(graph, destination, source)
    if destination.tensor is not None:
        torch_tensors.mark_written([destination.tensor])
    to_host, from_host = destination.device.features.host_memory, source.device.features.host_memory
    if to_host and from_host:
        with timed("copy", "copy"):
            _copy_on_host(destination, source)
    elif to_host:
        _download(destination, source, wait)
    elif from_host:
        _upload(destination, source, wait)
    elif destination.device is source.device:
        _copy_on_device(destination, source)
    else:
        _download(staged := new_host_buffer(source.shape, source.dtype), source, wait=True)
        _upload(destination, staged, wait=True)


class CopyStep:
    """A copy as a step of a graph. On an accelerator both sides are contiguous, and a host side is pinned."""

    name = "copy"

    def __init__(self, destination: Buffer, source: Buffer) -> None:
        self.destination, self.source = destination, source
        self.device = source.device if destination.device.features.host_memory else destination.device
        self.uses, self.is_empty = [(source, False), (destination, True)], 0 in destination.shape
        self.written_tensors = [] if destination.tensor is None else [destination.tensor]

    def record(self) -> None:
        destination, source = self.destination, self.source
        kind: CopyKind = "copy"
        if destination.device is not source.device:
            kind = "upload" if destination.device is self.device else "download"
        self.command = CopyCommand(kind, destination.address, source.address, destination.nbytes)

    def run(self) -> None:
        _copy_on_host(self.destination, self.source)


def _record(graph: scope.Recording, destination: Buffer, source: Buffer) -> None:
    on_device = [each for each in (destination, source) if not each.device.features.host_memory]
    if len(on_device) == 2:
        if destination.device is not source.device:
            raise CaptureError("a graph cannot copy between two GPUs")
        if _spans_overlap(destination, source):
            raise CaptureError("a GPU's graph cannot copy between arrays that overlap; copy through a third")
        if not (destination.is_dense and source.is_dense):
            return hooks.strided_copy(destination, source)
    elif on_device:
        on_host = source if on_device[0] is destination else destination
        if not (destination.is_dense and source.is_dense and on_device[0].device.is_pinned(on_host.address)):
            raise CaptureError(
                "a graph copies between the host and a GPU only if both arrays are contiguous "
                "and the host's is from `ib.pinned`"
            )
    graph.add(CopyStep(destination, source))


def _spans_overlap(a: Buffer, b: Buffer) -> bool:
    (low, high), (other_low, other_high) = a.span, b.span
    return low < other_high and other_low < high


def _scratch_like(buffer: Buffer) -> Buffer:
    order = Ordering(buffer.device, [buffer.queue])
    order.refuse_capture("copy through scratch memory")
    return new_device_buffer(order.queue, buffer.shape, buffer.dtype)


def _enqueue(order: Ordering, kind: CopyKind, destination: int, source: int, nbytes: int) -> None:
    if not is_listening():  # Even spans that do nothing would add a tenth to a small copy's time.
        return order.queue.copy(kind, destination, source, nbytes)
    with timed("copy", kind) as span, order.timer(span):
        order.queue.copy(kind, destination, source, nbytes)


def _copy_on_host(destination: Buffer, source: Buffer) -> None:
    np.copyto(destination.host_array(), source.host_array().view(destination.dtype))


def _upload(destination: Buffer, source: Buffer, wait: bool) -> None:
    device = destination.device
    order = Ordering(device, [destination.queue])
    order.refuse_capture("copy from the host")
    if not destination.is_dense:
        _upload(scratch := _scratch_like(destination), source, wait)
        return _copy_on_device(destination, scratch)
    order.use(destination, write=True)
    nbytes = source.nbytes
    if (not wait or nbytes >= _MIN_AWAITED_BYTES) and source.is_dense and device.is_pinned(source.address):
        _enqueue(order, "upload", destination.address, source.address, nbytes)
        order.hold((source.owner, order.holds), nbytes)
        order.finish()
        if wait:
            order.queue.wait()
        return None
    with timed("copy", "upload") as span, order.timer(span):
        data = np.asarray(np.ascontiguousarray(source.host_array())).reshape(-1).view(np.uint8)
        for start in range(0, len(data), _STAGING_BYTES):
            staged = device.allocate_pinned(min(_STAGING_BYTES, len(data) - start))
            staged[:] = data[start : start + _STAGING_BYTES]
            order.queue.copy("upload", destination.address + start, layout.address_of(staged), len(staged))
            order.hold((staged, order.holds), RELEASE_SOON)
            # Waiting after every fourth piece bounds the pinned memory in flight.
            if len(data) > 4 * _STAGING_BYTES and start % (4 * _STAGING_BYTES) == 0:
                order.queue.wait()
    order.finish()


def _download(destination: Buffer, source: Buffer, wait: bool) -> None:
    device = source.device
    producer = source.owner.block.writer if isinstance(source.owner, Allocation) else None
    order = Ordering(device, [source.queue])
    order.refuse_capture("copy to the host")
    if not source.is_dense:
        _copy_on_device(scratch := _scratch_like(source), source)
        source = scratch
    is_dense = destination.is_dense
    order.use(source, write=False)
    host = destination if is_dense else new_host_buffer(destination.shape, destination.dtype)
    if nbytes := source.nbytes:  # For pageable memory, the driver stages the copy itself.
        _enqueue(order, "download", host.address, source.address, nbytes)
    if not wait and is_dense and device.is_pinned(destination.address):
        return order.hold((destination.owner, order.holds), nbytes)
    order.queue.synchronize()
    for other in (producer, *order.owners):
        if other:
            other.raise_fault()
    if not is_dense:
        np.copyto(destination.host_array(), host.host_array())


def _copy_on_device(destination: Buffer, source: Buffer) -> None:
    if 0 in destination.shape:
        return
    if _spans_overlap(destination, source):
        _copy_on_device(scratch := _scratch_like(source), source)
        return _copy_on_device(destination, scratch)
    if not (destination.is_dense and source.is_dense):
        return hooks.strided_copy(destination, source)
    order = Ordering(destination.device, [destination.queue, source.queue])
    order.use(source, write=False)
    order.use(destination, write=True)
    _enqueue(order, "copy", destination.address, source.address, nbytes := destination.nbytes)
    if order.holds:
        order.hold(order.holds, 2 * nbytes)
    order.finish()
