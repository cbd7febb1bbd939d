"""Checks the order of a file's scans (G.1.1.1): each must continue where the earlier ones stopped."""

import inbounds as ib
from inbounds.image.codecs.jpeg.descriptors import MAX_COMPONENTS, Scan
from inbounds.image.codecs.jpeg.error_codes import JpegError
from inbounds.image.codecs.jpeg.headers.frame import FrameHeader
from inbounds.image.codecs.jpeg.headers.segments import MarkerSegment
from inbounds.image.core.byte_reader import ByteReader

_UNCODED = 16
_MAX_WAVES = 128


@ib.struct
class ScanProgression:
    """Tracks how much of each coefficient of each component the scans so far have coded."""

    point_transforms: ib.Array
    """For each coefficient, Al of its last scan."""
    waves: ib.Array
    """For each coefficient, the wave after that of its last scan."""
    headers: ib.Array
    """For each coefficient, the file offset of its last scan's header."""
    started: int
    """A bit for each component that has had a scan."""
    unfinished: int
    """The number of coefficients that still lack bits."""

    def __init__(self) -> None:
        self.point_transforms = ib.local((MAX_COMPONENTS, 64), ib.u8)
        self.waves = ib.local((MAX_COMPONENTS, 64), ib.u8)
        self.headers = ib.local((MAX_COMPONENTS, 64), ib.u32)
        self.started, self.unfinished = 0, 0

    def reset(self, frame: FrameHeader) -> None:
        """Unless the frame is progressive, a scan codes all coefficients, and the first stands for them."""
        coefficients = 64 if frame.is_progressive else 1
        self.unfinished = coefficients * frame.components
        for component in range(frame.components):
            for k in range(coefficients):
                self.point_transforms[component, k], self.waves[component, k] = _UNCODED, 0
                self.headers[component, k] = 0

    def accept(self, reader: ByteReader, segment: MarkerSegment, scan: Scan, frame: FrameHeader) -> bool:
        """Return whether the scan is to be decoded. If it is, record it and set its wave."""
        first, last, shift = ib.i64(0), ib.i64(0), ib.i64(0)
        if frame.is_progressive:
            first, last, shift = int(scan.spectral_start), int(scan.spectral_end), int(scan.point_transform)
        before, components, follows = shift + 1 if scan.is_refinement else _UNCODED, ib.i64(0), True
        for unit in range(scan.units):
            components |= 1 << scan.unit_position(unit)[0]
        for component in range(frame.components):
            for k in range(first, last + 1 if components >> component & 1 else 0):
                follows &= self.point_transforms[component, k] == before
                scan.wave = max(scan.wave, self.waves[component, k])
        if not follows:
            if _is_duplicate_scan(reader, segment, int(self.headers[scan.unit_position(0)[0], first])):
                return False
            reader.fail_unless_partial(JpegError.PROGRESSION, segment.at)
            # An AC refinement cannot even be parsed without the bits before it.
            is_readable = frame.is_progressive and not (scan.is_refinement and first > 0)
            if reader.error_code or not is_readable or scan.wave >= _MAX_WAVES:
                return False
        for component in range(frame.components):
            for k in range(first, last + 1 if components >> component & 1 else 0):
                self.unfinished += int(self.point_transforms[component, k] == 0) - int(shift == 0)
                self.point_transforms[component, k], self.waves[component, k] = shift, scan.wave + 1
                self.headers[component, k] = segment.at
        self.started |= components
        return True


@ib.function
def _is_duplicate_scan(reader: ByteReader, header: MarkerSegment, earlier: int) -> bool:
    """Return whether a scan has the same bytes as the one at offset `earlier`, and so adds nothing."""
    following = MarkerSegment(end=header.end)
    if not (earlier and following.advance(ByteReader(reader.data))):
        return False
    for k in range(following.at - header.at):
        if reader.data[earlier + k] != reader.data[header.at + k]:
            return False
    return True
