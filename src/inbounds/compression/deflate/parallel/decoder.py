"""Decodes a Deflate block by self-synchronisation.

Each thread takes the tokens that start in one subsequence of the window. It does not know where the first of
them starts, so it guesses. A wrong guess soon falls into step with the true codes, so most threads still end
at the right bit. Each thread then starts again where the one before ended, until all up to the block's end
agree. A scan of their output sizes tells each where to write.
"""

import inbounds as ib
from inbounds.batching.rounding import ceil_div
from inbounds.compression.deflate.code_lengths import (
    MAX_HEADER_BITS,
    MAX_LENGTHS,
    PRECODE_ENTRIES,
    read_code_lengths,
)
from inbounds.compression.deflate.cursor import END_OF_BLOCK, Cursor, token_event
from inbounds.compression.deflate.huffman import (
    DISTANCE_SYMBOLS,
    END,
    FIXED_LENGTHS,
    INVALID,
    LITERAL,
    LITERAL_SYMBOLS,
    MAX_DISTANCE,
    BlockCodes,
    Token,
)
from inbounds.compression.deflate.parallel.marked_output import MarkedOutput, TokenWriter
from inbounds.compression.deflate.parallel.tables import build_codes
from inbounds.compression.deflate.parallel.window import SLACK_BYTES, WindowReader, load_window
from inbounds.compression.error_codes import StreamError
from inbounds.compression.literals import copy_by_threads
from inbounds.compression.votes import first_thread
from inbounds.kernels.prefix import block_scan

_LITERAL_BITS, _DISTANCE_BITS = 10, 8
_LITERAL_MASK = (1 << _LITERAL_BITS) - 1
_RUN = 3
"""The most literals that a thread reads in one step."""
_LEAD_IN_BITS = 512
"""The first round only looks for exits, so it reads just this much at the end of each subsequence."""
_FAR = 1 << 30
"""This is more than any count of bits or bytes within a window."""


@ib.struct
class _Subsequence:
    """One thread's tokens. Positions count bits of the window."""

    end: ib.i32
    limit: ib.i32
    """Where the stream ends."""
    entry: ib.i32 = -1
    exit: ib.i32 = 0
    size: ib.i32 = 0
    stops: bool = False
    """Whether a token ends the block or is damaged. `exit` and `size` then count what follows it too."""


