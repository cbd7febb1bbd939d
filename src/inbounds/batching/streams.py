"""The inputs of a batch, as runs of bytes."""

from typing import Any, TypeAlias

import numpy as np

import inbounds as ib

Streams: TypeAlias = list[Any] | ib.Slices
"""Runs of bytes that a kernel takes as one ragged array. An item is `bytes` or a flat array of `uint8`."""


def take(streams: Streams, indices: ib.Array) -> Streams:
    """Return the streams with these indices."""
    if isinstance(streams, ib.Slices):
        is_all = len(indices) == len(streams) and np.array_equal(indices, np.arange(len(streams)))
        return streams if is_all else streams.take(indices)
    return list(map(streams.__getitem__, indices.tolist()))


def lengths_of(streams: Streams) -> ib.Array:
    if isinstance(streams, ib.Slices):
        return streams.lengths
    return np.fromiter(map(len, streams), np.int64, len(streams))
