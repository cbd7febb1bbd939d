"""Executes sequences. The literals of all blocks are placed at once, and then the matches are copied.

A GPU block copies the matches of a frame's blocks in turn. The blocks of a long stream are deferred instead:
they are executed side by side into references, which only locate the bytes that come from before a block.
Each kernel is launched for the deferred tasks or for the others.
"""

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays
from inbounds.compression.error_codes import StreamError
from inbounds.compression.literals import copy_by_threads
from inbounds.compression.matches import MatchTile
from inbounds.compression.zstd.headers import RLE
from inbounds.compression.zstd.parallel.segment import MAX_BYTE, Extent, Segment, Sequence, Task
from inbounds.compression.zstd.parallel.unknown_offsets import substitute
from inbounds.compression.zstd.sequences import is_valid_offset

LITERAL_THREADS, MATCH_THREADS = 128, 256
_LOADS = 4
_MAX_THREAD_BITS = 10


@ib.struct
class _Match:
    """The match of a sequence, whose positions count from the start of its block."""

    start: ib.i32
    end: ib.i32
    offset: ib.u32
    literals_end: ib.i32

    def __init__(self, sequences: ib.Array, index: int, extent: Extent) -> None:
        """Past the last sequence, it is empty."""
        before, own = _last_of(sequences, index), _last_of(sequences, index + 1)
        self.start, self.end = before.end + own.literals_end - before.literals_end, own.end
        self.offset, self.literals_end = substitute(own.offset, extent.repeated), own.literals_end


@ib.function
def _last_of(sequences: ib.Array, count: int) -> Sequence:
    """Return the last of the first `count` sequences, or zeros."""
    last = Sequence(0, 0, 0)
    if (count := min(count, len(sequences))) > 0:
        last = sequences[count - 1].copy()
    return last


@ib.function
def _output(
    chunk: ChunkArrays, segment: Segment, task: Task, extent: Extent, defers: ib.Const
) -> tuple[ib.Array, int]:
    """Return an array that ends with a task's output, and where that starts."""
    if defers:
        return segment.references[extent.references_at :][: extent.written], 0
    return chunk.target(task.stream)[: extent.start + extent.written], extent.start


@ib.kernel
def place_literals(chunk: ChunkArrays, segment: Segment, defers: ib.Const) -> None:
    """Write what needs no other output, and check the offsets."""
    task, extent, thread = segment.tasks[ib.block_id()], segment.extents[ib.block_id()], ib.thread_id()
    if task.is_deferred != defers or not extent.written:
        return
    out, base = _output(chunk, segment, task, extent, defers)
    target, sequences, threads = out[base:], segment.sequences_of(task), ib.block_size()
    literals = chunk.source(task.stream)[task.block.literals_start : task.block.literals_end]
    if task.block.has_huffman_literals:
        literals = segment.literals[task.literals_at :][: task.literal_room]
    group = _Group(defers)
    for first in range(0, len(sequences), threads):
        match = _Match(sequences, first + thread, extent)
        history = extent.start - extent.origin + match.start
        if match.start < min(match.end, len(target)) and not is_valid_offset(match.offset, history):
            segment.error_codes[ib.block_id()] = StreamError.DISTANCE
        group.put(match)
        group.write(target, literals, _last_of(sequences, first))
    last = _last_of(sequences, len(sequences))
    if last.end >= len(target):
        return
    target = target[last.end :]
    if task.block.literals_type == RLE:
        for at in range(thread, len(target), threads):
            target[at] = literals[0]
    else:
        copy_by_threads(target, literals[last.literals_end :][: len(target)], thread, threads)


@ib.struct
class _Group:
    """A sequence for each thread, in shared memory. The threads take the group's items in turn.

    The items are its literals, or if it is deferred all its bytes.
    """

    defers: ib.Const
    item_ends: ib.Array
    match_starts: ib.Array
    matched_before: ib.Array
    offsets: ib.Array

    def __init__(self, defers: ib.Const) -> None:
        self.defers, self.offsets = defers, ib.shared(ib.block_size(), ib.u32)
        columns = ib.shared((3, ib.block_size()), ib.i32)
        self.item_ends, self.match_starts, self.matched_before = columns[0], columns[1], columns[2]

    def put(self, match: _Match) -> None:
        thread = ib.thread_id()
        ib.barrier()
        self.item_ends[thread] = match.end if self.defers else match.literals_end
        self.matched_before[thread] = match.start - match.literals_end
        if self.defers:
            self.match_starts[thread], self.offsets[thread] = match.start, match.offset
        ib.barrier()

    def write(self, target: ib.Array, literals: ib.Array, before: Sequence) -> None:
        start, threads = before.end if self.defers else before.literals_end, ib.block_size()
        end = min(self.item_ends[threads - 1], ib.i32(len(target)))
        for first in range(start + ib.thread_id(), end, _LOADS * threads):
            items = tuple(min(ib.i32(first + k * threads), end - 1) for k in range(_LOADS))
            for at, value in tuple(self._fetch(item, literals) for item in items):
                if 0 <= at < len(target):
                    target[at] = value

    def _fetch(self, item: ib.i32, literals: ib.Array) -> tuple[ib.i32, ib.u32]:
        """Return an item's position and value. One that is left to the copier has the position -1."""
        owner = 0
        for bit in ib.unroll(reversed(range(_MAX_THREAD_BITS))):
            if 1 << bit < ib.block_size():
                owner += 1 << bit if self.item_ends[owner + (1 << bit) - 1] <= item else 0
        matched = self.matched_before[owner]
        at = item if self.defers else item + matched
        if self.defers and at >= self.match_starts[owner]:
            reach = self.offsets[owner] - at
            return at if reach > 0 else -1, ib.u32(MAX_BYTE + reach)
        return at, ib.u32(literals[min(at - matched, len(literals) - 1)])  # RLE literals are one byte.


@ib.kernel(max_registers=64)
def copy_run_of_blocks(chunk: ChunkArrays, segment: Segment, defers: ib.Const) -> None:
    """Copy the matches of the run that starts at a task, if there is one."""
    tasks, first = segment.tasks, ib.block_id()
    if not tasks[first].starts_run or tasks[first].is_deferred != defers:
        return
    tile = MatchTile()
    ib.barrier()
    for index in range(first, len(tasks)):
        task, extent = tasks[index], segment.extents[index]
        if (index > first and task.starts_run) or segment.error_codes[index] == StreamError.DISTANCE:
            return
        if extent.written:
            out, base = _output(chunk, segment, task, extent, defers)
            _copy_matches(tile, out, base, segment.sequences_of(task), extent, defers)


@ib.function
def _copy_matches(
    tile: MatchTile, out: ib.Array, base: int, sequences: ib.Array, extent: Extent, defers: ib.Const
) -> None:
    """The threads take a block's sequences in turn. Each keeps its own until the tile has passed it."""
    index, limit = ib.thread_id(), ib.i32(min(_last_of(sequences, len(sequences)).end, extent.written))
    match = _Match(sequences, index, extent)
    for origin in range(0, limit, tile.size):
        tile_end, has_added = min(ib.i32(origin + tile.size), limit), False
        while match.start < tile_end:
            start = ib.i32(min(max(match.start, match.offset), match.end)) if defers else match.start
            if start < min(match.end, tile_end):
                tile.add(start - ib.i32(origin), match.offset, min(match.end, limit) - start)
                has_added = True
            if match.end > tile_end:
                break
            index += ib.block_size()
            match = _Match(sequences, index, extent)
        tile.copy(out, base + origin, has_added)
