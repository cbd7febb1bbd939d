"""Finds the frames in encapsulated pixel data (PS3.5 A.4), from the headers of its items alone."""

import itertools
import struct
from typing import BinaryIO, NamedTuple

from inbounds.image.containers.dicom.parsing import ITEM
from inbounds.image.containers.dicom.source import read_range
from inbounds.image.core.sniff import CODESTREAM_SIGNATURE, SIGNATURE_BOX

_DELIMITER = b"\xfe\xff\xdd\xe0\0\0\0\0"
_ITEM_HEADER = 8
_FRAME_SIGNATURES = b"\xff\xd8\xff", CODESTREAM_SIGNATURE, SIGNATURE_BOX


class Fragment(NamedTuple):
    """The value of one item of the pixel data. `has_signature` says that it starts like a codestream."""

    start: int
    size: int
    has_signature: bool
    is_truncated: bool


def find_frames(file: BinaryIO, start: int, end: int, declared: int) -> list[list[Fragment]]:
    """The fragments of each frame, however many `declared` says that there are.

    Offset tables are often wrong, so one is used only where frames seem to be missing. Otherwise a frame
    starts with its format's signature.
    """
    fragments = _fragments(file, start, end)
    table = fragments.pop(0) if fragments and not fragments[0].has_signature else None
    frames: list[list[Fragment]] = []
    for fragment in fragments:
        if not frames or fragment.has_signature:
            frames.append([])
        frames[-1].append(fragment)
    if len(frames) >= declared:
        return frames
    if table and table.size == 4 * declared and not table.is_truncated:
        listed = _by_table(file, table, end)
        if len(listed) > len(frames):
            return listed
    return [[fragment] for fragment in fragments] if len(fragments) == declared else frames


def _fragments(file: BinaryIO, at: int, end: int) -> list[Fragment]:
    """List the fragments up to the first bytes that are no item. The decoder notices if some are missing."""
    fragments = []
    while end - at >= _ITEM_HEADER:
        head = read_range(file, at, _ITEM_HEADER + len(SIGNATURE_BOX))
        if not head.startswith(ITEM):
            break
        at, size = at + _ITEM_HEADER, int.from_bytes(head[len(ITEM) : _ITEM_HEADER], "little")
        is_truncated = size > end - at
        if is_truncated:  # If the data ends with a delimiter, the length is wrong and nothing is missing.
            is_truncated = read_range(file, end - len(_DELIMITER), len(_DELIMITER)) != _DELIMITER
            size = end - at if is_truncated else max(end - at - len(_DELIMITER), 0)
        has_signature = head[_ITEM_HEADER:][:size].startswith(_FRAME_SIGNATURES)
        fragments.append(Fragment(at, size, has_signature, is_truncated))
        at += size
    return fragments


def _by_table(file: BinaryIO, table: Fragment, end: int) -> list[list[Fragment]]:
    """The frames that the Basic Offset Table lists before `end`. A damaged one may have no fragments."""
    offsets = [each for (each,) in struct.iter_unpack("<I", read_range(file, table.start, table.size))]
    if not offsets or offsets[0] or any(later <= each for each, later in itertools.pairwise(offsets)):
        return []
    starts = [at for offset in offsets if (at := table.start + table.size + offset) + _ITEM_HEADER < end]
    return [_fragments(file, *bounds) for bounds in itertools.pairwise([*starts, end])]
