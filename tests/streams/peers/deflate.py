"""zlib and libdeflate as encoders, and zlib as the reference decoder."""

import gzip
import io
import zlib

import imagecodecs
from streams.inputs import originals

WBITS = {"deflate": -15, "zlib": 15, "gzip": 31}
STRATEGIES = zlib.Z_DEFAULT_STRATEGY, zlib.Z_FILTERED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE, zlib.Z_FIXED
FLUSHES = zlib.Z_PARTIAL_FLUSH, zlib.Z_SYNC_FLUSH, zlib.Z_FULL_FLUSH, zlib.Z_BLOCK


def compress(data, codec, level=6, memory=8, strategy=zlib.Z_DEFAULT_STRATEGY):
    compressor = zlib.compressobj(level, zlib.DEFLATED, WBITS[codec], memory, strategy)
    return compressor.compress(data) + compressor.flush()


def flushed(data, codec, step):
    """Every kind of flush in turn, after each `step` bytes."""
    compressor = zlib.compressobj(6, zlib.DEFLATED, WBITS[codec])
    parts = (
        compressor.compress(data[at : at + step]) + compressor.flush(FLUSHES[at // step % 4])
        for at in range(0, len(data), step)
    )
    return b"".join(parts) + compressor.flush()


def libdeflate(data, codec, level):
    if codec == "gzip":
        return imagecodecs.gzip_encode(data, level)
    return imagecodecs.deflate_encode(data, level, raw=codec == "deflate")


def named_gzip(data):
    with gzip.GzipFile("name.bin", "wb", fileobj=(file := io.BytesIO()), mtime=0) as writer:
        writer.write(data)
    return file.getvalue()


def seeds(codec):
    data = originals(5, 80, 3000)
    streams = [compress(each, codec, k % 10, 1 + k % 3, STRATEGIES[k % 5]) for k, each in enumerate(data)]
    streams += [flushed(each, codec, 300) for each in data[:16]]
    streams += [libdeflate(each, codec, 12) for each in data[:16]]
    if codec == "gzip":
        streams += [
            named_gzip(a) + bytes(k % 3) + b for k, (a, b) in enumerate(zip(data[:16], streams, strict=False))
        ]
    return streams


def reference(stream, codec):
    """The stream's bytes, or None if zlib refuses it."""
    parts = []
    while True:
        decompressor = zlib.decompressobj(WBITS[codec])
        try:
            parts.append(decompressor.decompress(stream))
        except zlib.error:
            return None
        if not decompressor.eof:
            return None
        if codec != "gzip" or not (stream := decompressor.unused_data.lstrip(b"\0")):
            return b"".join(parts)


def may_differ(stream, codec, ours, theirs):
    return False
