"""The reasons to refuse a JPEG-LS file."""

from inbounds.batching.error_codes import ErrorCode


class JpegLsError(ErrorCode):
    TRUNCATED_SCAN = "truncated", "the JPEG-LS file ends inside a scan"
    TRUNCATED_SCANS = "truncated", "the JPEG-LS file ends before its last scan"

    FRAME = "damaged", "the JPEG-LS frame header has an impossible size or precision, or repeats a component"
    SCAN = "damaged", "a JPEG-LS scan header has an impossible value"
    PRESETS = "damaged", "an LSE marker has an impossible value"
    SCAN_MISSING = "damaged", "a JPEG-LS component has no scan"
    RESTART = "damaged", "a JPEG-LS restart marker is missing or out of sequence"
    SHORT_SCAN = "damaged", "a JPEG-LS scan or restart interval ends before its last sample"
    LONG_SCAN = "damaged", "a JPEG-LS scan or restart interval goes on after its last sample"
    CODE = "damaged", "a JPEG-LS scan has an invalid code"

    PART_2 = "unsupported", "JPEG-LS with the extensions of Part 2"
    SUBSAMPLING = "unsupported", "JPEG-LS with subsampled components"
    MAPPING_TABLE = "unsupported", "JPEG-LS with a mapping table"
    POINT_TRANSFORM = "unsupported", "JPEG-LS with a point transform"
    COLOR_TRANSFORM = "unsupported", "a JPEG-LS colour transform other than HP1, HP2 or HP3 on 8 or 16 bits"
    INTERVALS = "unsupported", "too many JPEG-LS restart intervals: the limit is {code_blocks:,} code-blocks"
