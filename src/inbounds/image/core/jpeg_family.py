"""Tells JPEG-LS files from JPEG files. Both start with SOI and any number of the same segments."""

import re
from collections.abc import Callable
from typing import Any

import inbounds as ib

DHT, DAC, SOI, EOI, SOS, DQT, DNL, DRI = 0xC4, 0xCC, 0xD8, 0xD9, 0xDA, 0xDB, 0xDC, 0xDD
APP0, APP8, SOF55, LSE, SOF57, COM = 0xE0, 0xE8, 0xF7, 0xF8, 0xF9, 0xFE
"""The codes of markers. SOF55 starts a JPEG-LS frame, and SOF57 one with the extensions of Part 2."""

CODING_TAGS = SPIFF_TAG, END_OF_SPIFF_TAG, TRANSFORM_TAG = b"SPIFF\0", b"\0\0\0\1", b"mrfx"
"""The starts of APP8 segments: a SPIFF header, the end of its directory, and HP's colour transform."""

_HEAD_BYTES = 4
_MAX_PEEKS = 1024
_USUAL_JPEG = re.compile(rb"..(?:\xff\xe0\0\x10.{14})?\xff\xdb", re.DOTALL)  # SOI, perhaps JFIF, and DQT
_USUAL_BYTES = 22


@ib.function
def is_application(marker: int) -> bool:
    return marker & 0xF0 == APP0


@ib.function
def _shared_bytes(head: Any) -> int:
    """Return the size of the segment or the fill byte that starts so, if both formats have it, or else 0."""
    if len(head) < _HEAD_BYTES or head[0] != 0xFF:
        return 0
    if head[1] & 0xF0 == APP0 or head[1] in (COM, DRI):
        return 2 + max(int(head[2] << 8 | head[3]), 2)
    return int(head[1] == 0xFF)


@ib.function
def _is_jpeg_ls_marker(head: Any) -> bool:
    return bool(len(head) >= 2 and head[0] == 0xFF and SOF55 <= head[1] <= SOF57)


@ib.function
def is_jpeg_ls(data: ib.Array) -> bool:
    """Decide, in a kernel, about a file that starts with SOI."""
    rest = data[min(2, len(data)) :]
    while size := _shared_bytes(rest):
        rest = rest[min(size, len(rest)) :]
    return _is_jpeg_ls_marker(rest)


def looks_like_jpeg_ls(read: Callable[[int, int], bytes]) -> bool:
    """Do the same in Python, with a function that reads a range. It gives up after very many segments."""
    if _USUAL_JPEG.match(read(0, _USUAL_BYTES)):
        return False
    at = 2
    for _ in range(_MAX_PEEKS):
        if not (size := _shared_bytes(head := read(at, at + _HEAD_BYTES))):
            break
        at += size
    return _is_jpeg_ls_marker(head)
