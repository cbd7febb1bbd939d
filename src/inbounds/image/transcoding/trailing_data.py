"""Finds where an image ends, and so what follows it, such as a second picture or a motion photo's video."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from inbounds.image.codecs.jpeg.host_segments import jpeg_segments
from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.image.core.sniff import CODESTREAM_SIGNATURE, JPEG_SIGNATURE, PADDING, SIGNATURE_BOX

_LONGEST_REMARK = 64
_COM, _SOT, _SOP, _SOD, _EOC = b"\xff\x64", b"\xff\x90", b"\xff\x91", b"\xff\x93", b"\xff\xd9"
_AMONG_PACKETS = re.compile(rb"\xff[\x90\x91\xd9]")


class Extent(NamedTuple):
    """Where a JPEG 2000 file has its codestream."""

    box: int
    """Where the codestream's box starts, or 0 if the codestream is bare."""
    end: int
    """The byte after its EOC marker."""
    box_end: int
    comments: list[bytes]
    """The bodies of its COM markers."""


def trailing_data(data: bytes) -> bytes:
    """What follows the end marker of a JPEG file or a JPEG 2000 codestream, unless it is only padding."""
    return unless_padding(data[end_of_image(data) :])


def end_of_image(data: bytes) -> int:
    return jpeg_end(data) if data.startswith(JPEG_SIGNATURE) else extent_of(data).end


def unless_padding(data: bytes) -> bytes:
    return data if data.strip(PADDING) else b""


def may_be_picture(tail: bytes) -> bool:
    """Whether trailing data is longer than the few words that a server or a camera may append."""
    return len(tail.strip(PADDING)) > _LONGEST_REMARK


def jpeg_end(data: bytes) -> int:
    ends = [each.end for each in jpeg_segments(data) if each.marker == JpegMarker.EOI]
    return ends[-1] if ends else len(data)


def top_boxes(data: bytes, at: int = 0) -> Iterator[tuple[bytes, int, int]]:
    """The type, start and end of each box from `at` on, as far as they are boxes.

    It steps into the header box as the reader does, since some of those claim too much.
    """
    while at + 8 <= len(data):
        length, kind, header = int.from_bytes(data[at : at + 4]) or len(data) - at, data[at + 4 : at + 8], 8
        if length == 1:
            length, header = int.from_bytes(data[at + 8 : at + 16]), 16
        if length < header or (at + length > len(data) and kind not in (b"jp2c", b"jp2h")):
            return
        end = at + header if kind == b"jp2h" else min(at + length, len(data))
        yield kind, at, end
        at = end


def extent_of(data: bytes) -> Extent:
    box, box_end = 0, len(data)
    if data.startswith(SIGNATURE_BOX):
        box, box_end = next((each[1:] for each in top_boxes(data) if each[0] == b"jp2c"), (box, box_end))
    at, part_end, comments = data.find(CODESTREAM_SIGNATURE, box) + 2, 0, []
    while at < len(data) and data[at : at + 2] != _EOC and not at == part_end == box_end:
        marker, after = data[at : at + 2], at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if marker == _SOT:
            part_end = at + int.from_bytes(data[at + 6 : at + 10])
        elif marker == _COM:
            comments.append(data[at + 4 : after])
        elif marker == _SOD:
            is_right = part_end > at and (part_end == box_end or data.startswith((_SOT, _EOC), part_end))
            after = part_end if is_right else _end_of_packets(data, at + 2)
        elif b"\xff\x30" <= marker <= b"\xff\x3f":  # These reserved markers have no segment.
            after = at + 2
        at = after
    end = min(at + 2 * data.startswith(_EOC, at), len(data))
    return Extent(box, end, max(box_end, end), comments)


def _end_of_packets(data: bytes, at: int) -> int:
    """For a tile-part whose length is missing or wrong. Packets hold no marker but SOP and EPH."""
    while (found := _AMONG_PACKETS.search(data, at)) and found[0] == _SOP:
        at = found.end() + 4
    return found.start() if found else len(data)
