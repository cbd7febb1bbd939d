"""`ib.DeviceArray`, the array type of every device whose memory is not the host's."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from inbounds.ir.types import Scalar, element_for, element_of
from inbounds.runtime.backends import HOST
from inbounds.runtime.device import scope
from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.allocation import Allocation
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.device.strides import Shape
from inbounds.runtime.memory import dlpack, transfers

_HASHABLE_NAMES = (type, str, Scalar)


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """Returns the NumPy dtype for any name of a type that kernels support. As in a kernel, `float` is f32."""
    if isinstance(dtype, np.dtype):
        element = element_for(dtype)
        return element.dtype if type(element) is Scalar else dtype
    return _dtype_named(dtype) if isinstance(dtype, _HASHABLE_NAMES) else _dtype_named.__wrapped__(dtype)


@functools.lru_cache(maxsize=256)
def _dtype_named(name: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(getattr(element_of(name), "dtype", name))
    return dtype


class DeviceArray:
    """An n-d array in GPU memory. Make one with `ib.empty`, `ib.zeros` or `ib.to_device`."""

    __slots__ = ("__weakref__", "_address", "_allocation", "_dtype", "_shape", "_strides")

    def __init__(
        self, allocation: Allocation, address: int, shape: Shape, strides: Shape, dtype: np.dtype[Any]
    ) -> None:
        self._allocation, self._address = allocation, address
        self._shape, self._strides, self._dtype = shape, strides, dtype

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def strides(self) -> Shape:
        return self._strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def itemsize(self) -> int:
        return self._dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    @property
    def device(self) -> str:
        return self._allocation.device.name

    @property
    def T(self) -> DeviceArray:
        return self.transpose()

    def numpy(self) -> np.ndarray[Any, Any]:
        """Returns a copy on the host. It waits for the work that writes this array, and raises its fault."""
        scope.refuse_in_graph("read an array back")
        host = transfers.new_host_buffer(self._shape, self._dtype)
        transfers.copy_buffer(host, self._buffer())
        return host.host_array()

    def _buffer(self) -> Buffer:
        owner = self._allocation
        return Buffer(self._address, self._shape, self._strides, self._dtype, False, owner, owner.device)

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a 0-d array has no length")
        return self._shape[0]

    def __iter__(self) -> Iterator[DeviceArray]:
        indices, shape, strides = range(len(self)), self._shape[1:], self._strides[1:]
        allocation, address, step, dtype = self._allocation, self._address, self._strides[0], self._dtype
        return (DeviceArray(allocation, address + index * step, shape, strides, dtype) for index in indices)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __getitem__(self, key: Any) -> DeviceArray:
        if type(key) is slice and key.step is None and self._shape:  # The most common key by far.
            start, stop, _ = key.indices(self._shape[0])
            address = self._address + start * self._strides[0] if start < stop else self._address
            shape = (stop - start if start < stop else 0, *self._shape[1:])
            return DeviceArray(self._allocation, address, shape, self._strides, self._dtype)
        items = list(key) if isinstance(key, tuple) else [key]
        spare = self.ndim - sum(item is not None and item is not Ellipsis for item in items)
        if spare < 0:
            raise IndexError(f"too many indices for an array of shape {self._shape}")
        at = next((position for position, item in enumerate(items) if item is Ellipsis), len(items))
        items[at : at + 1] = [slice(None)] * spare
        address, axes, kept = self._address, zip(self._shape, self._strides, strict=True), []
        for item in items:
            extent, stride = (1, 0) if item is None else next(axes)
            if item is None or isinstance(item, slice):
                chosen = range(extent)[item or slice(None)]
                address += chosen.start * stride if chosen else 0
                kept.append((len(chosen), stride * chosen.step if len(chosen) > 1 else stride))
            elif not -extent <= (index := _index(item)) < extent:
                raise IndexError(f"index {index} is out of bounds for an array of shape {self._shape}")
            else:
                address += index % extent * stride
        shape, strides = zip(*kept, strict=True) if kept else ((), ())
        return DeviceArray(self._allocation, address, shape, strides, self._dtype)

    def reshape(self, *shape: Any) -> DeviceArray:
        """Returns a view of a contiguous array in another shape."""
        wanted = layout.reshaped(self.size, layout.as_shape(shape[0] if len(shape) == 1 else shape))
        if not layout.is_dense(self._shape, self._strides, self.itemsize):
            raise ValueError("only a contiguous array can be reshaped; `ib.copy` it into a new one first")
        return DeviceArray(
            self._allocation, self._address, wanted, layout.dense(wanted, self.itemsize), self._dtype
        )

    def view(self, dtype: Any) -> DeviceArray:
        """Returns a view of the same bytes as another type."""
        dtype = numpy_dtype(dtype)
        shape, strides = self._shape, self._strides
        if dtype.itemsize != (itemsize := self._dtype.itemsize):
            if not shape or (shape[-1] > 1 and strides[-1] != itemsize):
                raise ValueError("the last axis must be contiguous to change the size of its elements")
            length, rest = divmod(shape[-1] * itemsize, dtype.itemsize)
            if rest:
                raise ValueError(
                    f"rows of {shape[-1] * self.itemsize} bytes are not a whole number of {dtype}"
                )
            shape, strides = (*shape[:-1], length), (*strides[:-1], dtype.itemsize)
        return DeviceArray(self._allocation, self._address, shape, strides, dtype)

    def transpose(self, *axes: Any) -> DeviceArray:
        given = layout.as_shape(axes[0] if len(axes) == 1 else axes) or range(self.ndim)[::-1]
        order = [axis + self.ndim * (axis < 0) for axis in given]
        if sorted(order) != list(range(self.ndim)):
            raise ValueError(f"{tuple(given)} is not an order of {self.ndim} axes")
        shape, strides = (tuple(values[axis] for axis in order) for values in (self._shape, self._strides))
        return DeviceArray(self._allocation, self._address, shape, strides, self._dtype)

    def __array__(self, *_: object, **__: object) -> Any:
        raise TypeError(f"this array is on {self.device}; call `.numpy()` to copy it to the host")

    def __reduce__(self) -> Any:
        raise TypeError(f"an array on {self.device} cannot be pickled or copied; use `.numpy()` or `ib.copy`")

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._allocation.device.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> object:
        own = self.__dlpack_device__()
        device = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        if device not in (own, HOST.dlpack_device):
            raise BufferError(
                f"an array on {self.device} is exported only there or to the CPU, not to {device}"
            )
        if stream is not None and (device != own or operator.index(stream) < -1):
            raise ValueError(f"{stream} is not a stream of DLPack device {device}")
        owner: Any
        if device == own:
            buffer = self._copy_for(stream) if copy else self._buffer()
            address, strides, owner = buffer.address, buffer.strides, buffer.owner
            buffer.device.prepare_dlpack_export(owner, stream)
        elif copy is False:
            raise BufferError(f"an array on {self.device} cannot be exported to the CPU without a copy")
        else:
            owner = self.numpy()
            address, strides = layout.address_of(owner), owner.strides
        is_copy = bool(copy) or device != own
        tensor = dlpack.TensorDescription(address, self._shape, strides, self._dtype, False, is_copy)
        return dlpack.export(tensor, device, owner, max_version)

    def _copy_for(self, stream: int | None) -> Buffer:
        """Returns a contiguous copy, dtype on a DLPack consumer's stream if the device can track that."""
        scope.refuse_allocation()
        device = self._allocation.device
        queue = device.dlpack_queue(stream) or scope.current_queue(device)
        copy = transfers.new_device_buffer(queue, self._shape, self._dtype)
        with scope.override(streams=(queue,)):
            transfers.copy_buffer(copy, self._buffer())
        return copy

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        scope.refuse_in_graph("export an array through `__cuda_array_interface__`, which waits,")
        self._allocation.device.prepare_cuda_array_export(self._allocation)
        return {
            "version": 3,
            "data": (self._address if self.size else 0, False),
            "shape": self._shape,
            "strides": self._strides,
            "typestr": self._dtype.str,
            "descr": self._dtype.descr,
            "stream": None,
        }

    def __repr__(self) -> str:
        return f"<ib.DeviceArray of {element_of(self._dtype)}, shape {self._shape}, on {self.device}>"


def _index(item: Any) -> int:
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise TypeError(f"a device array is indexed by integers and slices, not by {type(item).__name__}")
    return operator.index(item)
