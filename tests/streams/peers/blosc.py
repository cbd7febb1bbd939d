"""c-blosc as the encoder and the reference decoder. It is built without Snappy, so libsnappy fills in."""

import ctypes
import itertools
import struct

import imagecodecs
from streams.inputs import originals, results
from streams.peers import lz4, zstd

from inbounds.compression import DecodeError

COMPRESSORS = "blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"
HEADER = struct.Struct("<4B3I")
_LIBRARY = ctypes.CDLL(imagecodecs.blosc_encode.__globals__["__file__"])
_MEMCPY, _UNSPLIT = 0x02, 0x10
_LZ4, _SNAPPY, _ZSTD = 1, 2, 4
_buffer = ctypes.create_string_buffer(2 << 20)


def compress(data, compressor="lz4", level=5, shuffle=1, type_size=2, block_size=0):
    """`shuffle` is 0 for none, 1 for bytes and 2 for bits."""
    if compressor == "snappy":
        stream = compress(data, "lz4", level, shuffle, type_size, block_size)
        return _recompress(stream, _SNAPPY, _lz4_to_snappy)
    out, size = ctypes.create_string_buffer(len(data) + HEADER.size), ctypes.c_size_t
    arguments = (
        size(type_size),
        size(len(data)),
        data,
        out,
        size(len(out)),
        compressor.encode(),
        size(block_size),
    )
    return ctypes.string_at(out, _LIBRARY.blosc_compress_ctx(level, shuffle, *arguments, 1))


def _lz4_to_snappy(split, size):
    data = imagecodecs.lz4_decode(split, out=size)
    return packed if len(packed := imagecodecs.snappy_encode(data)) < size else data


def _snappy_to_stored(split, size):
    if not split.startswith(imagecodecs.snappy_encode(bytes(size))[: -(-size.bit_length() // 7)]):
        raise ValueError("the split states another size")
    return imagecodecs.snappy_decode(split)


def _zstd_to_stored(split, size):
    """We may decode a frame that libzstd refuses, if that is allowed outside Blosc too."""
    (ours,), theirs = results([split], "zstd"), zstd.reference(split, "zstd")
    assert ours == theirs or zstd.may_differ(split, "zstd", ours, theirs)
    return ours


def blocks_of(stream):
    """For each block, its splits: where each starts, its bytes, and the size of its output."""
    _, _, flags, type_size, size, block_size, length = HEADER.unpack_from(stream)
    stream, is_split = (
        stream[:length],
        not flags & _UNSPLIT and type_size <= 16 and block_size // type_size >= 128,
    )
    for number, start in enumerate(range(0, size, block_size)):
        (at,), splits = struct.unpack_from("<I", stream, HEADER.size + 4 * number), []
        count = type_size if is_split and start + block_size <= size else 1
        for _ in range(count):
            (length,) = struct.unpack_from("<I", stream, at)
            (split,) = struct.unpack_from(f"{length}s", stream, at + 4)
            splits.append((at + 4, split, min(block_size, size - start) // count))
            at += 4 + length
        yield splits


def _recompress(stream, codec, convert):
    """The stream with another codec, whose compressed splits are `convert(split, size)`, last block first."""
    version, codec_version, flags, type_size, size, block_size, _ = HEADER.unpack_from(stream)
    if flags & _MEMCPY or not size:
        return stream
    blocks = []
    for splits in blocks_of(stream):
        parts = [split if len(split) == room else convert(split, room) for _, split, room in splits]
        blocks.insert(0, b"".join(struct.pack("<I", len(each)) + each for each in parts))
    *starts, length = itertools.accumulate(map(len, blocks), initial=HEADER.size + 4 * len(blocks))
    header = HEADER.pack(version, codec_version, flags & 31 | codec << 5, type_size, size, block_size, length)
    return header + struct.pack(f"<{len(blocks)}I", *reversed(starts)) + b"".join(blocks)


def seeds(codec):
    type_sizes, block_sizes = (1, 2, 4, 8, 3, 16, 20), (0, 0, 256, 1000, 512)
    return [
        compress(
            each,
            COMPRESSORS[k // 8 % len(COMPRESSORS)],
            9 - k % 11 % 10,
            k % 3,
            type_sizes[k % 7],
            block_sizes[k % 5],
        )
        for k, each in enumerate(originals(7, 96, 5000))
    ]


def reference(stream, codec):
    """The stream's bytes, or None if c-blosc refuses it.

    It trusts the header's length, and ignores the version of an empty stream, so both are checked here.
    """
    if len(stream) < HEADER.size:
        return None
    version, _, flags, _, size, _, length = HEADER.unpack_from(stream)
    if version != 2 or length > len(stream) or size > len(_buffer) or (size and length < HEADER.size):
        return None
    if flags >> 5 == _SNAPPY:
        try:
            stream = _recompress(stream, 0, _snappy_to_stored)
        except (ValueError, ZeroDivisionError, struct.error, imagecodecs.SnappyError):
            return None
    elif flags >> 5 > _ZSTD and size and not flags & _MEMCPY:
        return None
    found = _LIBRARY.blosc_decompress_ctx(stream, _buffer, ctypes.c_size_t(size), 1)
    return ctypes.string_at(_buffer, size) if found == size else None


def may_differ(stream, codec, ours, theirs):
    """Blocks must not share their bytes, and the inner codecs are as strict as they are alone."""
    if not isinstance(ours, DecodeError):
        return (
            stream[2] >> 5 == _ZSTD
            and theirs is None
            and ours == reference(_recompress(stream, 0, _zstd_to_stored), codec)
        )
    if "under 64 bytes" in ours.cause:
        return HEADER.unpack_from(stream)[-2] < 64
    splits = [split for block in blocks_of(stream) for split in block]
    if "overlaps" in ours.cause:
        return sum(len(split) for _, split, _ in splits) > HEADER.unpack_from(stream)[-1]
    start, split, _ = max(each for each in splits if each[0] <= ours.offset)
    inner = DecodeError(ours.kind, ours.cause, ours.offset - start)
    if stream[2] >> 5 == _ZSTD:
        return zstd.may_differ(split, "zstd", inner, zstd.reference(split, "zstd"))
    if stream[2] >> 5 == _LZ4 and "does not decompress to the size" in ours.cause:
        return lz4.ends_in_few_literals(split)
    return stream[2] >> 5 == _LZ4 and lz4.may_differ(split, "lz4-block", inner, theirs)
