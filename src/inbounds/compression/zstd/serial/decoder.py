"""Decodes the blocks of a stream in turn."""

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays, Outcome
from inbounds.compression.error_codes import StreamError
from inbounds.compression.matches import RUN
from inbounds.compression.zstd import fse, xxh64
from inbounds.compression.zstd.bitstream import Bitstream, Source, peek, peek_wide
from inbounds.compression.zstd.error_codes import ZstdError
from inbounds.compression.zstd.headers import (
    COMPRESSED,
    MAX_BLOCK_SIZE,
    RAW,
    REPEAT_MODE,
    RLE,
    Block,
    mode_of,
)
from inbounds.compression.zstd.huffman import MAX_CODE_BITS, STREAMS, HuffmanCode, literal_stream
from inbounds.compression.zstd.progress import Progress, checksum_error, outcome_of
from inbounds.compression.zstd.sequences import (
    MAX_STATES,
    MAX_UPDATE_BITS,
    TABLES,
    RepeatedOffsets,
    States,
    build_table,
    first_states,
    read_distribution,
    sequences_error,
)
from inbounds.compression.zstd.serial.execution import Executor, copy_clipped

_LITERAL_RUN = 64 // MAX_CODE_BITS
_GROUP = 64
"""So many sequences are decoded before they are executed. Two short loops keep their values in registers."""


@ib.kernel
def decode_serially(chunk: ChunkArrays, writes: bool) -> None:
    """Decode a stream, or without `writes` only measure it."""
    index = ib.block_id()
    capacity, block, outcome = chunk.streams[index].capacity, Block(), Outcome(0, 0, 0)
    decoder = _SerialDecoder(Source(chunk, index), chunk.target(index) if writes else chunk.out[:0], writes)
    data, progress = decoder.source.data, decoder.progress
    while not outcome.error_code and block.advance(data):
        progress.begin(block)
        start = progress.size
        error_code = block.error_code or decoder.decode(block)
        error_code = error_code or progress.finish(block, decoder.size, capacity)
        if writes and block.precedes_checksum and not error_code:
            checksum = xxh64.checksum(decoder.out[progress.origin : progress.size])
            error_code = checksum_error(block, data, checksum)
        outcome = outcome_of(block, error_code, start, progress.size, capacity)
    chunk.record(index, outcome, writes)


