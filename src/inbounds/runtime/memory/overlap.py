"""Finding the arrays that share memory, for functions that make several launches or work in place."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from inbounds.runtime.backends import HOST
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.device.interface import Device
from inbounds.runtime.memory.buffers import describe

_MAX_WORK = 100_000  # The exact test is NP-complete, though slices and transposes take a few steps.


class Overlap(NamedTuple):
    """The names of two arrays that share memory, and whether each index has the same bytes in both."""

    output: str
    other: str
    is_same_view: bool


def find_overlaps(outputs: Mapping[str, Any], inputs: Mapping[str, Any]) -> list[Overlap]:
    """Lists each output that shares a byte with an input or with a later output. None counts as no array.

    Arrays that only interleave, as two columns of a matrix do, share nothing. Strides that are too intricate
    to settle count as an overlap.
    """
    arrays = [
        (name, array, *_span(array))
        for name, array in (*outputs.items(), *inputs.items())
        if array is not None
    ]
    found = []
    for position, (name, array, low, high) in enumerate(arrays):
        if name not in outputs:
            break
        for other_name, other, other_low, other_high in arrays[position + 1 :]:
            if low < other_high and other_low < high:
                ours, theirs = describe(array), describe(other)
                if _share_addresses(ours.device, theirs.device) and shares_bytes(ours, theirs):
                    found.append(Overlap(name, other_name, _layout(ours) == _layout(theirs)))
    return found


def _span(array: Any) -> tuple[int, int]:
    """Returns `describe(array).span`, several times as quickly for a contiguous tensor."""
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        try:
            if array.is_contiguous():
                return (address := array.data_ptr()), address + array.nbytes
        except (AttributeError, RuntimeError):  # `describe` says why such a tensor cannot be used.
            pass
    return describe(array).span


def _share_addresses(one: Device, other: Device) -> bool:
    return one is other or not (one.has_own_addresses or other.has_own_addresses)


def shares_bytes(one: Buffer, other: Buffer) -> bool:
    """Asks NumPy, which compares addresses and reads nothing."""
    shift = 0 if one.address > 0 else 1 << 63  # NumPy takes no negative address.
    moved = (dataclasses.replace(each, device=HOST, address=each.address + shift) for each in (one, other))
    arrays = (buffer.host_array() for buffer in moved)
    try:
        return np.shares_memory(*arrays, max_work=_MAX_WORK)  # type: ignore[misc, arg-type]
    except np.exceptions.TooHardError:
        return True


def _layout(buffer: Buffer) -> tuple[Any, ...]:
    steps = [stride for extent, stride in zip(buffer.shape, buffer.strides, strict=True) if extent > 1]
    return buffer.address, buffer.shape, steps, buffer.dtype.itemsize
