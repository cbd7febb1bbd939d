"""Reads and writes the boxes of JP2 and JPH files on the host (annex I).

The kernels have their own box reader in `codestream/boxes.py`. The walks here take a function that reads a
range of bytes, so the file need not be in memory.
"""

import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from inbounds.image.core.sniff import CODESTREAM_SIGNATURE, SIGNATURE_BOX

ReadRange: TypeAlias = Callable[[int, int], bytes]
"""A function that takes a start and an end, and returns what the file has of that range."""

EXIF_UUID = b"JpgTiffExif->JP2"
"""The UUID of the box that holds Exif data."""
MAX_HEADER_BYTES = 16

_SUPERBOXES = (b"jp2h", b"res ", b"uinf", b"asoc")
_PADDING = bytes(4)  # Zeros read as a box of this type that lasts to the end.
_COM, _SOT, _SOP, _SOD, _EOC = b"\xff\x64", b"\xff\x90", b"\xff\x91", b"\xff\x93", b"\xff\xd9"
_CODESTREAM_START = re.compile(re.escape(CODESTREAM_SIGNATURE))
_MARKER_AMONG_PACKETS = re.compile(rb"\xff[\x90\x91\xd9]")


class BoxHeader(NamedTuple):
    """The type of a box, and the offsets of its start, its contents and its end."""

    kind: bytes
    start: int
    body: int
    end: int


class BoxDepthError(Exception):
    """Superboxes are nested too deeply. The argument is the offset of the innermost."""


def box(kind: bytes, data: bytes) -> bytes:
    """Return a box of this type with these contents."""
    return struct.pack(">I4s", 8 + len(data), kind) + data


def parse_box_header(head: bytes, start: int, limit: int) -> BoxHeader:
    """Parse the header that `head` starts with (I.4). A length of 0 means that the box lasts up to `limit`.

    The end is what the header claims. It is before `body` if the length is impossible, and may pass `limit`.
    """
    length, body = int.from_bytes(head[:4]), start + 8
    if length == 1:
        length, body = int.from_bytes(head[8:16]), start + 16
    elif length == 0:
        length = limit - start
    return BoxHeader(head[4:8], start, body, start + length)


def top_boxes(read: ReadRange, size: int, start: int = 0) -> Iterator[BoxHeader]:
    """Yield the boxes from `start` on, and stop at the first bytes that are not a box.

    Some writers give the header box or the codestream box too great a length. So, as in the kernels, the
    header box is yielded as an empty box and followed by its contents, and a codestream ends with the file.
    """
    while start + 8 <= size:
        found = parse_box_header(read(start, start + MAX_HEADER_BYTES), start, size)
        if found.end < found.body or (found.end > size and found.kind not in (b"jp2c", b"jp2h")):
            return
        start = found.body if found.kind == b"jp2h" else min(found.end, size)
        yield found._replace(end=start)


def top_boxes_of(data: bytes, start: int = 0) -> Iterator[BoxHeader]:
    """Yield the `top_boxes` of a file that is in memory."""
    return top_boxes(lambda first, end: data[first:end], len(data), start)


def leaf_boxes(
    read: ReadRange, size: int, codestream: tuple[int, int], max_depth: int
) -> Iterator[BoxHeader]:
    """Yield every box that is not a superbox, at any depth. Damage ends the superbox that holds it.

    `codestream` is the start and the true end of the codestream box, whose own length may be wrong.
    """
    start, limits = 0, [size]
    while limits:
        found = parse_box_header(read(start, start + MAX_HEADER_BYTES), start, limits[-1])
        if start == codestream[0]:
            found = found._replace(end=codestream[1])
        if not found.body <= found.end <= limits[-1] or found.kind == _PADDING:
            start = limits.pop()
        elif found.kind in _SUPERBOXES:
            if len(limits) >= max_depth:
                raise BoxDepthError(start)
            limits.append(found.end)
            start = found.body
        else:
            yield found
            start = found.end


class CodestreamExtent(NamedTuple):
    """Where a JPEG 2000 file has its first codestream."""

    box: int
    """The start of the codestream's box, or 0 if the codestream is bare."""
    end: int
    """The offset just after the EOC marker."""
    box_end: int
    comments: list[bytes]
    """The bodies of the codestream's COM markers."""


def codestream_extent(data: bytes) -> CodestreamExtent:
    """Return `read_codestream_extent` of a file that is in memory."""
    return read_codestream_extent(lambda start, end: data[start:end], len(data))


def read_codestream_extent(read: ReadRange, size: int) -> CodestreamExtent:
    """Find the codestream of a file that the decoder has accepted, and follow its markers to its end."""
    box_start, box_end = 0, size
    if read(0, len(SIGNATURE_BOX)) == SIGNATURE_BOX:
        boxes = ((each.start, each.end) for each in top_boxes(read, size) if each.kind == b"jp2c")
        box_start, box_end = next(boxes, (box_start, box_end))
    at, part_end, comments = _search(read, size, _CODESTREAM_START, box_start) + 2, 0, []
    while at < size and (head := read(at, at + 10))[:2] != _EOC and not at == part_end == box_end:
        marker, after = head[:2], at + 2 + int.from_bytes(head[2:4])
        if marker == _SOT:
            part_end = at + int.from_bytes(head[6:10])
        elif marker == _COM:
            comments.append(read(at + 4, after))
        elif marker == _SOD:
            is_right = part_end > at and (part_end == box_end or read(part_end, part_end + 2) in (_SOT, _EOC))
            after = part_end if is_right else _end_of_packets(read, size, at + 2)
        elif b"\xff\x30" <= marker <= b"\xff\x3f":  # These reserved markers have no segment.
            after = at + 2
        at = after
    end = min(at + 2 * (read(at, at + 2) == _EOC), size)
    return CodestreamExtent(box_start, end, max(box_end, end), comments)


def _end_of_packets(read: ReadRange, size: int, at: int) -> int:
    """Find the end of a tile-part with no length, or a wrong one. Packets hold no marker but SOP and EPH."""
    while read(at := _search(read, size, _MARKER_AMONG_PACKETS, at), at + 2) == _SOP:
        at += 6
    return at


def _search(read: ReadRange, size: int, pattern: re.Pattern[bytes], start: int) -> int:
    """Return the offset of the next match, which has at most four bytes, or `size` if there is none."""
    length = 1 << 12
    while start < size:
        if found := pattern.search(read(start, start + length + 3)):
            return start + found.start()
        start, length = start + length, min(2 * length, 1 << 22)
    return size
