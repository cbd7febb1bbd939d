"""The errors of Zstandard."""

from inbounds.batching.error_codes import ErrorCode


class ZstdError(ErrorCode):
    MAGIC = "damaged", "the stream does not start with a Zstandard frame"
    LEGACY = "unsupported", "the frame has a format from before Zstandard 0.8"
    FRAME_HEADER = "damaged", "a Zstandard frame header has its reserved bit set"
    BLOCK_TYPE = "damaged", "a Zstandard block has the reserved type"
    BLOCK_SIZE = "damaged", "a Zstandard block holds more than 128 KiB"
    SECTIONS = "damaged", "the sections of a Zstandard block do not match its size"
    MODES = "damaged", "the sequences of a Zstandard block have reserved flags"
    NO_TABLE = "damaged", "a Zstandard block reuses a table that no earlier block has defined"
    HUFFMAN_TREE = "damaged", "the weights of a Zstandard block do not make a Huffman code"
    LITERALS = "damaged", "the literals of a Zstandard block do not end with their bitstream"
    FSE_TABLE = "damaged", "a Zstandard block has an invalid FSE table"
    SEQUENCES = "damaged", "the sequences of a Zstandard block do not end with their bitstream"
    LITERAL_LENGTHS = "damaged", "the sequences of a Zstandard block need more literals than it has"
