"""The frame header: the coding process, the image's size and its components (B.2.2)."""

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg.descriptors import MAX_COMPONENTS
from inbounds.image.codecs.jpeg.error_codes import JpegError
from inbounds.image.codecs.jpeg.headers.segments import MarkerSegment
from inbounds.image.codecs.jpeg.standard import JpegMarker, Process
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.error_codes import CommonError

COMPONENTS_AT = 10
"""The offset from the SOF marker to the first component's three bytes."""
HIERARCHICAL, ARITHMETIC = 4, 8
"""The bits of an SOF marker that indicate these processes."""
DNL_START, DNL_AND_EOI_BYTES = 0xFF000004 | JpegMarker.DNL << 16, 8
"""The marker and the length of a DNL segment, and how far it is from the end of a file of one scan."""


@ib.function
def is_frame_marker(marker: int) -> bool:
    """Return whether a marker is SOFn, or DHP, which has the same fields for a whole hierarchical image."""
    is_other = marker in (JpegMarker.DHT, JpegMarker.JPG, JpegMarker.DAC)
    return (JpegMarker.SOF0 <= marker <= JpegMarker.SOF15 and not is_other) or marker == JpegMarker.DHP


@ib.struct
class FrameComponent:
    """One component's fields in the frame header."""

    identifier: int
    h_factor: int
    v_factor: int
    """The horizontal and vertical sampling factors, H and V."""
    quant_slot: int
    """The slot of the component's quantisation table, Tq."""


@ib.struct
class FrameHeader(Record):
    """The fields of an SOF segment. `at` is its file offset, or 0 before it has been read."""

    at: int = 0
    marker: int = 0
    precision: int = 0
    height: int = 0
    width: int = 0
    components: int = 0
    max_h_factor: int = 0
    max_v_factor: int = 0
    """The greatest sampling factors."""

    def read(self, reader: ByteReader, segment: MarkerSegment) -> bool:
        """Parse an SOF segment, and return whether its fields are valid."""
        at, body = segment.at, segment.body(reader)
        if len(body) < 6 or len(body) != 6 + 3 * body[5]:
            return reader.fail(CommonError.MARKER_LENGTH, at)
        self.at, self.marker, self.precision, self.components = at, segment.marker, body[0], body[5]
        self.height, self.width = reader.u16(at + 5), reader.u16(at + 7)
        is_valid = self.width > 0 and self.components > 0 and 2 <= self.precision <= 16
        for index in range(self.components):
            component = self.component(reader, index)
            is_valid &= 0 < component.h_factor <= 4 and 0 < component.v_factor <= 4
            self.max_h_factor = max(self.max_h_factor, component.h_factor)
            self.max_v_factor = max(self.max_v_factor, component.v_factor)
        return is_valid or reader.fail(JpegError.FRAME, at)

    def read_dnl(self, reader: ByteReader, first_scan: MarkerSegment) -> None:
        """Take the height from the DNL segment after the first scan, if the file needs one or ends in one.

        A scanner that cannot know a page's length gives the frame a height of 0, or an estimate (B.2.5).
        """
        tail = len(reader.data) - DNL_AND_EOI_BYTES
        if self.height and reader.u32(tail) != DNL_START:
            return
        segment, own = MarkerSegment(end=first_scan.end), ByteReader(reader.data, is_partial=True)
        has_more = True
        while has_more and segment.marker not in (JpegMarker.DNL, JpegMarker.SOS, JpegMarker.EOI):
            has_more = segment.advance(own)
        if has_more and segment.marker == JpegMarker.DNL and segment.end == segment.at + 6:
            self.height = reader.u16(segment.at + 4) or self.height
        if not (self.height or has_more):
            reader.fail(CommonError.TRUNCATED_HEIGHT, len(reader.data))
        elif not self.height:
            reader.fail(JpegError.DNL, segment.at)

    def check_support(self, reader: ByteReader) -> bool:
        if self.marker & HIERARCHICAL:
            reader.fail(JpegError.HIERARCHICAL, self.at)
        elif not (self.is_lossless or self.precision in (8, 12)):
            reader.fail(JpegError.FRAME, self.at)
        elif self.components > MAX_COMPONENTS:
            reader.fail(JpegError.COMPONENTS, self.at)
        return not reader.error_code

    def component(self, reader: ByteReader, index: int) -> FrameComponent:
        identifier, factors, quant_slot = tuple(
            reader.u8(self.at + COMPONENTS_AT + 3 * index + k) for k in range(3)
        )
        return FrameComponent(identifier, factors >> 4, factors & 15, quant_slot)

    @property
    def is_lossless(self) -> bool:
        return self.marker & 3 == Process.LOSSLESS

    @property
    def is_progressive(self) -> bool:
        return self.marker & 3 == Process.PROGRESSIVE

    @property
    def is_arithmetic(self) -> bool:
        return self.marker & ARITHMETIC != 0

    @property
    def unit_size(self) -> int:
        """The number of samples along a side of a unit."""
        return 1 if self.is_lossless else 8