@ib.struct
class ParallelDecoder:
    """The decoder that `blocks.py` describes. All of its methods are collectives."""

    output: MarkedOutput
    subsequence_bits: ib.Const
    words: ib.Array
    codes: BlockCodes
    has_fixed_codes: bool
    expected_bits: int
    """A guess at the next block's length. Threads that are sent past its end only waste time."""

    def __init__(self, output: MarkedOutput, subsequence_words: ib.Const) -> None:
        self.output, self.subsequence_bits = output, 32 * subsequence_words
        self.words = ib.shared(ib.block_size() * subsequence_words + SLACK_BYTES // 4, ib.u32)
        self.codes = BlockCodes(_LITERAL_BITS, _DISTANCE_BITS, in_shared_memory=True)
        self.has_fixed_codes, self.expected_bits = False, _FAR

    def copy_stored(self, cursor: Cursor, stored: ib.Array) -> None:
        if self.output.writes:
            copy_by_threads(self.output.out[cursor.size :], stored, ib.thread_id(), ib.block_size())

    def read_codes(self, cursor: Cursor, is_fixed: bool) -> bool:
        if is_fixed and self.has_fixed_codes:
            return True
        lengths, precode = ib.shared(MAX_LENGTHS, ib.u8), ib.shared(PRECODE_ENTRIES, ib.u8)
        literals, distances = ib.i32(LITERAL_SYMBOLS), ib.i32(DISTANCE_SYMBOLS)
        reader, self.has_fixed_codes = WindowReader(self.words, cursor.position & 7), is_fixed
        if is_fixed:
            for symbol in range(ib.thread_id(), MAX_LENGTHS, ib.block_size()):
                lengths[symbol] = FIXED_LENGTHS[symbol]
        else:
            load_window(self.words, cursor.data, cursor.position >> 3, MAX_HEADER_BITS)
            if ib.thread_id() == 0:
                literals, distances = read_code_lengths(reader, lengths, precode)
        literals, distances, end = ib.block.broadcast((literals, distances, reader.position))
        cursor.position = (cursor.position & -8) + end
        if literals:
            build_codes(self.codes, lengths, literals, distances)
        return bool(literals)

    def decode_tokens(self, cursor: Cursor) -> None:
        start = cursor.position
        while True:
            done = cursor.position - start
            if self._decode_window(cursor, self.expected_bits - done if done < self.expected_bits else done):
                break
        done = cursor.position - start
        self.expected_bits = done + (done >> 3) + self.subsequence_bits

    def _decode_window(self, cursor: Cursor, wanted_bits: int) -> bool:
        """Decode the tokens of one window. Return whether the block has ended or is damaged."""
        thread, first_byte, first_bit = ib.thread_id(), cursor.position >> 3, cursor.position & 7
        limit = min(8 * (len(cursor.data) - first_byte), _FAR)
        # A token that starts at the very end of the stream shows that it is truncated.
        threads = min(
            ceil_div(min(wanted_bits, limit + 1 - first_bit), self.subsequence_bits), ib.block_size()
        )
        load_window(self.words, cursor.data, first_byte, threads * self.subsequence_bits)
        start = ib.i32(first_bit + thread * self.subsequence_bits)
        own = _Subsequence(min(start + self.subsequence_bits, limit + 1), limit)
        last = self._synchronise(own, start, threads)

        position = cursor.size + block_scan(own.size if thread <= last else 0)[0]
        is_decisive = thread == last or position + own.size > cursor.capacity
        event, token_start = ib.i32(0), ib.i32(0)
        if thread <= last and (self.output.writes or is_decisive):
            event, token_start = self._write_tokens(own, cursor, position)
        found = event, token_start, own.exit, position + own.size
        event, token_start, end, cursor.size = ib.block.broadcast(
            found, first_thread(event != 0 or thread == last)
        )
        cursor.position = 8 * first_byte + end
        if event and event != END_OF_BLOCK:
            cursor.fail(event, first_byte + (token_start >> 3))
        return bool(event)

    def _synchronise(self, own: _Subsequence, start: ib.i32, threads: int) -> int:
        """Find each thread's true entry. Return the last thread that has tokens of this block."""
        thread, exits = ib.thread_id(), ib.shared(ib.block_size(), ib.i32)
        guess = max(start, own.end - _LEAD_IN_BITS)
        while True:
            if thread < threads and guess != own.entry:
                self._skip_tokens(own, guess)
            exits[thread] = own.exit
            ib.barrier()
            guess = exits[thread - 1] if thread else start
            first = first_thread(guess != own.entry or own.stops or thread == threads - 1)
            if not ib.block.any(thread == first and guess != own.entry):
                return first

    def _read_run(self, reader: WindowReader, end: ib.i32) -> tuple[Token, ib.i32]:
        """Read a token. If it is a literal, add the short ones that follow it, and that start before `end`.

        Return it, with all the literals in its value, and its size.
        """
        start, bits = reader.position, reader.peek()
        token = self.codes.read_token(reader)
        size, end = token.size, min(end, start + 33 - _LITERAL_BITS) if token.flags & LITERAL else 0
        for k in ib.unroll(range(1, _RUN)):
            entry = self.codes.literals.primary[bits >> (reader.position - start & 31) & _LITERAL_MASK]
            if (reader.position < end) & (entry & LITERAL != 0):
                token.value |= ib.i32(entry >> 16 << 8 * k)
                reader.skip(ib.i32(entry & 63))
                size += 1
        return token, size

    def _skip_tokens(self, own: _Subsequence, entry: ib.i32) -> None:
        """Read past ends and invalid codes too, since a thread that is not yet in step meets false ones."""
        reader, size, flags = WindowReader(self.words, entry), ib.i32(0), ib.u32(0)
        while reader.position < own.end:
            token, token_size = self._read_run(reader, own.end)
            size += token_size
            flags |= token.flags
        own.entry, own.exit, own.size = entry, reader.position, size
        own.stops = flags & (END | INVALID) != 0 or reader.position > own.limit

    def _write_tokens(self, own: _Subsequence, cursor: Cursor, position: int) -> tuple[ib.i32, ib.i32]:
        """Decode up to the first event, and set `exit` and `size`. Return the event and its token's start."""
        reader, writer = WindowReader(self.words, own.entry), TokenWriter(self.output, position)
        history = ib.i32(min(position - cursor.origin, MAX_DISTANCE))
        room = ib.i32(min(max(cursor.capacity - position, 0), _FAR))
        safe_end = min(own.end, own.limit - _LITERAL_BITS)  # Further literals must cause no event.
        event, start, done = ib.i32(0), own.entry, ib.i32(0)
        while reader.position < own.end:
            start = reader.position
            token, size = self._read_run(reader, safe_end if room - done >= _RUN else 0)
            if event := token_event(token, reader.position > own.limit, history + done, room - done):
                size = room - done if event == StreamError.TOO_LONG else 0
            if size and self.output.writes:
                writer.put(token, size)
            done += size
            if event:
                break
        writer.flush()
        own.exit, own.size = reader.position, done
        return event, start
