"""The stages that connect a stream's blocks: their places, the checksums of frames, and the first error."""

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays
from inbounds.compression.zstd.parallel.segment import Segment
from inbounds.compression.zstd.parallel.unknown_offsets import substitute_all
from inbounds.compression.zstd.progress import checksum_error, outcome_of
from inbounds.compression.zstd.xxh64 import checksum_by_warp


@ib.kernel
def place_blocks(chunk: ChunkArrays, segment: Segment, progresses: ib.Array) -> None:
    """Complete the extents of a stream, up to its first error."""
    stream, references = ib.global_id(), 0
    progress, capacity = progresses[stream].copy(), chunk.streams[stream].capacity
    error_code = chunk.outcomes[stream].error_code
    for index in range(segment.first_tasks[stream], segment.first_tasks[stream + 1]):
        if error_code:
            return
        task, extent = segment.tasks[index], segment.extents[index]
        progress.begin(task.block)
        extent.start, extent.origin = progress.size, progress.origin
        if segment.error_codes[index]:
            return
        extent.written = min(extent.size, capacity - progress.size)
        extent.references_at = task.references_at + references
        references += extent.written * task.is_deferred
        following = substitute_all(extent.repeated, progress.repeated)
        extent.repeated.assign(progress.repeated)
        progress.repeated.assign(following)
        error_code = segment.error_codes[index] = progress.finish(task.block, extent.size, capacity)
        extent.is_complete = not error_code
    progresses[stream] = progress


@ib.kernel
def verify_checksums(chunk: ChunkArrays, segment: Segment, last_tasks: ib.Array) -> None:
    """A warp sums the frame that a task ends."""
    index = last_tasks[ib.block_id()]
    task, extent = segment.tasks[index], segment.extents[index]
    if extent.is_complete:
        checksum = checksum_by_warp(chunk.target(task.stream)[extent.origin : extent.start + extent.size])
        if ib.thread_id() == 0 and not segment.error_codes[index]:
            segment.error_codes[index] = checksum_error(task.block, chunk.source(task.stream), checksum)


@ib.kernel
def record_outcomes(chunk: ChunkArrays, segment: Segment, writes: bool) -> None:
    stream = ib.global_id()
    outcome, capacity = chunk.outcomes[stream].copy(), chunk.streams[stream].capacity
    if outcome.error_code:
        return
    for index in range(segment.first_tasks[stream], segment.first_tasks[stream + 1]):
        block, extent = segment.tasks[index].block, segment.extents[index]
        end = extent.start + extent.size
        outcome = outcome_of(block, segment.error_codes[index], extent.start, end, capacity)
        if outcome.error_code:
            break
    chunk.record(stream, outcome, writes)
