"""The kernel that copies between strided arrays on an accelerator. Importing this gives it to `memory/`."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from inbounds.ir.types import UNSIGNED
from inbounds.language import identity
from inbounds.runtime.device.buffer import Buffer
from inbounds.runtime.launch.kernel import kernel
from inbounds.runtime.memory import transfers


def _copy(destination: Buffer, source: Buffer) -> None:
    # The copy uses the widest words that divide an element and keep every address aligned.
    addresses = destination.address, source.address, *destination.strides, *source.strides
    size = math.gcd(8, destination.dtype.itemsize, *addresses)
    destination, source = _as_words(destination, size), _as_words(source, size)
    _copy_strided.forall(destination.shape)(destination, source)


def _as_words(buffer: Buffer, size: int) -> Buffer:
    if size < buffer.dtype.itemsize:
        shape, strides = (*buffer.shape, buffer.dtype.itemsize // size), (*buffer.strides, size)
        buffer = dataclasses.replace(buffer, shape=shape, strides=strides)
    return dataclasses.replace(buffer, dtype=UNSIGNED[size].dtype)


@kernel
def _copy_strided(destination: Any, source: Any) -> None:
    index = tuple(identity.global_id(axis) for axis in range(destination.ndim))
    destination[index] = source[index]


transfers.hooks.strided_copy = _copy
