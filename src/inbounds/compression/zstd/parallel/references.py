"""Turns the references of deferred blocks into bytes. This is all that stays serial in a long stream."""

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays
from inbounds.compression.error_codes import StreamError
from inbounds.compression.zstd.headers import MAX_BLOCK_SIZE
from inbounds.compression.zstd.parallel.segment import MAX_BYTE, Segment

THREADS, BLOCKS = 256, 64
_LOADS = 16
_PIECE = THREADS * _LOADS
_PIECES = MAX_BLOCK_SIZE // _PIECE


@ib.kernel
def resolve(chunk: ChunkArrays, segment: Segment, deferred: ib.Array, counters: ib.Array) -> None:
    """GPU blocks take the pieces of the deferred tasks in order, and wait for those of the task before.

    The two counters say how many pieces have been taken, and how many are done.
    """
    is_leader = ib.thread_id() == 0
    while True:
        rank, piece = divmod(ib.block.broadcast(ib.atomic_add(counters, 0, 1) if is_leader else 0), _PIECES)
        if rank >= len(deferred):
            return
        index = deferred[rank]
        out, extent = chunk.target(segment.tasks[index].stream), segment.extents[index]
        size = 0 if segment.error_codes[index] == StreamError.DISTANCE else extent.written
        references, target = segment.references[extent.references_at :][:size], extent.start
        positions = tuple(piece * _PIECE + k * THREADS + ib.thread_id() for k in range(_LOADS))
        values = tuple(references[at] if at < size else ib.u32(0) for at in positions)
        while is_leader and ib.atomic_load(counters, 1) < rank * _PIECES:
            pass
        ib.barrier()
        values = tuple(ib.u32(out[target + MAX_BYTE - each]) if each > MAX_BYTE else each for each in values)
        for at, value in zip(positions, values, strict=True):
            if at < size:
                out[target + at] = value
        ib.barrier()
        if is_leader:
            ib.fence()
            ib.atomic_add(counters, 1, 1)
