"""Copies a batch of n-dimensional boxes between two buffers, in one launch."""

from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.features import block_threads
from inbounds.batching.rounding import ceil_div
from inbounds.batching.staging import Uploader

_WORD_BYTES = 8
_SHORT_ROW = 8  # Finding a row's place costs more than copying fewer words than this.
_WORDS_PER_LANE = 4
_BLOCK_WORDS = 4096
"""About so many words are the work of one thread block. A longer row is cut into segments of this length."""


class Boxes(NamedTuple):
    """Boxes that share their strides. Places and strides count bytes, and strides may be negative or 0."""

    sources: ib.Array
    targets: ib.Array
    counts: ib.Array
    """A row for each box, with its extent along each axis."""
    source_strides: ib.Array
    target_strides: ib.Array


class _Axis(NamedTuple):
    counts: ib.Array
    source_stride: int
    target_stride: int


def copy_boxes(uploader: Uploader, target: ib.Array, source: ib.Array, boxes: Boxes, itemsize: int) -> None:
    """Queue the copy of items of this size. Both buffers are bytes, and start at a multiple of 8."""
    run, *outer = _merged_axes(boxes, itemsize)
    strides = [stride for axis in outer for stride in axis[1:]]
    places = int(np.bitwise_or.reduce(np.concatenate([boxes.sources, boxes.targets, run.counts])))
    word = int(np.gcd.reduce([_WORD_BYTES, places, *strides]))
    axes = [_Axis(run.counts // word, word, word), *outer]
    lengths = [int(axis.counts.max()) for axis in axes]
    along = next((at for at, length in enumerate(lengths) if length >= _SHORT_ROW), int(np.argmax(lengths)))
    axes = [axes[along], *(axis for at, axis in enumerate(axes) if at != along and lengths[at] > 1)]

    counts = np.stack([axis.counts for axis in axes], axis=1)
    segments, length = ceil_div(lengths[along], _BLOCK_WORDS), min(lengths[along], _BLOCK_WORDS)
    totals, per_block = counts[:, 1:].prod(axis=1) * segments, _BLOCK_WORDS // length
    table = np.column_stack([boxes.sources // word, boxes.targets // word, totals, counts])
    tables = uploader.upload_all(table, np.array([axis[1:] for axis in axes], np.int64) // word)
    threads, blocks = block_threads(uploader.device), ceil_div(int(totals.max()), per_block)
    lanes = min(max(length // _WORDS_PER_LANE, min(length, _WORDS_PER_LANE)), threads)
    words = (buffer[: len(buffer) // word * word].view(f"u{word}") for buffer in (target, source))
    _copy_boxes[len(table) * blocks, threads](
        *words, *tables, blocks, per_block, segments, lanes.bit_length() - 1
    )


def _merged_axes(boxes: Boxes, itemsize: int) -> list[_Axis]:
    """Return as few axes as describe the boxes, from the target's innermost. The first is a run of bytes."""
    axes = [_Axis(np.full(len(boxes.counts), itemsize), 1, 1)]
    for at in np.argsort(np.abs(boxes.target_strides)).tolist():
        axis = _Axis(boxes.counts[:, at], int(boxes.source_strides[at]), int(boxes.target_strides[at]))
        if axis.counts.max() == 1:
            continue
        inner, extent = axes[-1], int(axes[-1].counts[0])
        continues = axis[1:] == (inner.source_stride * extent, inner.target_stride * extent)
        if continues and (inner.counts == extent).all():
            axes[-1] = inner._replace(counts=axis.counts * extent)
        else:
            axes.append(axis)
    return axes


@ib.kernel
def _copy_boxes(
    target: ib.Array,
    source: ib.Array,
    boxes: ib.Array,
    strides: ib.Array,
    blocks_per_box: int,
    per_block: int,
    segments_per_row: int,
    lane_bits: int,
) -> None:
    """A block copies `per_block` segments of one box, and `1 << lane_bits` threads share a segment.

    A row of `boxes` has the source, the target, the number of segments and the extents. Axis 0 is the rows'.
    """
    number, block = divmod(ib.block_id(), blocks_per_box)
    box, thread = boxes[number], ib.thread_id()
    counts, source_step, target_step = box[3:], strides[0, 0], strides[0, 1]
    first, end = block * per_block + (thread >> lane_bits), min((block + 1) * per_block, box[2])
    for segment in range(first, end, ib.block_size() >> lane_bits):
        rest, along = divmod(segment, segments_per_row)
        start = along * _BLOCK_WORDS
        source_at, target_at = box[0] + start * source_step, box[1] + start * target_step
        for axis in range(1, len(counts)):
            rest, at = divmod(rest, counts[axis])
            source_at, target_at = source_at + at * strides[axis, 0], target_at + at * strides[axis, 1]
        length = min(counts[0] - start, _BLOCK_WORDS)
        if ib.block_size() == 1 and source_step == target_step == 1 and length > 0:  # A CPU vectorises this.
            row, words = target[target_at:][:length], source[source_at:][:length]
            for x in range(length):
                row[x] = words[x]
        else:
            for x in range(thread & (1 << lane_bits) - 1, length, 1 << lane_bits):
                target[target_at + x * target_step] = source[source_at + x * source_step]
