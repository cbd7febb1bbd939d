"""Reads each stream's header on the host, and lists its blocks and their splits."""

import enum

import numpy as np

import inbounds as ib
from inbounds.batching.byte_order import big_endian, little_endian
from inbounds.batching.record import Record
from inbounds.batching.rounding import ceil_div, round_up
from inbounds.batching.streams import Streams
from inbounds.compression.blosc.error_codes import BloscError
from inbounds.compression.chunk import OUTPUT_ALIGNMENT, StreamChunk
from inbounds.compression.error_codes import StreamError

MAX_RATIO = 1 << 15
"""This is Zstd's, whose block of 128 KiB can take four bytes."""
_HEADER_BYTES, _VERSION, _LAST_BLOSC2_VERSION, _CODEC_VERSION = 16, 2, 6, 1
_BLOSC2_FRAME = int.from_bytes(b"b2frame", "big")
_BYTE_SHUFFLE, _MEMCPY, _BIT_SHUFFLE, _RESERVED, _UNSPLIT = 0x01, 0x02, 0x04, 0x08, 0x10
_MAX_SIZE, _MAX_BLOCK_SIZE = (1 << 31) - 1, ((1 << 31) - 1 - 255 * 4) // 3
_MAX_SPLITS_PER_BLOCK, _MIN_SPLIT_SIZE = 16, 128
_MAX_SPLITS, _MIN_MEAN_SPLIT_SIZE = 1 << 20, 64
"""These bound the tables. c-blosc writes no smaller block, but for the last."""


class Codec(enum.IntEnum):
    """The top three bits of a header's flags. LZ4HC writes LZ4."""

    BLOSCLZ = 0
    LZ4 = 1
    SNAPPY = 2
    ZLIB = 3
    ZSTD = 4
    STORED = 8
    """No header has this: a split is stored if it is as long as its output."""


class Shuffle(enum.IntEnum):
    NONE = 0
    BYTE = 1
    BIT = 2


@ib.struct
class Header(Record):
    flags: int = 0
    type_size: int = 0
    size: int = 0
    block_size: int = 0
    length: int = 0
    """The bytes of the stream, with the header. Any that follow are ignored."""
    blocks: int = 0
    splits: int = 0
    error_code: int = 0
    offset: int = 0

    def fail(self, error_code: int, offset: int) -> None:
        self.error_code, self.offset = error_code, offset
        self.size = self.blocks = self.splits = 0

    def splits_per_block(self) -> int:
        """A short last block is never split. Streams from before the flag rely on the two limits."""
        may_split = (
            self.type_size <= _MAX_SPLITS_PER_BLOCK and self.block_size // self.type_size >= _MIN_SPLIT_SIZE
        )
        return self.type_size if may_split and not self.flags & _UNSPLIT else 1


@ib.struct
class Block(Record):
    """A block's shuffled bytes are `planes` runs of equal length, and then what is left over."""

    stream: int
    out_start: int
    size: int
    shuffle: int
    planes: int
    plane_stride: int
    splits: int
    """It is 0 for a memcpy frame, which is one block that is read from the chunk's data."""
    start: int = 0
    """Where the planes lie: in the chunk's data, or else in the scratch memory."""


@ib.struct
class Split(Record):
    """An inner codec's stream, which is from `start` to `end` in the chunk's data."""

    stream: int
    start: int
    end: int
    size: int
    codec: int


def read_headers(streams: Streams) -> ib.Array:
    headers = np.empty(len(streams), Header.dtype)
    _read_headers.forall(len(streams))(headers, streams)
    return headers


@ib.kernel(checks="in_place", opt_level=1)
def _read_headers(headers: ib.Array, streams: ib.Ragged) -> None:
    headers[ib.global_id()] = _read_header(streams[ib.global_id()])


@ib.function
def _read_header(data: ib.Array) -> Header:
    header = Header()
    if len(data) < _HEADER_BYTES:
        header.fail(StreamError.TRUNCATED, len(data))
        return header
    header.flags, header.type_size = data[2], data[3]
    header.size, header.block_size, header.length = tuple(little_endian(data, at, 4) for at in (4, 8, 12))
    if data[0] != _VERSION:
        is_blosc2 = _VERSION < data[0] <= _LAST_BLOSC2_VERSION or big_endian(data, 2, 7) == _BLOSC2_FRAME
        header.fail(BloscError.BLOSC2 if is_blosc2 else BloscError.VERSION, 0)
    elif header.length > len(data):
        header.fail(StreamError.TRUNCATED, len(data))
    elif header.size:
        _count_blocks(header, data[1])
    return header


