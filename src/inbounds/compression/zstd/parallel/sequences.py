"""Decodes the sequences of a block with a warp.

Only the FSE states are serial. The warp follows them through 32 sequences, and then each lane reads the
values of one. Scans give their positions and their repeated offsets.
"""

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays
from inbounds.compression.zstd import fse
from inbounds.compression.zstd.bitstream import Bitstream, Source, peek, peek_wide
from inbounds.compression.zstd.error_codes import ZstdError
from inbounds.compression.zstd.headers import Block, mode_of
from inbounds.compression.zstd.parallel.segment import Extent, Segment, Sequence
from inbounds.compression.zstd.parallel.unknown_offsets import scan_offsets, substitute_all, unknown_offsets
from inbounds.compression.zstd.sequences import (
    MAX_STATES,
    MAX_UPDATE_BITS,
    MAX_VALUE_BITS,
    TABLES,
    States,
    build_table,
    first_states,
    read_distribution,
    sequences_error,
)

THREADS = 32
_STAGED_WORDS = (MAX_VALUE_BITS + MAX_UPDATE_BITS + 3 + 31) // 32 * 32
"""32 sequences take at most a word for each bit of one, and a window reaches three words further."""


@ib.kernel
def decode_sequences(chunk: ChunkArrays, segment: Segment) -> None:
    task = segment.tasks[ib.block_id()]
    extent, error_code = Extent(task.block.literal_count, unknown_offsets()), 0
    if task.block.sequence_count:
        error_code = _decode(Source(chunk, task.stream), task.block, segment.sequences_of(task), extent)
    if ib.thread_id() == 0:
        segment.extents[ib.block_id()] = extent
        if not segment.error_codes[ib.block_id()]:
            segment.error_codes[ib.block_id()] = error_code


@ib.function
def _decode(source: Source, block: Block, sequences: ib.Array, extent: Extent) -> int:
    """Store as many sequences as there is room for, set the extent, and return an error code or 0."""
    lane, tables = ib.lane_id(), ib.shared((TABLES, MAX_STATES), ib.u32)
    at, accuracy_logs = _build_tables(source.data[: block.end], block, tables)
    if not at:
        return ZstdError.FSE_TABLE
    bits, staged = source.bitstream(at, block.end), ib.shared(_STAGED_WORDS, ib.u32)
    states, repeated = first_states(tables, accuracy_logs, bits), unknown_offsets()
    used, size, last_update_bits = ib.i64(0), ib.i64(0), 0
    for first in range(0, block.sequence_count, 32):
        count = min(block.sequence_count - first, 32)
        own, position = _follow_states(states, tables, bits, staged, count)
        literal_length, offset_value, match_length = own.values(peek_wide(staged, position))
        offsets = unknown_offsets()
        offsets.update(offset_value, literal_length)
        offsets = substitute_all(scan_offsets(offsets), repeated)
        literals_end, end = ib.warp.scan(literal_length), ib.warp.scan(literal_length + match_length)
        if first + lane < len(sequences):
            sequences[first + lane] = Sequence(ib.i32(used + literals_end), ib.i32(size + end), offsets.first)
        repeated = ib.warp.shuffle(offsets, count - 1)
        literals_end, end, last_update_bits = ib.warp.shuffle((literals_end, end, own.update_bits), count - 1)
        used, size = used + literals_end, size + end
    extent.size, extent.repeated = size + block.literal_count - used, repeated
    return sequences_error(block, bits.position + last_update_bits - bits.floor, used, extent.size)


@ib.function
def _build_tables(data: ib.Array, block: Block, tables: ib.Array) -> tuple[int, tuple[int, ...]]:
    """Return where the bitstream starts, or 0 if a table is invalid, and the accuracy logs.

    Three lanes each read a table, from the block that defined it. A fourth finds the end of this block's.
    """
    lane, at = ib.lane_id(), 1
    distribution = fse.Distribution(ib.shared((TABLES + 1, fse.MAX_SYMBOLS), ib.i16)[min(lane, TABLES)])
    if lane <= TABLES:
        modes_at = (block.literal_lengths_at, block.offsets_at, block.match_lengths_at, block.modes_at)[lane]
        at = modes_at + 1
        for table in range(min(lane + 1, TABLES)):
            if at:
                at = read_distribution(distribution, data, at, table, mode_of(data[modes_at], table))
    if at and lane < TABLES:
        build_table(tables, lane, distribution)
    ib.warp.sync()
    accuracy_logs = tuple(ib.warp.broadcast(distribution.accuracy_log, table) for table in range(TABLES))
    return ib.warp.broadcast(at, TABLES) if ib.warp.all(at > 0) else 0, accuracy_logs


@ib.function
def _follow_states(
    states: States, tables: ib.Array, bits: Bitstream, staged: ib.Array, count: int
) -> tuple[States, ib.i32]:
    """Move past up to 32 sequences. Return the states of a lane's own, and its position in `staged`."""
    steps, base = ib.shared(4 * 32, ib.u32), bits.stage(staged)
    position = ib.i32(bits.position - base)
    for step in range(count):
        entries = states.literal_length, states.offset, states.match_length
        ib.store_vector(steps, 4 * step, (*entries, ib.u32(position)))
        position -= states.value_bits
        window, position = peek(staged, position), position - states.update_bits
        states.advance(tables, window)
    bits.position = base + position
    ib.warp.sync()
    *own, own_position = ib.load_vector(steps, 4 * min(ib.lane_id(), count - 1), 4)
    return States(*own), ib.i32(own_position)
