"""The errors of LZ4's blocks and frames."""

from inbounds.batching.error_codes import ErrorCode


class Lz4Error(ErrorCode):
    ZERO_DISTANCE = "damaged", "a match has the distance 0"
    DISTANCE = "damaged", "a match reaches back before the start of the data, or into a preset dictionary"
    DESCRIPTOR = "damaged", "an LZ4 frame's descriptor has an unknown version, block size or flag"
    HEADER_CHECKSUM = "damaged", "the checksum of an LZ4 frame's descriptor is wrong"
    BLOCK_CHECKSUM = "damaged", "the checksum of an LZ4 block is wrong"
    BLOCK_SIZE = "damaged", "an LZ4 block is larger than its frame allows"
    BLOCK_END = "damaged", "an LZ4 block does not end with its last literals"
    MAGIC = (
        "damaged",
        'the stream does not start with an LZ4 frame; a raw block needs the codec "lz4-block", without the '
        "4-byte size that numcodecs puts before it",
    )
    SIZE_PREFIX = (
        "request",
        "this LZ4 block follows its size in 4 bytes, as numcodecs writes it; pass it without those bytes",
    )
