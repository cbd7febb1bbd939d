"""The structure of LZ4's frames, which the host and the device both walk."""

import enum

import inbounds as ib
from inbounds.batching.byte_order import little_endian, padded_little_endian
from inbounds.batching.record import Record
from inbounds.compression.error_codes import StreamError
from inbounds.compression.lz4.error_codes import Lz4Error
from inbounds.compression.lz4.xxhash import xxh32

MAGIC, LEGACY_MAGIC, _SKIPPABLE_MAGIC = 0x184D2204, 0x184C2102, 0x184D2A50
INDEPENDENT, _BLOCK_CHECKSUMS, _CONTENT_CHECKSUM = 0x20, 0x10, 0x04
_CONTENT_SIZE, _DICTIONARY_ID = 0x08, 0x01
_VERSION, _VERSION_AND_RESERVED = 0x40, 0xC2
_STORED = 1 << 31
_LEGACY_BLOCK_SIZE = 8 << 20
_LEGACY_BOUND = _LEGACY_BLOCK_SIZE + _LEGACY_BLOCK_SIZE // 255 + 16


class Kind(enum.IntEnum):
    SKIPPED = 0
    HEADER = 1
    COMPRESSED_BLOCK = 2
    STORED_BLOCK = 3
    END_MARK = 4


@ib.struct
class Item:
    """A piece of a stream. A block's data is from `start` to `end`. Any checksum lies at `end`."""

    kind: int = Kind.SKIPPED
    start: int = 0
    end: int = 0
    has_checksum: bool = False


@ib.struct
class Frame(Record):
    """What a frame's descriptor says."""

    flags: int = 0
    """This is the byte FLG. A legacy frame has no version in it."""
    max_block_size: int = 0
    """It is 0 between frames."""
    content_size: int = 0
    """As in liblz4, 0 means that it is unknown."""

    @property
    def is_legacy(self) -> bool:
        return self.max_block_size == _LEGACY_BLOCK_SIZE


@ib.struct
class FrameReader:
    data: ib.Array
    at: int
    frame: Frame
    error_code: int = 0
    offset: int = 0

    def has_more(self) -> bool:
        may_end = self.at > 0 and (not self.frame.max_block_size or self.frame.is_legacy)
        return not self.error_code and (self.at < len(self.data) or not may_end)

    def read(self) -> Item:
        """Read the next item. After an error, it is one to skip."""
        item, start = Item(), self.at
        word = self._read_word()
        if self.frame.is_legacy and not 0 < word <= _LEGACY_BOUND:
            self.frame.max_block_size = 0
        if self.frame.max_block_size:
            item = self._read_block(word)
        elif word == MAGIC:
            item.kind = Kind.HEADER
            self._read_descriptor()
        elif word == LEGACY_MAGIC:
            item.kind, self.frame = Kind.HEADER, Frame(INDEPENDENT, _LEGACY_BLOCK_SIZE)
        elif word & -16 == _SKIPPABLE_MAGIC:
            length = self._read_word()
            self.at += length
        elif start and not word & 255:
            # As after a gzip member, zeros are padding.
            self.at = start
            while self.at < len(self.data) and not self.data[self.at]:
                self.at += 1
        elif start and not _may_start_frame(word, min(len(self.data) - start, 4)):
            self.at = start
            self._fail(StreamError.TRAILING_DATA, start)
        else:
            self._fail(Lz4Error.MAGIC, start)
        if self.at > len(self.data):
            self.error_code, self.offset = StreamError.TRUNCATED, len(self.data)
        if self.error_code:
            item.kind, item.has_checksum = Kind.SKIPPED, False
        return item

    def _read_block(self, word: int) -> Item:
        frame, length = self.frame, word & _STORED - 1
        item = Item(Kind.STORED_BLOCK if word & _STORED else Kind.COMPRESSED_BLOCK, self.at, self.at + length)
        item.has_checksum = frame.flags & (_BLOCK_CHECKSUMS if word else _CONTENT_CHECKSUM) != 0
        self.at = item.end + 4 * item.has_checksum
        if not word:
            item.kind, frame.max_block_size = Kind.END_MARK, 0
        elif length > frame.max_block_size and not frame.is_legacy:
            self.at = item.start
            self._fail(Lz4Error.BLOCK_SIZE, item.start - 4)
        return item

    def _read_descriptor(self) -> None:
        data, start = self.data, self.at
        flags = int(data[start]) if start < len(data) else 0
        self.at += 3 + (8 if flags & _CONTENT_SIZE else 0) + (4 if flags & _DICTIONARY_ID else 0)
        if self.at > len(data):
            return
        size_code = int(data[start + 1])
        if flags & _VERSION_AND_RESERVED != _VERSION or size_code & 0xCF != 0x40:
            self._fail(Lz4Error.DESCRIPTOR, start)
        elif xxh32(data[start : self.at - 1]) >> 8 & 255 != data[self.at - 1]:
            self._fail(Lz4Error.HEADER_CHECKSUM, self.at - 1)
        elif flags & _DICTIONARY_ID:
            self._fail(StreamError.DICTIONARY, self.at - 5)
        content_size = little_endian(data, start + 2, 8) if flags & _CONTENT_SIZE else 0
        self.frame = Frame(flags, 256 << (size_code >> 3), content_size)

    def _read_word(self) -> int:
        """Read four bytes, which are zeros past the end."""
        self.at += 4
        return padded_little_endian(self.data, self.at - 4, 4)

    def _fail(self, error_code: int, offset: int) -> None:
        self.error_code, self.offset = error_code, offset


@ib.function
def _may_start_frame(word: int, count: int) -> bool:
    """Return whether the `count` bytes of a word are the start of a magic number."""
    mask = (1 << 8 * count) - 1
    return word in (MAGIC & mask, LEGACY_MAGIC & mask) or word & -16 == _SKIPPABLE_MAGIC & mask
