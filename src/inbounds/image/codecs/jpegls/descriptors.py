"""The records that the header parser writes on the host, and that the decoding kernel reads."""

import inbounds as ib
from inbounds.batching.record import Record

MAX_SCAN_COMPONENTS = 4


@ib.struct
class CodingParameters(Record):
    """The parameters of a scan (C.2.4.1.1). In an LSE segment, a 0 asks for the default."""

    maxval: ib.i32 = 0
    t1: ib.i32 = 0
    t2: ib.i32 = 0
    t3: ib.i32 = 0
    reset: ib.i32 = 0
    near: ib.i32 = 0


@ib.struct
class Scan(Record):
    parameters: CodingParameters
    components: ib.u32 = 0
    """The index in the frame of each of the scan's components, a byte each, from the lowest."""
    count: ib.i32 = 0
    group: ib.i32 = 1
    """How many components are coded pixel by pixel: all of them if the samples are interleaved, or one."""
    color_transform: ib.i32 = 0

    def component(self, number: ib.Number) -> int:
        return int(self.components >> 8 * number & 0xFF)


@ib.struct
class Interval(Record):
    """A restart interval, or a whole scan that has none. It depends on no other.

    One without rows only reports its `error_code`, unless that is 0.
    """

    scan: Scan
    image: int = 0
    first_row: int = 0
    end_row: int = 0
    start: int = 0
    end: int = 0
    """`start` and `end` count bits of the chunk's unstuffed data."""
    padding_start: int = 0
    """From this bit to `end` there are only zeros."""
    file_offset: int = 0
    error_code: int = 0
    error_offset: int = 0
    """`error_code` and `error_offset` are reported if the samples need more bits than there are."""


@ib.struct
class FileDetails(Record):
    """What the parser finds out about a file, besides its `RasterHeader`."""

    first_scan_at: int = 0
    interleave_mode: int = 0
    restart_interval: int = 0
    """The interleave mode and the restart interval are those of the first scan."""
    color_transform: int = 0
    names_rgb: bool = False
    near: int = 0
    """The greatest NEAR of any scan."""
    intervals: int = 0
    """An upper bound on the file's `Interval` records."""
