"""The headers of frames, blocks and sections. They can be read without decoding anything."""

import inbounds as ib
from inbounds.batching.byte_order import little_endian, padded_little_endian
from inbounds.batching.record import Record
from inbounds.compression.decompressor import UNKNOWN_SIZE
from inbounds.compression.error_codes import StreamError
from inbounds.compression.zstd.error_codes import ZstdError

MAX_BLOCK_SIZE = 1 << 17
MIN_MATCH = 3
CHECKSUM_BYTES = 4
RAW, RLE, COMPRESSED, TREELESS = range(4)
"""The types of a literals section. The first three are also the types of a block."""
PREDEFINED_MODE, RLE_MODE, FSE_MODE, REPEAT_MODE = range(4)
LITERAL_LENGTHS, OFFSETS, MATCH_LENGTHS = range(3)
"""The three tables of a sequences section, in the order of their descriptions."""

_MAGIC, _OLDEST_MAGIC, _SKIPPABLE_MAGIC = 0xFD2FB528, 0xFD2FB51E, 0x184D2A50
_SINGLE_SEGMENT, _RESERVED, _HAS_CHECKSUM = 32, 8, 4
_BLOCK_HEADER_BYTES = 3


@ib.struct
class Block(Record):
    """A block, and what it inherits in its frame. One that is all zeros stands before the start of a stream.

    Positions count the bytes of the stream. A raw or an RLE block is described as one that has only literals.
    """

    start: int = 0
    """Errors are reported at this position."""
    end: int = 0
    error_code: int = 0
    """A block with an error is empty, and is the last of its stream."""
    starts_frame: bool = False
    has_successor: bool = False
    """Whether its frame has another block."""
    has_checksum: bool = False
    has_four_streams: bool = False
    content_size: int = 0
    literals_type: int = 0
    literal_count: int = 0
    literals_start: int = 0
    literals_end: int = 0
    tree_start: int = 0
    """The latest Huffman tree description, or 0."""
    sequence_count: int = 0
    modes_at: int = 0
    """The byte of compression modes. The table descriptions and the bitstream follow it."""
    literal_lengths_at: int = 0
    """This and the next two are the `modes_at` of the latest block that defined the table, or 0."""
    offsets_at: int = 0
    match_lengths_at: int = 0

    @property
    def has_huffman_literals(self) -> bool:
        return self.literals_type >= COMPRESSED

    @property
    def precedes_checksum(self) -> bool:
        return self.has_checksum and not self.has_successor

    @property
    def min_size(self) -> int:
        return self.literal_count + MIN_MATCH * self.sequence_count

    @property
    def max_size(self) -> int:
        return MAX_BLOCK_SIZE if self.sequence_count else self.literal_count

    def advance(self, data: ib.Array) -> bool:
        """Become the next block of a stream, and return whether there is one."""
        if self.error_code:
            return False
        self.start = self.end + CHECKSUM_BYTES * self.precedes_checksum
        self.starts_frame, error_code = not self.has_successor, 0
        if self.starts_frame:
            self._skip_skippable_frames(data)
            if 0 < self.start == len(data):
                return False
            error_code = self._read_frame_header(data)
        self.error_code = error_code or self._read_block_header(data)
        if self.error_code:
            self.literals_type, self.literal_count, self.sequence_count = RAW, 0, 0
            self.start = len(data) if self.error_code == StreamError.TRUNCATED else self.start
        return True

    def _skip_skippable_frames(self, data: ib.Array) -> None:
        while self.start + 4 <= len(data) and little_endian(data, self.start, 4) & ~15 == _SKIPPABLE_MAGIC:
            self.start += 8 + padded_little_endian(data, self.start + 4, 4)

    def _read_frame_header(self, data: ib.Array) -> int:
        """Move `start` past the header. The window size is ignored, since the whole output is at hand."""
        if (present := min(len(data) - self.start, 4)) < 0:
            return StreamError.TRUNCATED
        if (magic := padded_little_endian(data, self.start, 4)) != _MAGIC & (1 << 8 * present) - 1:
            if _OLDEST_MAGIC <= magic < _MAGIC:
                return ZstdError.LEGACY
            return StreamError.TRAILING_DATA if self.start else ZstdError.MAGIC
        descriptor = padded_little_endian(data, self.start + 4, 1)
        is_single_segment = descriptor & _SINGLE_SEGMENT != 0
        id_at, id_bytes = self.start + 6 - is_single_segment, 1 << (descriptor & 3) >> 1
        size_bytes = 1 << (descriptor >> 6) if descriptor >> 6 or is_single_segment else 0
        if (end := id_at + id_bytes + size_bytes) > len(data):
            return StreamError.TRUNCATED
        if descriptor & _RESERVED:
            return ZstdError.FRAME_HEADER
        if padded_little_endian(data, id_at, 4) & (1 << 8 * id_bytes) - 1:
            return StreamError.DICTIONARY
        size = padded_little_endian(data, id_at + id_bytes, 8) & (1 << 8 * size_bytes) - 1
        size += 256 * (size_bytes == 2)
        # A size of 2**63 or more wraps.
        self.content_size = (size if size >= 0 else ib.i64.max) if size_bytes else UNKNOWN_SIZE
        self.start, self.has_checksum = end, descriptor & _HAS_CHECKSUM != 0
        self.tree_start, self.literal_lengths_at, self.offsets_at, self.match_lengths_at = 0, 0, 0, 0
        return 0

    def _read_block_header(self, data: ib.Array) -> int:
        if (content := self.start + _BLOCK_HEADER_BYTES) > len(data):
            return StreamError.TRUNCATED
        header = little_endian(data, self.start, _BLOCK_HEADER_BYTES)
        self.has_successor, block_type, size = not header & 1, header >> 1 & 3, header >> 3
        self.end = content + (1 if block_type == RLE else size)
        if block_type > COMPRESSED:
            return ZstdError.BLOCK_TYPE
        if size > MAX_BLOCK_SIZE:
            return ZstdError.BLOCK_SIZE
        if self.end + CHECKSUM_BYTES * self.precedes_checksum > len(data):
            return StreamError.TRUNCATED
        if block_type == COMPRESSED:
            return self._read_literals_header(data, content) or self._read_sequences_header(data)
        self.literals_type, self.literal_count, self.sequence_count = block_type, size, 0
        self.literals_start, self.literals_end = content, self.end
        return 0

    def _read_literals_header(self, data: ib.Array, at: int) -> int:
        header = padded_little_endian(data, at, 5)
        self.literals_type, size_format = header & 3, header >> 2 & 3
        if self.has_huffman_literals:
            header_bytes = 2 + max(size_format, 1)
            bits = 4 * header_bytes - 2
            self.literal_count, size = header >> 4 & (1 << bits) - 1, header >> 4 + bits & (1 << bits) - 1
        else:
            header_bytes = 2 + (size_format >> 1) if size_format & 1 else 1
            self.literal_count = (header & (1 << 8 * header_bytes) - 1) >> 3 + (size_format & 1)
            size = 1 if self.literals_type == RLE else self.literal_count
        self.literals_start, self.literals_end = at + header_bytes, at + header_bytes + size
        self.has_four_streams = size_format > 0
        if self.literals_type == COMPRESSED:
            self.tree_start = self.literals_start
        if self.literals_end >= self.end:
            return ZstdError.SECTIONS
        return ZstdError.NO_TABLE if self.literals_type == TREELESS and not self.tree_start else 0

    def _read_sequences_header(self, data: ib.Array) -> int:
        header = padded_little_endian(data, self.literals_end, 3)
        count, header_bytes = header & 255, 1
        if count == 255:
            count, header_bytes = 0x7F00 + (header >> 8), 3
        elif count >= 128:
            count, header_bytes = (count - 128 << 8) + (header >> 8 & 255), 2
        self.sequence_count, self.modes_at = count, self.literals_end + header_bytes
        if self.modes_at >= self.end if count else self.modes_at != self.end:
            return ZstdError.SECTIONS
        if self.min_size > MAX_BLOCK_SIZE:
            return ZstdError.BLOCK_SIZE
        return self._read_modes(data[self.modes_at]) if count else 0

    def _read_modes(self, modes: int) -> int:
        if modes & 3:
            return ZstdError.MODES
        if mode_of(modes, LITERAL_LENGTHS) != REPEAT_MODE:
            self.literal_lengths_at = self.modes_at
        if mode_of(modes, OFFSETS) != REPEAT_MODE:
            self.offsets_at = self.modes_at
        if mode_of(modes, MATCH_LENGTHS) != REPEAT_MODE:
            self.match_lengths_at = self.modes_at
        return (
            0 if self.literal_lengths_at and self.offsets_at and self.match_lengths_at else ZstdError.NO_TABLE
        )


@ib.function
def mode_of(modes: int, table: int) -> int:
    return modes >> 6 - 2 * table & 3
