"""Splits a batch into chunks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import inbounds as ib

GPU_QUEUES = 8
"""How many chunks a GPU runs side by side. CUDA maps further streams to the same hardware queues."""
MIN_STREAMS = 4
SCRATCH_BYTES = 3 << 29
"""The most that the chunks of a lossless format in flight may take together, besides their results."""
_MAX_UPLOAD_BYTES = SCRATCH_BYTES // (2 * GPU_QUEUES)
"""Uploads get only half of the budget, since a pool also reserves the gaps that they leave among results."""


class _BytesPerCore:
    """A class attribute whose value follows the number of CPU threads, from 32 to 512 MiB."""

    def __init__(self, mebibytes: int) -> None:
        self._mebibytes = mebibytes

    def __get__(self, *_: object) -> int:
        return min(max(32, self._mebibytes * ib.settings.cpu_threads), 512) << 20


CPU_CHUNK: Any = _BytesPerCore(16)
"""The bytes of a decoder's chunk on the CPU, as an attribute of a launch configuration.

It grows with the cores, so that each launch has work for all of them.
"""
CPU_ENCODER_CHUNK: Any = _BytesPerCore(32)
"""The bytes of an encoder's chunk on the CPU. Much is untouched room for the longest code-blocks."""


def chunk_bytes(lengths: ib.Array, upload_bytes: int) -> float:
    """Return the bytes of the streams in a GPU's chunk, for codecs that give a stream one block.

    Small chunks overlap their uploads with kernels. But such a block is slow, so the GPU is only busy while
    many streams are in flight. Chunks therefore grow past `upload_bytes`, up to `_MAX_UPLOAD_BYTES`, until
    the batch fits the queues.
    """
    size = (int(lengths.sum()) + (GPU_QUEUES - 1) * int(lengths.max(initial=0))) / GPU_QUEUES
    return max(upload_bytes, min(size, _MAX_UPLOAD_BYTES))


def upload_shares(lengths: ib.Array, upload_bytes: int, min_streams: int = MIN_STREAMS) -> ib.Array:
    """Return the fraction of such a chunk that each stream takes. It has `min_streams` of any length."""
    return np.minimum(lengths / chunk_bytes(lengths, upload_bytes), 1 / min_streams)


def split_into_chunks(files: ib.Array, variants: ib.Array, costs: ib.Array) -> Iterator[ib.Array]:
    """Yield the files of each chunk. They need the same kernel variants, and their costs add up to at most 1.

    `files` are indices into `variants` and `costs`. A file that costs more than 1 is a chunk of its own.
    """
    variants = variants[files]
    # `np.unique` imports `numpy.ma`, and a child that was forked meanwhile would wait for that for ever.
    for variant in sorted(set(variants.tolist())):
        alike = files[variants == variant]
        for run in split_into_runs(costs[alike]):
            yield alike[run]


def split_into_runs(costs: ib.Array) -> Iterator[slice]:
    """Yield the longest runs whose costs add up to at most 1, or that have only one item."""
    ends, first = costs.cumsum(), 0
    while first < len(ends):
        last = max(int(ends.searchsorted(1 + (ends[first - 1] if first else 0), "right")), first + 1)
        yield slice(first, last)
        first = last
