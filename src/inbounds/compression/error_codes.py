"""The errors that every compression format can report."""

from inbounds.batching.error_codes import ErrorCode


class StreamError(ErrorCode):
    TRUNCATED = "truncated", "the compressed stream ends early"
    TOO_LONG = "damaged", "the stream decompresses to more bytes than were expected"
    DISTANCE = "damaged", "a match reaches back before the start of the data"
    CHECKSUM = "damaged", "the checksum of the decompressed data is wrong"
    WRONG_SIZE = "damaged", "the decompressed data does not have the size that the stream states"
    TRAILING_DATA = "damaged", "other data follows the end of the compressed stream"
    DICTIONARY = "unsupported", "the stream needs a preset dictionary"
    STREAM_SIZE = "unsupported", "the compressed stream is too large: the limit is 4 GiB"
    OUTPUT_SIZE = "unsupported", "the stream expands too far: the limit is {decoded_bytes:,} decoded bytes"
