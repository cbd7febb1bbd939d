"""`ib.pack`, which copies a list of arrays into one allocation."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from inbounds.checks.access import padded
from inbounds.ir.nodes import SMALL
from inbounds.runtime.device import registry
from inbounds.runtime.device import strides as layout
from inbounds.runtime.memory import arrays, ragged
from inbounds.runtime.memory.buffers import describe
from inbounds.runtime.memory.ragged import Pack, RaggedItems
from inbounds.runtime.memory.transfers import copy_buffer
from inbounds.support.errors import LaunchError


def pack(items: Iterable[Any], device: object = "cpu") -> Pack:
    """Copies arrays or `bytes` of one dtype and rank into a reusable argument. Each is 16-byte aligned."""
    target, items = registry.resolve(device), list(items)
    try:
        found = ragged.snapshot(items)
    except (TypeError, LaunchError) as error:
        raise LaunchError(f"cannot pack these items: {error}") from None
    sources, ndim = found.buffers or [describe(item) for item in items], found.spec.ndim
    dtype = sources[0].dtype if sources else np.dtype(np.uint8)
    sizes = [math.prod(source.shape) * dtype.itemsize for source in sources]
    *offsets, total = itertools.accumulate(map(padded, sizes), initial=padded(found.rows.nbytes))
    data = arrays.empty(total, np.uint8, device)
    whole = describe(data)

    rows = found.rows.copy()
    rows[:, 0] = np.array(offsets, np.int64) + whole.address
    for row, source in zip(rows, sources, strict=True):
        row[1 + ndim :] = layout.dense(source.shape, dtype.itemsize)
    spans = np.stack([rows[:, 0], rows[:, 0] + np.array(sizes, np.int64)], axis=1)
    small = bool(rows[:, 1:].max(initial=0) <= SMALL)
    spec = dataclasses.replace(found.spec, unit_stride=True, small=small)
    # The rows lead the allocation, where no item's view can reach them.
    on_host = target.features.host_memory
    described = RaggedItems(spec, target, rows, spans, None, [whole], None, None if on_host else whole, dtype)
    staged = result = Pack(described, data, offsets, dtype)

    if not on_host:
        staged = Pack(described, target.allocate_pinned(total), offsets, dtype)
        staged._data[: rows.nbytes] = rows.reshape(-1).view(np.uint8)
        if not found.device.features.host_memory:  # Only the rows come from the host.
            copy_buffer(describe(data[: rows.nbytes]), describe(staged._data[: rows.nbytes]), wait=False)
            staged = result
    for position, source in enumerate(sources):
        copy_buffer(describe(staged[position]), source)
    if staged is not result:
        copy_buffer(whole, describe(staged._data), wait=False)
    return result
