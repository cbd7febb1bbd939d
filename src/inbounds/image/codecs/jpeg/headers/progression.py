"""The order of a file's scans (G.1.1.1): each must take up its coefficients where earlier ones left them."""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import MAX_COMPONENTS, Scan
from inbounds.image.codecs.jpeg.error_codes import JpegError
from inbounds.image.codecs.jpeg.headers.frame import Frame
from inbounds.image.codecs.jpeg.headers.segments import Segment
from inbounds.image.core.byte_reader import ByteReader

_UNCODED = 16
_MOST_WAVES = 128


@ib.struct
class Progress:
    """How far each coefficient of each component has come."""

    shifts: ib.Array
    """Al of its last scan."""
    waves: ib.Array
    """The scans that it has had."""
    headers: ib.Array
    """Where the header of its last scan is."""
    started: int
    """A bit for each component that has had a scan."""
    unfinished: int
    """The coefficients that still lack bits."""

    def __init__(self) -> None:
        self.shifts, self.waves = ib.local((MAX_COMPONENTS, 64), ib.u8), ib.local((MAX_COMPONENTS, 64), ib.u8)
        self.headers = ib.local((MAX_COMPONENTS, 64), ib.u32)
        self.started, self.unfinished = 0, 0

    def begin(self, components: int) -> None:
        self.unfinished = 64 * components
        for component in range(components):
            for k in range(64):
                self.shifts[component, k], self.waves[component, k] = _UNCODED, 0
                self.headers[component, k] = 0

    def take(self, reader: ByteReader, segment: Segment, scan: Scan, frame: Frame) -> bool:
        """Gives whether the scan is to be decoded. If so, it counts it and gives it its wave."""
        first, last, shift = ib.i64(0), ib.i64(63), ib.i64(0)
        if frame.is_progressive:
            first, last, shift = int(scan.band_start), int(scan.band_end), int(scan.shift)
        before, components, follows = shift + 1 if scan.is_refinement else _UNCODED, ib.i64(0), True
        for unit in range(scan.units):
            components |= 1 << scan.place(unit)[0]
        for component in range(frame.components):
            for k in range(first, last + 1 if components >> component & 1 else 0):
                follows &= self.shifts[component, k] == before
                scan.wave = max(scan.wave, self.waves[component, k])
        if not follows:
            if _repeats(reader, segment, int(self.headers[scan.place(0)[0], first])):
                return False
            reader.fail_unless_partial(JpegError.PROGRESSION, segment.at)
            # An AC refinement cannot even be parsed without the bits before it.
            is_readable = frame.is_progressive and not (scan.is_refinement and first > 0)
            if reader.error_code or not is_readable or scan.wave >= _MOST_WAVES:
                return False
        for component in range(frame.components):
            for k in range(first, last + 1 if components >> component & 1 else 0):
                self.unfinished += int(self.shifts[component, k] == 0) - int(shift == 0)
                self.shifts[component, k], self.waves[component, k] = shift, scan.wave + 1
                self.headers[component, k] = segment.at
        self.started |= components
        return True


@ib.function
def _repeats(reader: ByteReader, header: Segment, earlier: int) -> bool:
    """Whether a scan has the very bytes of the one at `earlier`, and so adds nothing."""
    following = Segment(end=header.end)
    if not (earlier and following.advance(ByteReader(reader.data))):
        return False
    for k in range(following.at - header.at):
        if reader.data[earlier + k] != reader.data[header.at + k]:
            return False
    return True
