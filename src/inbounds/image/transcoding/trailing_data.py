"""Finds the data that follows the end of an image, such as a second picture or a motion photo's video."""

from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.image.codecs.jpeg2000.jp2 import codestream_extent
from inbounds.image.core.host_segments import jpeg_segments
from inbounds.image.core.registry import codec_for_head
from inbounds.image.core.sniff import PADDING

_MAX_REMARK_BYTES = 64


def trailing_data(data: bytes) -> bytes:
    """Return what follows the end marker of JPEG, JPEG-LS or a JPEG 2000 codestream, unless it is padding."""
    return unless_padding(data[end_of_image(data) :])


def end_of_image(data: bytes) -> int:
    """Return the offset just after the end marker. Data of any other format has nothing after its end."""
    codec = codec_for_head(data)
    if codec and codec.name == "jpeg2000":
        return codestream_extent(data).end
    if codec and codec.name == "jpeg":
        ends = [each.end for each in jpeg_segments(data) if each.marker == JpegMarker.EOI]
        return ends[-1] if ends else len(data)
    return len(data)


def unless_padding(data: bytes) -> bytes:
    """Return the data, or nothing if it is only padding."""
    return data if data.strip(PADDING) else b""


def may_be_picture(tail: bytes) -> bool:
    """Return whether trailing data is longer than the few words that a server or a camera may append."""
    return len(tail.strip(PADDING)) > _MAX_REMARK_BYTES
