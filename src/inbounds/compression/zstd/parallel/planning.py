"""Reads the headers of a chunk's streams on the host, and divides their blocks into segments."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.batching.rounding import ceil_div
from inbounds.compression.chunk import StreamChunk
from inbounds.compression.zstd.headers import MAX_BLOCK_SIZE, MIN_MATCH, Block
from inbounds.compression.zstd.parallel.segment import Extent, Sequence, Task

LONG_STREAM = 2 << 20
"""The blocks of a stream with this capacity are executed side by side, which takes more memory and work."""
MIN_SEGMENT_BYTES, _MAX_STREAM_BYTES = 16 << 20, 180 << 20
_TASK_BYTES = Task.dtype.itemsize + Extent.dtype.itemsize + 8
_REFERENCE_BYTES = 4
_ITEM_BYTES = _TASK_BYTES, 1, Sequence.dtype.itemsize, _REFERENCE_BYTES
"""The scratch memory of a task, a literal, a sequence and a reference."""
_USUAL_BLOCK_SIZE = 1 << 14
_NO_TASKS = np.zeros(0, Task.dtype)


def scratch_bytes(lengths: ib.Array, capacities: ib.Array) -> ib.Array:
    """Return what holds all blocks of a usual stream, and a quarter of the most that one block may need."""
    entropy = np.maximum(np.minimum(3 * capacities, 12 * lengths), np.minimum(capacities, MAX_BLOCK_SIZE))
    tasks = _TASK_BYTES * (2 + np.maximum(lengths, capacities) // _USUAL_BLOCK_SIZE)
    references = _REFERENCE_BYTES * capacities * (capacities >= LONG_STREAM)
    return np.minimum(entropy + tasks + references, _MAX_STREAM_BYTES)


class Plan(NamedTuple):
    tasks: ib.Array
    first_tasks: ib.Array
    literals: int
    sequences: int
    references: int


def plan_segments(chunk: StreamChunk, writes: bool) -> Iterator[Plan]:
    """The streams that have blocks left share the memory of each segment."""
    streams, cursors = chunk.streams, np.zeros(len(chunk), _Cursor.dtype)
    shares = scratch_bytes(streams["end"] - streams["start"], streams["capacity"] * writes)
    total = int(shares.sum())
    budget = max(total, MIN_SEGMENT_BYTES)
    while total:
        places = np.zeros((len(chunk) + 1, 4), np.int64)
        inputs = places, cursors, chunk.host_data, streams, shares * (budget // total), writes, LONG_STREAM
        _plan_blocks[len(chunk), 1](_NO_TASKS, *inputs)
        # A stream's first block may pass its quota, so the last streams may have to wait.
        admitted = int(places.cumsum(axis=0, out=places)[:-1].dot(_ITEM_BYTES).searchsorted(budget))
        count, *room = places[admitted].tolist()
        if not count:
            return
        _plan_blocks[admitted, 1](tasks := np.zeros(count, Task.dtype), *inputs)
        yield Plan(tasks, np.minimum(places[:, 0], count), *room)
        shares[:admitted] *= cursors["has_more"][:admitted]
        total = int(shares.sum())


@ib.struct
class _Cursor(Record):
    """The last block of a stream that has been planned."""

    block: Block
    min_size: int
    """The stream gives at least this many bytes up to the end of that block."""
    has_more: bool


@ib.kernel(opt_level=1)
def _plan_blocks(
    tasks: ib.Array,
    places: ib.Array,
    cursors: ib.Array,
    data: ib.Array,
    streams: ib.Array,
    quotas: ib.Array,
    writes: bool,
    long_stream: int,
) -> None:
    """Plan the blocks that fit in a stream's quota of bytes, until the stream must have passed its capacity.

    Row `k` of `places` says where the tasks, literals, sequences and references of stream `k` start. If there
    are no `tasks`, this only counts them, into the next row.
    """
    index = ib.block_id()
    stream, cursor, place = streams[index], cursors[index], places[index]
    block, min_size, room = cursor.block.copy(), cursor.min_size, stream.capacity * writes
    count, literals, sequences, references, has_more = 0, 0, 0, 0, False
    while quotas[index] and min_size <= stream.capacity and block.advance(data[stream.start : stream.end]):
        literal_room = min(block.literal_count, room) if block.has_huffman_literals else 0
        sequence_room = min(block.sequence_count, ceil_div(room, MIN_MATCH))
        is_deferred = room >= long_stream and block.sequence_count > 0 and not block.starts_frame
        reference_room = min(MAX_BLOCK_SIZE * is_deferred, room - references)
        needs = count + 1, literals + literal_room, sequences + sequence_room, references + reference_room
        size = sum(tuple(need * each for need, each in zip(needs, _ITEM_BYTES, strict=True)))
        if has_more := count > 0 and size > quotas[index]:
            break
        min_size += block.min_size
        if len(tasks):
            starts_run = count == 0 or block.starts_frame or room >= long_stream
            scratch = place[1] + literals, literal_room, place[2] + sequences, sequence_room, place[3]
            tasks[place[0] + count] = Task(block, index, *scratch, starts_run, is_deferred)
            cursors[index] = _Cursor(block, min_size, False)
        count, literals, sequences, references = needs
    if len(tasks):
        cursor.has_more = has_more
    else:
        for column, total in enumerate((count, literals, sequences, references)):
            places[index + 1, column] = total
