"""Copies the contents of samples out of the parts of archives in which they were read."""

import dataclasses

import numpy as np

import inbounds as ib
from inbounds.batching.staging import padded_size
from inbounds.kernels.concatenate import VECTOR_BYTES, copy_nontemporal
from inbounds.plugins.shards.table import Samples, repeated

_MIN_USED_SHARE = 0.75


def allocate(size: int, pinned: bool) -> ib.Array:
    return (ib.pinned if pinned else ib.empty)(size, np.uint8)


def gather(buffers: ib.Array, ranges: ib.Array, pinned: bool) -> ib.Slices:
    """Put a range (offset, size) of each buffer end to end. Most of the buffers are the same few objects."""
    identities, sizes = _identities(buffers), ranges[:, 1]
    distinct = dict(zip(identities.tolist(), buffers.tolist(), strict=True))
    order = sorted(distinct)
    starts, total = sizes.cumsum() - sizes, int(sizes.sum())
    out = allocate(padded_size(total), pinned)
    out[total:] = 0
    sources, numbers = [distinct[each] for each in order], np.searchsorted(order, identities)
    _copy_range.forall(len(starts))(out, starts, sources, numbers, np.ascontiguousarray(ranges))
    return ib.Slices(out, starts, sizes)


def _identities(items: ib.Array) -> ib.Array:
    """An array of objects holds their addresses, which are quicker to read than a call of `id` for each."""
    return np.frombuffer(items.tobytes(), np.intp)


@ib.kernel
def _copy_range(
    out: ib.Array, starts: ib.Array, buffers: ib.Ragged, numbers: ib.Array, ranges: ib.Array
) -> None:
    at = ib.global_id()
    start, source = starts[at], buffers[numbers[at]][ranges[at, 0] :][: ranges[at, 1]]
    copy_nontemporal(out[start:][: len(source)], source, min(-start % VECTOR_BYTES, len(source)))


def compacted(samples: Samples) -> Samples:
    """Give some samples a buffer of their own if they would keep a much larger one in memory."""
    buffers = samples.contents.ravel()
    distinct = buffers[np.diff(_identities(buffers), prepend=0) != 0]
    if samples.held_bytes.sum() >= _MIN_USED_SHARE * max(map(len, distinct), default=0):
        return samples
    own = gather(buffers, samples.ranges.reshape(-1, 2), False)
    ranges = np.column_stack([own.starts, own.lengths]).reshape(samples.ranges.shape)
    contents = repeated(own.buffer, samples.contents.shape)
    return dataclasses.replace(samples, contents=contents, ranges=ranges)
