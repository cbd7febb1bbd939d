"""Saving arrays before a tuning trial, and restoring them afterwards."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from inbounds.runtime.device import strides as layout
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.memory import arrays, copies
from inbounds.runtime.memory.buffers import describe


class Backup:
    """Copies of some arrays' elements, without the gaps between them. Leaving `with` restores the arrays.

    All the arrays are saved at one moment, so it does not matter how they overlap.
    """

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        distinct = {
            (b.device, b.address, b.shape, b.strides, b.dtype.itemsize): b for b in buffers if _can_change(b)
        }
        _refuse_resized(distinct.values())
        self._saved = [(buffer, _copy_of(_as_bytes(buffer))) for buffer in distinct.values()]

    def restore(self) -> None:
        for buffer, saved in self._saved:
            if not _is_resized(buffer):
                copies.copy(_as_bytes(buffer), saved)
        _refuse_resized(buffer for buffer, _ in self._saved)

    def __enter__(self) -> Backup:
        return self

    def __exit__(self, *_: object) -> None:
        self.restore()


def _can_change(buffer: Buffer) -> bool:
    return bool(buffer.nbytes) and not buffer.dtype.hasobject and not buffer.why_unwritable()


def _is_resized(buffer: Buffer) -> bool:
    """Returns whether a tensor's storage was resized, so that its old address may be another tensor's."""
    owner: Any = buffer.owner
    return bool(buffer.storage) and buffer.storage != (owner.data_ptr(), owner.nbytes())


def _refuse_resized(buffers: Iterable[Buffer]) -> None:
    for buffer in filter(_is_resized, buffers):
        raise ValueError(
            f"a tensor of shape {buffer.shape} was resized by a function that was being tuned, "
            "which cannot be undone; resize it before the call"
        )


def _as_bytes(buffer: Buffer) -> Buffer:
    """Returns a view whose elements have no type, so that a struct's padding is copied too.

    The view names no tensor, so restoring it changes no tensor's version.
    """
    dtype = np.dtype((np.void, buffer.dtype.itemsize))
    if buffer.device.features.host_memory:
        buffer = describe(np.asarray(buffer.host_array()).view(dtype))
    return dataclasses.replace(buffer, dtype=dtype, tensor=None)


def _copy_of(original: Buffer) -> Buffer:
    if original.device.features.host_memory:
        return describe(original.host_array().copy())
    memory = describe(arrays.empty(original.nbytes, np.uint8, original.device.name))
    strides = layout.dense(original.shape, original.dtype.itemsize)
    copy = dataclasses.replace(memory, shape=original.shape, strides=strides, dtype=original.dtype)
    copies.copy(copy, original)
    return copy