@ib.struct
class _SerialDecoder:
    source: Source
    out: ib.Array
    writes: bool
    progress: Progress
    size: int
    """The size of the latest block, of which as much is written as fits."""
    code: HuffmanCode
    literals: ib.Array
    tables: ib.Array
    accuracy_logs: ib.Array

    def __init__(self, source: Source, out: ib.Array, writes: bool) -> None:
        self.source, self.out, self.writes, self.size = source, out, writes, 0
        self.progress, self.code = Progress(0, 0, RepeatedOffsets()), HuffmanCode()
        self.literals = ib.shared(MAX_BLOCK_SIZE + RUN, ib.u8)
        self.tables, self.accuracy_logs = ib.local((TABLES, MAX_STATES), ib.u32), ib.local(TABLES, ib.i32)

    def decode(self, block: Block) -> int:
        """Return an error code or 0."""
        self.size = block.literal_count
        if block.literals_type == RAW and not block.sequence_count:
            copy_clipped(self.out, self.progress.size, self.source.data[block.literals_start :][: self.size])
            return 0
        if error_code := self._decode_literals(block) if self.writes else 0:
            return error_code
        if block.sequence_count:
            if not (at := self._read_tables(block)):
                return ZstdError.FSE_TABLE
            return self._decode_sequences(block, self.source.bitstream(at, block.end))
        copy_clipped(self.out, self.progress.size, self.literals[: block.literal_count])
        return 0

    def _decode_literals(self, block: Block) -> int:
        section = self.source.data[block.literals_start : block.literals_end]
        if block.literals_type == RAW:
            copy_clipped(self.literals, 0, section)
            return 0
        if block.literals_type == RLE:
            value = section[0]
            for k in range(block.literal_count):
                self.literals[k] = value
            return 0
        if block.literals_type == COMPRESSED:
            if not self.code.read(self.source, block):
                return ZstdError.HUFFMAN_TREE
            self.code.fill(0, 1, 0, 1)
        return 0 if self._decode_huffman(block) else ZstdError.LITERALS

    def _decode_huffman(self, block: Block) -> bool:
        """The four streams take turns, so that the processor overlaps their table look-ups."""
        streams = tuple(literal_stream(self.source, block, k) for k in range(STREAMS))
        _, last_start, last_end = streams[-1]
        common = (last_end - last_start) // _LITERAL_RUN * _LITERAL_RUN
        for done in range(0, common, _LITERAL_RUN):
            runs = tuple(self.literals[start + done :][:_LITERAL_RUN] for _, start, _ in streams)
            self._decode_runs(tuple(bits for bits, _, _ in streams), runs)
        is_valid = True
        for bits, start, end in streams:
            for at in range(start + common, end):
                entry = self.code.entry(bits.peek())
                self.literals[at] = entry >> 8
                bits.position -= entry & 255
            is_valid &= bits.position == bits.floor
        return is_valid

    def _decode_runs(self, streams: tuple[Bitstream, ...], runs: tuple[ib.Array, ...]) -> None:
        """The lowest bit of a window is set, so that its place tells how many bits have been read."""
        windows = tuple(peek_wide(bits.words, bits.position) | 1 for bits in streams)
        for k in ib.unroll(range(_LITERAL_RUN)):
            entries = tuple(self.code.entry(ib.u32(window >> 32)) for window in windows)
            windows = tuple(window << (entry & 63) for window, entry in zip(windows, entries, strict=True))
            for run, entry in zip(runs, entries, strict=True):
                run[k] = entry >> 8
        for bits, window in zip(streams, windows, strict=True):
            bits.position -= ib.ctz(window)

    def _read_tables(self, block: Block) -> int:
        """Return where the bitstream starts, or 0 if a table is invalid."""
        data, at = self.source.data[: block.end], block.modes_at + 1
        distribution = fse.Distribution(ib.local(fse.MAX_SYMBOLS, ib.i16))
        for table in range(TABLES):
            if (mode := mode_of(data[block.modes_at], table)) != REPEAT_MODE:
                if not (at := read_distribution(distribution, data, at, table, mode)):
                    return 0
                build_table(self.tables, table, distribution)
                self.accuracy_logs[table] = distribution.accuracy_log
        return at

    def _decode_sequences(self, block: Block, bits: Bitstream) -> int:
        """All sequences are read even after a bad offset, so that the error is the one that a GPU finds."""
        states = first_states(self.tables, tuple(self.accuracy_logs[k] for k in range(TABLES)), bits)
        out = self.out[min(self.progress.origin, len(self.out)) :]
        executor = Executor(out, self.progress.size - self.progress.origin, self.literals)
        group, used, are_offsets_valid, end = ib.local((_GROUP, 3), ib.u32), ib.i64(0), True, 0
        for first in range(0, block.sequence_count, _GROUP):
            sequences = group[: min(block.sequence_count - first, _GROUP)]
            end = self._read_group(sequences, states, bits)
            for k in range(len(sequences)):
                used, self.size = used + sequences[k, 0], self.size + sequences[k, 2]
            is_plausible = used <= block.literal_count and self.size <= MAX_BLOCK_SIZE
            if self.writes and are_offsets_valid and is_plausible:
                are_offsets_valid = executor.run(sequences, self.size - block.literal_count + used)
        if error_code := sequences_error(block, end - bits.floor, used, self.size):
            return error_code
        copy_clipped(out, executor.start + executor.size, self.literals[used : block.literal_count])
        return 0 if are_offsets_valid else StreamError.DISTANCE

    def _read_group(self, sequences: ib.Array, states: States, bits: Bitstream) -> int:
        """Store each one's literal length, offset and match length. Return where the last one's bits end."""
        repeated, end = self.progress.repeated, 0
        for k in range(len(sequences)):
            wide, value_bits = peek_wide(bits.words, bits.position), states.value_bits
            literal_length, offset_value, match_length = states.values(wide)
            end, window = bits.position - value_bits, ib.u32(wide << (value_bits & 63) >> 32)
            if value_bits > 64 - MAX_UPDATE_BITS:
                window = peek(bits.words, end)
            bits.position = end - states.update_bits
            states.advance(self.tables, window)
            repeated.update(offset_value, literal_length)
            sequences[k, 0], sequences[k, 1], sequences[k, 2] = literal_length, repeated.first, match_length
        return end
