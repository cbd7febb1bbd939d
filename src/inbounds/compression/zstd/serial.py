"""The CPU's decoder: a thread for each stream."""

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays, Outcome
from inbounds.compression.error_codes import StreamError
from inbounds.compression.matches import RUN, copy_match, copy_run
from inbounds.compression.zstd import fse, xxh64
from inbounds.compression.zstd.bitstream import Bitstream, Source, peek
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
from inbounds.compression.zstd.progress import Progress, checksum_error, outcome_of, size_limit
from inbounds.compression.zstd.sequences import (
    MAX_STATES,
    TABLES,
    RepeatedOffsets,
    build_table,
    first_states,
    is_valid_offset,
    read_distribution,
    sequences_error,
)

_LITERAL_RUN = 64 // MAX_CODE_BITS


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
        error_code = (
            block.error_code or decoder.decode(block) or progress.finish(block, decoder.size, capacity)
        )
        if writes and block.precedes_checksum and not error_code:
            checksum = xxh64.checksum(decoder.out[progress.origin : progress.size])
            error_code = checksum_error(block, data, checksum)
        outcome = outcome_of(block, error_code, start, progress.size, size_limit(capacity, writes))
    chunk.outcomes[index] = outcome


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
        if error_code := self._decode_literals(block) if self.writes else 0:
            return error_code
        if block.sequence_count:
            at = self._read_tables(block)
            return self._execute(block, self.source.bitstream(at, block.end)) if at else ZstdError.FSE_TABLE
        _copy_clipped(self.out, self.progress.size, self.literals[: block.literal_count])
        return 0

    def _decode_literals(self, block: Block) -> int:
        section = self.source.data[block.literals_start : block.literals_end]
        if block.literals_type == RAW:
            _copy_clipped(self.literals, 0, section)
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
            for bits, start, _ in streams:
                self._decode_run(bits, self.literals[start + done :][:_LITERAL_RUN])
        is_valid = True
        for bits, start, end in streams:
            for at in range(start + common, end):
                entry = self.code.entry(bits.peek())
                self.literals[at] = entry >> 8
                bits.position -= entry & 255
            is_valid &= bits.position == bits.floor
        return is_valid

    def _decode_run(self, bits: Bitstream, run: ib.Array) -> None:
        window = ib.u64(bits.peek()) << 32 | ib.u64(peek(bits.words, bits.position - 32))
        total = ib.i32(0)
        for k in ib.unroll(range(_LITERAL_RUN)):
            entry = self.code.entry(ib.u32(window >> 32))
            run[k], window, total = entry >> 8, window << (entry & 63), total + entry
        bits.position -= total & 255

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

    def _execute(self, block: Block, bits: Bitstream) -> int:
        """All sequences are read even after a bad offset, so that the error is the one that a GPU finds."""
        states = first_states(self.tables, tuple(self.accuracy_logs[k] for k in range(TABLES)), bits)
        out, repeated, origin = self.out, self.progress.repeated, self.progress.origin
        at, used, offsets_are_valid, last_update_bits = self.progress.size, 0, True, 0
        for _ in range(block.sequence_count):
            literal_length, offset_value, match_length = states.values(bits.words, bits.position)
            last_update_bits = states.update_bits
            bits.position = states.advance(self.tables, bits.words, bits.position)
            repeated.update(offset_value, literal_length)
            match_start, next_used = at + literal_length, used + literal_length
            if at < len(out) and next_used <= block.literal_count:
                self._copy_literals(at, used, literal_length)
                if is_valid_offset(repeated.first, match_start - origin):
                    if (length := min(match_length, len(out) - match_start)) > 0:
                        copy_match(out, match_start, repeated.first, length)
                elif match_start < len(out):
                    offsets_are_valid = False
            at, used = match_start + match_length, next_used
            if at > self.progress.size + MAX_BLOCK_SIZE:
                out = out[:0]
        self.size = at - self.progress.size + block.literal_count - used
        spare_bits = bits.position + last_update_bits - bits.floor
        if error_code := sequences_error(block, spare_bits, used, self.size):
            return error_code
        _copy_clipped(out, at, self.literals[used : block.literal_count])
        return 0 if offsets_are_valid else StreamError.DISTANCE

    def _copy_literals(self, at: int, start: int, length: int) -> None:
        if at + length + RUN <= len(self.out):
            copy_run(self.out, at, self.literals, start)
            for done in range(RUN, length, RUN):
                copy_run(self.out, at + done, self.literals, start + done)
        else:
            _copy_clipped(self.out, at, self.literals[start : start + length])


@ib.function
def _copy_clipped(out: ib.Array, at: int, source: ib.Array) -> None:
    """Copy as much of `source` as fits."""
    target = out[min(at, len(out)) :]
    for k in range(min(len(source), len(target))):
        target[k] = source[k]
