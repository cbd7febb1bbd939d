"""Decodes Huffman literals, with a warp for each of a block's four streams.

Each lane decodes a piece of the stream from a guessed start. Huffman codes synchronise themselves, so it soon
meets the path from its true start, which is where the lane before it ends. Then it decodes again, and writes.
"""

import inbounds as ib
from inbounds.compression.chunk import ChunkArrays
from inbounds.compression.zstd.bitstream import Bitstream, Source, peek, without_bits
from inbounds.compression.zstd.error_codes import ZstdError
from inbounds.compression.zstd.huffman import MAX_CODE_BITS, STREAMS, HuffmanCode, literal_stream
from inbounds.compression.zstd.parallel.segment import Segment

THREADS = 32 * STREAMS
PIECE_BITS = 840
"""Codes that all have one length never synchronise. Every such length divides this, so guesses are right."""


@ib.kernel
def decode_literals(chunk: ChunkArrays, segment: Segment, piece_bits: ib.Const) -> None:
    task = segment.tasks[ib.block_id()]
    if not task.block.has_huffman_literals:
        return
    source, code, error_codes = Source(chunk, task.stream), HuffmanCode(), segment.error_codes
    if ib.block.any(ib.thread_id() == 0 and not code.read(source, task.block)):
        error_codes[ib.block_id()] = ZstdError.HUFFMAN_TREE
        return
    code.fill(ib.warp_id(), STREAMS, ib.lane_id(), 32)
    ib.barrier()
    bits, start, end = literal_stream(source, task.block, ib.warp_id())
    staged = ib.shared((STREAMS, (piece_bits + 2 + 31) // 32 * 32), ib.u32)[ib.warp_id()]
    while bits.position > bits.floor and start < end:
        piece = _synchronise(code, bits, staged, piece_bits)
        total = ib.warp.scan(piece.count)
        stop = task.literals_at + min(start + total, end, task.literal_room)
        piece.write(segment.literals, task.literals_at + start + total - piece.count, stop)
        start += ib.warp.broadcast(total, 31)
    if bits.position != bits.floor or start != end:
        error_codes[ib.block_id()] = ZstdError.LITERALS


@ib.struct
class _Piece:
    """The `count` codes from `start` down to `end`, which is the first boundary at or below `limit`."""

    code: HuffmanCode
    words: ib.Array
    start: ib.i32
    limit: ib.i32
    end: ib.i32 = 0
    count: ib.i32 = 0

    def decode(self) -> None:
        self.end = self.start
        while self.end > self.limit + MAX_CODE_BITS:
            self.end -= self._pair(self.end)[1]
            self.count += 2
        while self.end > self.limit:
            self.end -= self._entry(self.end) & 255
            self.count += 1

    def move_start(self, start: ib.i32) -> None:
        """Follow the old path and the new one until they meet."""
        old, new, self.start = self.start, start, start
        while old != new and max(old, new) > self.limit:
            length = self._entry(max(old, new)) & 255
            self.count += 1 if new > old else -1
            old, new = (old, new - length) if new > old else (old - length, new)
        if old != new:
            self.end = new

    def write(self, literals: ib.Array, at: int, stop: int) -> None:
        """Write whole words where possible, since each lane's store is a transaction of its own."""
        words, aligned = literals.view(ib.u32), min(at + 3 & -4, stop)
        self._write_bytes(literals, at, aligned)
        for index in range(aligned + 3 >> 2, stop >> 2):
            low, low_bits = self._pair(self.start)
            high, high_bits = self._pair(self.start - low_bits)
            words[index] = high << 16 | low
            self.start -= low_bits + high_bits
        self._write_bytes(literals, max(aligned, stop & -4), stop)

    def _write_bytes(self, literals: ib.Array, at: int, stop: int) -> None:
        for index in range(at, stop):
            entry = self._entry(self.start)
            literals[index] = entry >> 8
            self.start -= entry & 255

    def _entry(self, position: ib.i32) -> ib.i32:
        return self.code.entry(peek(self.words, position))

    def _pair(self, position: ib.i32) -> tuple[ib.i32, ib.i32]:
        """Return two symbols as a little-endian number, and the length of their codes."""
        window = peek(self.words, position)
        first = self.code.entry(window)
        second = self.code.entry(without_bits(window, first))
        return first >> 8 | second & 0xFF00, first + second & 255


@ib.function
def _synchronise(code: HuffmanCode, bits: Bitstream, staged: ib.Array, piece_bits: ib.Const) -> _Piece:
    """Return each lane's piece of the next bits, and move past them all."""
    base = bits.stage(staged)
    top, floor = ib.i32(bits.position - base), ib.i32(max(bits.floor - base, 0))
    guess = ib.i32(top - piece_bits * ib.lane_id())
    piece = _Piece(code, staged, max(guess, floor), max(guess - piece_bits, floor))
    piece.decode()
    while True:
        previous_end = ib.warp.shuffle_up(piece.end, 1)
        start = previous_end if ib.lane_id() else top
        if ib.warp.all(start == piece.start):
            bits.position = base + ib.warp.broadcast(piece.end, 31)
            return piece
        piece.move_start(start)
