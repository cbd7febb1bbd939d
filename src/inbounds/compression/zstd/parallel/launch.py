"""Queues the GPU's stages for each segment of a chunk."""

import numpy as np

import inbounds as ib
from inbounds.batching.features import chained_blocks
from inbounds.batching.staging import BufferLayout
from inbounds.compression.chunk import StreamChunk
from inbounds.compression.zstd.parallel import execution, literals, outcomes, references, sequences
from inbounds.compression.zstd.parallel.planning import Plan, plan_segments
from inbounds.compression.zstd.parallel.segment import Extent, Segment, Sequence
from inbounds.compression.zstd.progress import Progress

_SCRATCH_TYPES = Extent.dtype, np.dtype(np.uint8), Sequence.dtype, np.dtype(np.uint32)
_MAX_QUEUED_BYTES = 16 << 20
"""A queued upload keeps its pinned memory until the chunk is done. Later tables are copied at once."""


def decode_in_parallel(chunk: StreamChunk, writes: bool) -> None:
    """Decode the streams, or without `writes` only measure them."""
    device, queued = chunk.uploader.device, 0
    progresses = chunk.uploader.defer(np.zeros(len(chunk), Progress.dtype))
    for plan in plan_segments(chunk, writes):
        blocks = plan.tasks["block"]
        deferred = plan.tasks["is_deferred"].nonzero()[0]
        checked = (blocks["has_checksum"] & ~blocks["has_successor"]).nonzero()[0]
        error_codes, counters = blocks["error_code"].copy(), np.zeros(2, np.int64)
        tables = plan.tasks, plan.first_tasks, error_codes, deferred, counters, checked
        if (queued := queued + plan.tasks.nbytes) > _MAX_QUEUED_BYTES and queued > plan.tasks.nbytes:
            copies = [ib.to_device(table, device) for table in tables]
        else:
            copies = chunk.uploader.upload_all(*tables)
        _run_segment(chunk, plan, copies, chunk.uploader.resolve(progresses)[0], writes)


def _run_segment(
    chunk: StreamChunk, plan: Plan, tables: list[ib.Array], progresses: ib.Array, writes: bool
) -> None:
    tasks, first_tasks, error_codes, deferred, counters, checked = tables
    arrays, count, device = chunk.arrays, len(plan.tasks), chunk.uploader.device
    counts = count, plan.literals + 3 & -4, plan.sequences, plan.references
    scratch = BufferLayout(zip(counts, _SCRATCH_TYPES, strict=True))
    segment = Segment(
        tasks, first_tasks, error_codes, *scratch.views(ib.empty(scratch.size, np.uint8, device))
    )
    if writes:
        literals.decode_literals[count, literals.THREADS](arrays, segment, literals.PIECE_BITS)
    sequences.decode_sequences[count, sequences.THREADS](arrays, segment)
    outcomes.place_blocks.forall(len(chunk))(arrays, segment, progresses)
    if writes:
        for defers in (False, True) if len(deferred) else (False,):
            execution.place_literals[count, execution.LITERAL_THREADS](arrays, segment, defers)
            execution.copy_run_of_blocks[count, execution.MATCH_THREADS](arrays, segment, defers)
        if len(deferred):
            blocks = chained_blocks(device, references.BLOCKS)
            references.resolve[blocks, references.THREADS](arrays, segment, deferred, counters)
        if len(checked):
            outcomes.verify_checksums[len(checked), 32](arrays, segment, checked)
    outcomes.record_outcomes.forall(len(chunk))(arrays, segment, writes)
