"""The errors of Blosc."""

from inbounds.batching.error_codes import ErrorCode


class BloscError(ErrorCode):
    VERSION = "damaged", "the stream does not start with a Blosc header"
    HEADER = "damaged", "the sizes or the flags in a Blosc header are impossible"
    BLOCK_PLACE = "damaged", "a Blosc block lies outside the stream, or overlaps others"
    BLOCK_SIZE = "damaged", "a Blosc block does not decompress to the size that the header states"
    BLOSC2 = "unsupported", "the stream is in the format of Blosc2, and only Blosc 1 can be read"
    CODEC = "unsupported", "a Blosc header names an unknown codec, or an unknown version of one"
    SMALL_BLOCKS = "unsupported", "a Blosc stream has blocks of under 64 bytes"
    SPLIT_COUNT = "unsupported", "a Blosc stream has more than 1,048,576 splits"