@ib.function
def _count_blocks(header: Header, codec_version: ib.u8) -> None:
    if header.flags & _RESERVED or not header.type_size:
        header.fail(BloscError.HEADER, 2)
    elif header.size > min(MAX_RATIO * header.length, _MAX_SIZE):
        header.fail(BloscError.HEADER, 4)
    elif not 0 < header.block_size <= min(header.size, _MAX_BLOCK_SIZE):
        header.fail(BloscError.HEADER, 8)
    elif header.flags & _MEMCPY:
        header.blocks = 1
        if header.length != _HEADER_BYTES + header.size:
            header.fail(BloscError.HEADER, 12)
    elif header.flags >> 5 > Codec.ZSTD or codec_version != _CODEC_VERSION:
        header.fail(BloscError.CODEC, 2 if codec_version == _CODEC_VERSION else 1)
    else:
        header.blocks = ceil_div(header.size, header.block_size)
        header.splits = header.blocks + header.size // header.block_size * (header.splits_per_block() - 1)
        if _HEADER_BYTES + 4 * (header.blocks + header.splits) > header.length:
            header.fail(BloscError.HEADER, 12)
        elif header.splits > header.blocks and header.block_size % header.type_size:
            header.fail(BloscError.HEADER, 8)
        elif header.splits > header.size // _MIN_MEAN_SPLIT_SIZE + 1:
            header.fail(BloscError.SMALL_BLOCKS, 8)
        elif header.splits > _MAX_SPLITS:
            header.fail(BloscError.SPLIT_COUNT, 8)


def list_blocks(chunk: StreamChunk, headers: ib.Array) -> tuple[ib.Array, ib.Array]:
    """Return the blocks and the splits of the good streams, in order. The others' headers get an error."""
    counts = np.array([headers["blocks"], headers["splits"]])
    ends = counts.cumsum(axis=1)
    blocks, splits = np.empty(ends[0, -1], Block.dtype), np.empty(ends[1, -1], Split.dtype)
    _list_blocks.forall(len(chunk))(blocks, splits, headers, ends - counts, chunk.host_data, chunk.streams)
    if (is_good := headers["error_code"] == 0).all():
        return blocks, splits
    return blocks[is_good.repeat(counts[0])], splits[is_good.repeat(counts[1])]


@ib.kernel(checks="in_place", opt_level=1)
def _list_blocks(
    blocks: ib.Array, splits: ib.Array, headers: ib.Array, firsts: ib.Array, data: ib.Array, streams: ib.Array
) -> None:
    index = ib.global_id()
    header, stream = headers[index], streams[index]
    blocks, splits = blocks[firsts[0, index] :], splits[firsts[1, index] :]
    if header.size > stream.capacity:
        header.fail(StreamError.TOO_LONG, 4)
    if not header.size:
        return
    if header.flags & _MEMCPY:
        blocks[0] = Block(
            index, stream.out_start, header.size, Shuffle.NONE, 1, 0, 0, stream.start + _HEADER_BYTES
        )
        return
    # Blocks may be in any order. If they could share their bytes, a small stream could take very long.
    own, unused, listed = data[stream.start :][: header.length], header.length, 0
    for number in range(header.blocks):
        blocks[number] = block = _describe_block(header, index, stream.out_start, number)
        field = _HEADER_BYTES + 4 * number
        at, size = little_endian(own, field, 4), block.size // block.splits
        for _ in range(block.splits):
            length = little_endian(own, at, 4) if at + 4 <= len(own) else 0
            if length > min(len(own) - at - 4, unused):
                header.fail(BloscError.BLOCK_PLACE, field)
                return
            start, codec = stream.start + at + 4, Codec.STORED if length == size else header.flags >> 5
            splits[listed] = Split(index, start, start + length, size, codec)
            at, unused, listed = at + 4 + length, unused - length, listed + 1


@ib.function
def _describe_block(header: Header, index: int, out_start: int, number: int) -> Block:
    start = number * header.block_size
    size = min(header.block_size, header.size - start)
    splits, count = header.splits_per_block() if size == header.block_size else 1, size // header.type_size
    shuffle = Shuffle.NONE
    if count and header.flags & _BYTE_SHUFFLE and header.type_size > 1:
        shuffle = Shuffle.BYTE
    elif count and header.flags & _BIT_SHUFFLE and count % 8 == 0:
        shuffle = Shuffle.BIT
    planes = splits if shuffle == Shuffle.NONE else header.type_size
    stride = round_up(count, OUTPUT_ALIGNMENT) if splits > 1 else size // planes
    return Block(index, out_start + start, size, shuffle, planes, stride, splits)
