"""The errors of Deflate and its framings."""

from inbounds.batching.error_codes import ErrorCode


class DeflateError(ErrorCode):
    BLOCK_TYPE = "damaged", "a Deflate block has the reserved type"
    STORED_LENGTH = "damaged", "the length of a stored Deflate block does not match its complement"
    CODE_LENGTHS = "damaged", "the code lengths of a Deflate block do not make a Huffman code"
    SYMBOL = "damaged", "a Deflate block has a code that stands for nothing"
    ZLIB_HEADER = "damaged", "the stream does not start with a zlib header"
    GZIP_HEADER = "damaged", "the stream does not start with a gzip header"
    GZIP_FLAGS = "damaged", "a gzip header has an unknown method or reserved flags"
    GZIP_HEADER_CRC = "damaged", "the checksum of a gzip header is wrong"
