"""The runtime's description of an array, whichever library owns it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.interface import Device, Queue
from inbounds.runtime.device.strides import Shape


@dataclass(slots=True)
class Buffer:
    """A snapshot of an array. `owner` keeps its memory alive, and is an `Allocation` if we allocated it."""

    address: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    readonly: bool
    owner: object
    device: Device
    queue: Queue | None = None  # Another library is using the array on this queue.
    find_queue: Callable[[Any], Queue] | None = None  # Finds that library's current queue on a device.
    storage: tuple[int, int] | None = None  # The address and size of an owner that can be resized.
    tensor: Any = None  # The torch tensor whose version a write increments.
    is_copy: bool = False  # The array's library made this copy for us, so it is read-only.
    # Raises LaunchError if the owner no longer has the memory of a span. Graphs call it before replays.
    verify_owner: Callable[[Any, int, int], object] | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def span(self) -> tuple[int, int]:
        return layout.span(self.address, self.shape, self.strides, self.dtype.itemsize)

    @property
    def is_dense(self) -> bool:
        return layout.is_dense(self.shape, self.strides, self.dtype.itemsize)

    def why_unwritable(self) -> str | None:
        """Returns the reason why nothing may write to the array, as the predicate of a sentence, or None."""
        if self.is_copy:
            return "is exported by its library only as a copy, in which the writes would be lost"
        if self.readonly:
            return "is read-only"
        if layout.may_overlap_itself(self.shape, self.strides, self.dtype.itemsize):
            return "overlaps itself, as a broadcast does"
        return None

    def host_array(self) -> np.ndarray[Any, Any]:
        """Returns a NumPy view of an array that is in host memory."""
        assert self.device.features.host_memory
        if isinstance(self.owner, np.ndarray):
            return self.owner
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        base = self.owner if self.tensor is None else TensorBase(self.tensor, self.owner)
        interface = ArrayInterface(self.address, self.shape, self.strides, self.dtype, self.readonly, base)
        return np.asarray(interface).view(self.dtype)


class TensorBase(NamedTuple):
    """A torch tensor, and the storage that it had when a NumPy view of it was made."""

    tensor: Any
    storage: Any


class ArrayInterface:
    """Memory that `np.asarray` can wrap without reading it. The resulting array keeps `base` alive."""

    def __init__(
        self, address: int, shape: Shape, strides: Shape, dtype: np.dtype[Any], readonly: bool, base: object
    ) -> None:
        self.base = base
        self.__array_interface__ = {
            "version": 3,
            "data": (address, readonly),
            "shape": shape,
            "strides": strides,
            "typestr": dtype.str,
        }
