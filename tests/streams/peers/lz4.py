"""liblz4 as the encoder and the reference decoder. imagecodecs ships it, but wraps few frame options."""

import ctypes
import struct

import imagecodecs
from streams.inputs import originals

from inbounds.compression import DecodeError

MAGIC, LEGACY_MAGIC = b"\x04\x22\x4d\x18", b"\x02\x21\x4c\x18"
# The extension that links the library has different names in different releases.
_LIBRARY, _VERSION = ctypes.CDLL(imagecodecs.lz4f_encode.__globals__["__file__"]), 100
_LEGACY_BLOCK = 8 << 20
_REFERENCE_BYTES = 2 << 20
_buffer = ctypes.create_string_buffer(_LEGACY_BLOCK)


def _call(name, *arguments):
    function = _LIBRARY[f"LZ4F_{name}"]
    function.restype = ctypes.c_ssize_t
    return function(*(ctypes.c_size_t(each) if isinstance(each, int) else each for each in arguments))


def block(data, level=1):
    """Levels from 2 are those of LZ4HC, and those below 1 accelerate."""
    return imagecodecs.lz4_encode(data, level if level > 1 else 2 - level, hc=level > 1)


def frame(data, level=0, options=0, step=None, size_id=4, dictionary_id=0):
    """The bits of `options` are: independent blocks, content checksum, content size and block checksums.

    A block ends after every `step` bytes.
    """
    independent, checksum, has_size, block_checksums = (options >> k & 1 for k in range(4))
    fields = size_id, independent, checksum, 0, len(data) * has_size, dictionary_id, block_checksums, level, 1
    preferences, context = struct.pack("4iQIiiI16x", *fields), ctypes.c_void_p()
    out, parts, step = ctypes.create_string_buffer(2 * len(data) + 64), [], step or len(data) or 1
    _call("createCompressionContext", ctypes.byref(context), _VERSION)
    pieces = [data[at : at + step] for at in range(0, len(data), step)]
    updates = [("compressUpdate", each, len(each), None) for each in pieces]
    for name, *arguments in ("compressBegin", preferences), *updates, ("compressEnd", None):
        length = _call(name, context, out, len(out), *arguments)
        assert length >= 0
        parts.append(ctypes.string_at(out, length))
    _call("freeCompressionContext", context)
    return b"".join(parts)


def legacy(data, step=_LEGACY_BLOCK):
    blocks = [block(data[at : at + step]) for at in range(0, len(data), step)]
    return LEGACY_MAGIC + b"".join(struct.pack("<I", len(each)) + each for each in blocks)


def skippable(data, number=0):
    return struct.pack("<II", 0x184D2A50 + number, len(data)) + data


def seeds(codec):
    data = originals(6, 64, 3000)
    if codec == "lz4-block":
        return [block(each, k % 15 - 2) for k, each in enumerate(data)]
    streams = [frame(each, k % 13, k // 3, (None, 700, 200)[k % 3], 4 + k % 4) for k, each in enumerate(data)]
    streams += [legacy(each, 900) for each in data[:8]]
    return streams + [streams[k] + skippable(bytes(k), k) + streams[-k] + bytes(k % 3) for k in range(12)]


def decode_block(stream, capacity=_REFERENCE_BYTES):
    size = _LIBRARY.LZ4_decompress_safe(stream, _buffer, len(stream), capacity)
    return None if size < 0 else ctypes.string_at(_buffer, size)


def reference(stream, codec):
    """The stream's bytes, or None if liblz4 refuses it. Legacy frames are walked as its command line does."""
    if codec == "lz4-block":
        return decode_block(stream)
    parts = []
    while True:
        data, length = _decode_legacy(stream) if stream.startswith(LEGACY_MAGIC) else _decode_frame(stream)
        if data is None:
            return None
        parts.append(data)
        if not (stream := stream[length:].lstrip(b"\0")):
            return b"".join(parts)


def _decode_frame(stream):
    context, size, length = ctypes.c_void_p(), ctypes.c_size_t(len(_buffer)), ctypes.c_size_t(len(stream))
    _call("createDecompressionContext", ctypes.byref(context), _VERSION)
    missing = _call("decompress", context, _buffer, ctypes.byref(size), stream, ctypes.byref(length), None)
    _call("freeDecompressionContext", context)
    return None if missing else ctypes.string_at(_buffer, size.value), length.value


def _decode_legacy(stream):
    parts, at = [], 4
    while (
        0
        < (length := int.from_bytes(stream[at : at + 4], "little"))
        <= _LIBRARY.LZ4_compressBound(_LEGACY_BLOCK)
    ):
        parts.append(decode_block(stream[at + 4 : at + 4 + length], _LEGACY_BLOCK))
        if parts[-1] is None or (at := at + 4 + length) > len(stream):
            return None, at
    return b"".join(parts), at


def _has_zero_distance(stream, at):
    """Whether the sequence that starts here has the distance 0, which liblz4 lets pass."""
    length, at = stream[at] >> 4, at + 1
    while length % 255 == 15:
        length, at = length + stream[at], at + 1
        if stream[at - 1] != 255:
            break
    return stream[at + length : at + length + 2] == b"\0\0"


def may_differ(stream, codec, ours, theirs):
    """liblz4 does not always enforce two rules of its format, or look for a dictionary that is named."""
    if not isinstance(ours, DecodeError):
        return False
    if "distance 0" in ours.cause:
        return _has_zero_distance(stream, ours.offset)
    if "needs a preset dictionary" in ours.cause:
        return MAGIC in stream[max(ours.offset - 14, 0) : ours.offset]
    is_cut_short = "last literals" in ours.cause or (codec == "lz4-block" and "ends early" in ours.cause)
    return is_cut_short and ends_in_few_literals(stream[: ours.offset])


def ends_in_few_literals(stream):
    return any(stream[-1 - count] >> 4 == count for count in range(min(len(stream), 5)))
