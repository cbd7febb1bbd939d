"""The reasons to refuse a JPEG file."""

from inbounds.batching.error_codes import ErrorCode


class JpegError(ErrorCode):
    TRUNCATED_SCAN = "truncated", "the file ends inside a scan"
    TRUNCATED_SCANS = "truncated", "the file ends before its last scan"

    FRAME = "damaged", "the frame header has an impossible size, precision or sampling factor"
    DQT = "damaged", "a DQT marker has an impossible value or length"
    DHT = "damaged", "a DHT marker has an impossible value or length"
    DAC = "damaged", "a DAC marker has an impossible value or length"
    DNL = "damaged", "the frame's height is 0, and no DNL marker after the first scan gives one"
    SCAN = "damaged", "a scan header has an impossible value"
    NO_TABLE = (
        "damaged",
        "a scan needs a table that is missing or invalid; tables that are kept apart go in `tables`",
    )
    PROGRESSION = "damaged", "a scan repeats or skips some bits of a coefficient"
    RESTART_ROWS = "damaged", "a lossless scan restarts inside a row"
    NO_IMAGE = "damaged", "the file has no scan; if it holds only tables, pass it as `tables`"
    SCAN_MISSING = "damaged", "a component has no scan"
    SHORT_SCAN = "damaged", "a scan or a restart interval ends before its last block"
    RESTART = "damaged", "a restart marker is out of sequence"
    HUFFMAN = "damaged", "a scan's Huffman-coded data is invalid"
    ARITHMETIC = "damaged", "a scan's arithmetic-coded data is invalid"

    HIERARCHICAL = "unsupported", "hierarchical JPEG"
    COMPONENTS = "unsupported", "a JPEG image of more than four components"
    SCANS = "unsupported", "too many scans or blocks to read: the limit is {code_blocks:,} code-blocks"
    INTERVALS = "unsupported", "too many restart intervals: the limit is that of {code_blocks:,} code-blocks"
    FRACTIONAL_SAMPLING = "unsupported", "sampling factors whose ratio is a fraction, which HTJ2K cannot hold"

    TABLES = "request", "`tables` is not a sound JPEG stream"
