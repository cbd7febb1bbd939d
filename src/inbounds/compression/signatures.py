"""Recognises a stream that failed because it was given to the wrong codec."""

from typing import Any

from inbounds.batching.error_codes import ErrorCode


class WrongCodec(ErrorCode):
    """The members have the names of the codecs that are needed."""

    ZLIB = "request", 'the stream starts with a zlib header, so the codec must be "zlib"'
    GZIP = "request", 'the stream starts with a gzip header, so the codec must be "gzip"'
    ZSTD = "request", 'the stream starts with a Zstandard frame, so the codec must be "zstd"'
    LZ4 = "request", 'the stream starts with an LZ4 frame, so the codec must be "lz4"'
    BLOSC = "request", 'the stream starts with a Blosc header, so the codec must be "blosc"'


_SIGNATURES = {
    # These have the usual window of 32 KiB. With the others, too many raw streams would pass for zlib.
    WrongCodec.ZLIB: (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"),
    WrongCodec.GZIP: (b"\x1f\x8b\x08",),
    WrongCodec.ZSTD: (b"\x28\xb5\x2f\xfd",),
    WrongCodec.LZ4: (b"\x04\x22\x4d\x18", b"\x02\x21\x4c\x18"),
}


def wrong_codec(stream: Any, codec: str) -> WrongCodec | None:
    """Return the error for a stream that starts with the signature of another codec than this."""
    head = bytes(stream[:16])
    found = next((error for error, starts in _SIGNATURES.items() if head.startswith(starts)), None)
    # Blosc has no magic number, but its header has two versions and the stream's length.
    if head.startswith(b"\x02\x01") and int.from_bytes(head[12:], "little") == len(stream):
        found = WrongCodec.BLOSC
    return found if found and found.name.lower() != codec else None
