"""Reads the colour space from the application segments, and notes whether they hold any metadata."""

import enum

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.image.codecs.jpeg.headers.frame import FrameHeader
from inbounds.image.codecs.jpeg.headers.segments import MarkerSegment
from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.image.core.byte_reader import ByteReader
from inbounds.image.core.photometric import ColorEvidence, ColorLabel, is_ycbcr

_JFIF, _ADOBE, _RGB = map(tuple, (b"JFIF\0", b"Adobe", b"RGB"))
_UNIT_AT, _TRANSFORM_AT = 7, 11
_LOWER_CASE = 0x20


class JpegColorSpace(enum.IntEnum):
    """The colour space of a JPEG file's components, before any conversion."""

    UNKNOWN = 0
    GREY = 1
    RGB = 2
    YCBCR = 3
    CMYK = 4
    YCCK = 5


@ib.struct
class AppSegments(Record):
    """What a file's JFIF, Adobe and other application segments have said so far."""

    has_jfif: bool = False
    has_metadata: bool = False
    transform: int = -1
    """The Adobe segment's colour transform: 0 if the components are RGB or CMYK, -1 with no segment."""

    def read(self, reader: ByteReader, segment: MarkerSegment) -> None:
        if segment.marker == JpegMarker.APP0 and segment.starts_with(reader, _JFIF):
            self.has_jfif, body = True, segment.body(reader)
            self.has_metadata |= len(body) > _UNIT_AT and body[_UNIT_AT] != 0
        elif segment.marker == JpegMarker.APP14 and segment.starts_with(reader, _ADOBE):
            body = segment.body(reader)
            if len(body) > _TRANSFORM_AT:
                self.transform = body[_TRANSFORM_AT]
        elif JpegMarker.APP0 <= segment.marker <= JpegMarker.APP15 or segment.marker == JpegMarker.COM:
            self.has_metadata = True

    def evidence(self, reader: ByteReader, frame: FrameHeader) -> int:
        """Return the file's `ColorEvidence`.

        As in libjpeg, only the Adobe segment counts with four components.
        """
        found = ib.i64(ColorEvidence.MARKED_YCBCR if self.transform > 0 else 0)
        if frame.components < 3 or (frame.components > 3 and not found):
            return 0
        luma, cb, cr = tuple(frame.component(reader, c) for c in range(3))
        is_finest = luma.h_factor == frame.max_h_factor and luma.v_factor == frame.max_v_factor
        if (
            is_finest
            and max(cb.h_factor * cb.v_factor, cr.h_factor * cr.v_factor) < luma.h_factor * luma.v_factor
        ):
            found |= ColorEvidence.SUBSAMPLED
        if frame.components == 3:
            is_named = all(
                tuple(each.identifier & ~_LOWER_CASE == _RGB[c] for c, each in enumerate((luma, cb, cr)))
            )
            found |= ColorEvidence.NAMED_RGB if is_named else 0
            found |= ColorEvidence.MARKED_RGB if self.transform == 0 else 0
            found |= ColorEvidence.JFIF if self.has_jfif else 0
            found |= 0 if frame.is_lossless else ColorEvidence.USUALLY_YCBCR
        return int(found)


@ib.function
def color_space_of(components: int, evidence: int) -> int:
    """Return the `JpegColorSpace` of a file that is in no container."""
    is_ycc = is_ycbcr(evidence, int(ColorLabel.NONE))
    if components == 4:
        return int(JpegColorSpace.YCCK if is_ycc else JpegColorSpace.CMYK)
    if components == 3:
        return int(JpegColorSpace.YCBCR if is_ycc else JpegColorSpace.RGB)
    return int(JpegColorSpace.GREY if components == 1 else JpegColorSpace.UNKNOWN)
