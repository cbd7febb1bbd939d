"""Walks the segments of JPEG or JPEG-LS in Python, for metadata. Each codec's kernels have their own walk."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from inbounds.image.core.jpeg_family import APP0, COM, DAC, DHT, DNL, DQT, DRI, EOI, LSE, SOF55, SOI, SOS

APPLICATIONS = frozenset((*range(APP0, APP0 + 16), COM))
"""The markers of a JPEG file's application and comment segments."""
CODING_MARKERS = SOS, DHT, DAC, DQT, DNL, DRI
"""The markers of the segments that may follow the frame header and say how it is coded."""

_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_JPEG_LS_MARKER = re.compile(rb"\xff[\x80-\xcf\xd8-\xfe]")  # In its scans, any lower byte may follow 0xFF.
_AMONG_SCANS = APPLICATIONS.union(CODING_MARKERS)


class JpegSegment(NamedTuple):
    """A marker, and the range of the file that it and its segment take."""

    marker: int
    start: int
    end: int


def jpeg_segments(data: Any) -> Iterator[JpegSegment]:
    """Yield the segments of a file's first image. The last is its EOI marker, if it has one.

    After the first scan, a marker that has no place among scans is where the image ends.
    """
    end, has_scan, pattern, among_scans = 2, False, _JPEG_MARKER, _AMONG_SCANS
    while found := pattern.search(data, end):
        marker, (start, end) = found[0][1], found.span()
        if marker not in (SOI, EOI):
            end += max(int.from_bytes(data[end : end + 2]), 2)
        if has_scan and marker != EOI and (marker not in among_scans or end > len(data)):
            yield JpegSegment(EOI, start, start)
            return
        yield JpegSegment(marker, start, end)
        if has_scan and marker == EOI:
            return
        if marker in (SOF55, LSE):
            pattern, among_scans = _JPEG_LS_MARKER, _AMONG_SCANS | {LSE}
        has_scan |= marker == SOS
