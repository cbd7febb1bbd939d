"""Copying arrays within and between devices."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, TypeVar

import numpy as np

from inbounds.ir.types import UNSIGNED, element_for
from inbounds.language import identity
from inbounds.runtime.backends.cuda import staging
from inbounds.runtime.backends.cuda.memory import Allocation
from inbounds.runtime.backends.cuda.queue import ROOM
from inbounds.runtime.device import registry, scope
from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.ops import Op
from inbounds.runtime.device.ordering import Ordering
from inbounds.runtime.launch import execution
from inbounds.runtime.launch.kernel import kernel
from inbounds.runtime.memory import arrays, ragged, torch_tensors
from inbounds.runtime.memory.buffers import Buffer, describe
from inbounds.runtime.memory.transfers import Copy
from inbounds.support.errors import CaptureError
from inbounds.support.tracing import is_listening, timed

# Pageable memory goes through pinned pieces of this size, so that staging overlaps the transfer.
_PIECE = 16 << 20

T = TypeVar("T")


def to_device(array: Any, device: object = "cuda") -> Any:
    """`array` on a device: a contiguous copy, or the same memory if it is there already."""
    target = registry.resolve(device)
    source = describe(np.asarray(array) if isinstance(array, list | tuple | np.generic) else array)
    if source.device is target:
        return array if target else source.host_array().view(arrays.HostArray)
    result = arrays.empty(source.shape, source.dtype, registry.name_of(target))
    copy(result, source)
    return result


def copy(destination: Any, source: Any, wait: bool = True) -> None:
    to, of = describe(destination), describe(source)
    if to.shape != of.shape or (to.dtype != of.dtype and element_for(to.dtype) != element_for(of.dtype)):
        raise ValueError(f"cannot copy {of.dtype} of shape {of.shape} to {to.dtype} of shape {to.shape}")
    if problem := ragged.why_unwritable(to):
        raise ValueError(f"the destination of a copy {problem}")
    if scope.recording():
        return _record(to, of)
    if to.tensor is not None:
        torch_tensors.mark_written([to.tensor])
    if to.device and of.device is to.device:
        _within_gpu(to, of)
    elif to.device and of.device:
        copy(to, to_device(of, "cpu"))
    elif to.device:
        _upload(to, of, wait)
    elif of.device:
        _download(to, of, wait)
    else:
        with timed("copy", "copy"):
            Copy(to, of).run()


class _PublicCopy:
    """`ib.copy(destination, source, wait=True)` copies between arrays of one shape and dtype, on any devices.

    Host memory is free to use on return, unless it is pinned and `wait` is false.
    """

    __call__ = staticmethod(copy)

    def op(self, destination: T, source: Any) -> Op[T]:
        """The copy as a lazy operation, whose value is `destination`."""

        def work() -> T:
            copy(destination, source, wait=False)
            return destination

        return Op(work)

    def __repr__(self) -> str:
        return "<function ib.copy>"


public_copy = _PublicCopy()


def _record(to: Buffer, of: Buffer) -> None:
    if to.device and to.device is of.device:
        if _overlap(to, of):
            raise CaptureError("a GPU's graph cannot copy between arrays that overlap; copy through a third")
        if not (to.is_dense and of.is_dense):
            return _by_kernel(to, of)
    elif to.device and of.device:
        raise CaptureError("a graph cannot copy between two GPUs")
    elif (to.device or of.device) and not all(b.is_dense if b.device else _is_pinned(b) for b in (to, of)):
        raise CaptureError(
            "a graph copies between the host and a GPU only if both arrays are contiguous "
            "and the host's is from `ib.pinned`"
        )
    execution.submit(Copy(to, of))


def _overlap(a: Buffer, b: Buffer) -> bool:
    (low, high), (other_low, other_high) = a.span, b.span
    return low < other_high and other_low < high


def _is_pinned(buffer: Buffer) -> bool:
    return buffer.is_dense and staging.holds(buffer.address)


def _scratch_like(buffer: Buffer) -> Buffer:
    assert buffer.device
    order = Ordering(buffer.device, [buffer.queue])
    order.refuse_capture("copy through scratch memory")
    return describe(arrays.on_queue(order.queue, buffer.shape, buffer.dtype))


def _bytes_of(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.asarray(array).reshape(-1).view(np.uint8)


def _enqueue(order: Ordering, name: str, function: str, destination: int, source: int, nbytes: int) -> None:
    queue = order.queue
    if not is_listening():  # Even spans that do nothing would add a tenth to a small copy's time.
        queue.gpu.call(function, destination, source, nbytes, queue.handle)
        return
    with timed("copy", name) as span, order.measured(span):
        queue.gpu.call(function, destination, source, nbytes, queue.handle)


def _upload(to: Buffer, of: Buffer, wait: bool) -> None:
    assert to.device
    order = Ordering(to.device, [to.queue])
    order.refuse_capture("copy from the host")
    if not to.is_dense:
        _upload(scratch := _scratch_like(to), of, wait)
        return _within_gpu(to, scratch)
    gpu, queue = to.device, order.queue
    order.use(to, write=True)
    if not wait and _is_pinned(of):
        _enqueue(order, "upload", "cuMemcpyHtoDAsync", to.address, of.address, nbytes := of.nbytes)
        order.add((0, of.owner, order.holds), nbytes)
        return order.finish()
    with timed("copy", "upload") as span, order.measured(span):
        data = _bytes_of(np.ascontiguousarray(of.host_array()))
        for start in range(0, len(data), _PIECE):
            piece = staging.allocate(gpu, min(_PIECE, len(data) - start))
            piece[:] = data[start : start + _PIECE]
            source = layout.address_of(piece)
            gpu.call("cuMemcpyHtoDAsync", to.address + start, source, len(piece), queue.handle)
            order.add((0, piece, order.holds), ROOM)  # so that the piece is soon free again
            if len(data) > 4 * _PIECE and start % (4 * _PIECE) == 0:  # bounds the pinned memory in flight
                queue.wait()
    order.finish()


def _download(to: Buffer, of: Buffer, wait: bool) -> None:
    gpu = of.device
    assert gpu
    producer = of.owner.block.writer if isinstance(of.owner, Allocation) else None
    order = Ordering(gpu, [of.queue])
    order.refuse_capture("copy to the host")
    if not of.is_dense:
        _within_gpu(scratch := _scratch_like(of), of)
        of = scratch
    queue, is_dense = order.queue, to.is_dense
    order.use(of, write=False)
    host = to if is_dense else describe(np.empty(to.shape, to.dtype))
    if nbytes := of.nbytes:  # into pageable memory the driver stages the copy itself, and waits
        _enqueue(order, "download", "cuMemcpyDtoHAsync", host.address, of.address, nbytes)
    if not wait and _is_pinned(to):
        return order.add((0, to.owner, order.holds), nbytes)
    queue.synchronize()
    for other in (producer, *order.owners):
        if other:
            other.raise_fault()
    if not is_dense:
        np.copyto(to.host_array(), host.host_array())


def _within_gpu(to: Buffer, of: Buffer) -> None:
    gpu = to.device
    assert gpu
    if 0 in to.shape:
        return
    if _overlap(to, of):
        _within_gpu(scratch := _scratch_like(of), of)
        return _within_gpu(to, scratch)
    if not (to.is_dense and of.is_dense):
        return _by_kernel(to, of)
    order = Ordering(gpu, [to.queue, of.queue])
    order.use(of, write=False)
    order.use(to, write=True)
    _enqueue(order, "copy", "cuMemcpyDtoDAsync", to.address, of.address, nbytes := to.nbytes)
    if order.holds:
        order.add((0, order.holds), 2 * nbytes)
    order.finish()


def _by_kernel(to: Buffer, of: Buffer) -> None:
    # The widest words that tile an element and keep every address aligned.
    size = math.gcd(8, to.dtype.itemsize, to.address, of.address, *to.strides, *of.strides)
    to, of = _as_words(to, size), _as_words(of, size)
    _copy_strided.forall(to.shape)(to, of)


def _as_words(buffer: Buffer, size: int) -> Buffer:
    if size < buffer.dtype.itemsize:
        shape, strides = (*buffer.shape, buffer.dtype.itemsize // size), (*buffer.strides, size)
        buffer = dataclasses.replace(buffer, shape=shape, strides=strides)
    return dataclasses.replace(buffer, dtype=UNSIGNED[size].dtype)


@kernel
def _copy_strided(destination: Any, source: Any) -> None:
    index = tuple(identity.global_id(axis) for axis in range(destination.ndim))
    destination[index] = source[index]
