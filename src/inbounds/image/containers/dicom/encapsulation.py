"""Finds the frames in encapsulated pixel data (PS3.5 A.4), from the headers of its items alone."""

import functools
import itertools
import struct
from typing import NamedTuple

from inbounds.image.containers.dicom.parsing import ITEM
from inbounds.image.core import registry
from inbounds.image.core.sniff import CODESTREAM_SIGNATURE, JPEG_SIGNATURE
from inbounds.image.io.source import ByteSource

_DELIMITER = b"\xfe\xff\xdd\xe0\0\0\0\0"
_ITEM_HEADER = 8
# A later fragment may start with a codec's two-byte marker by chance, so those need the next marker too.
_LONGER_SIGNATURES = {
    JPEG_SIGNATURE: JPEG_SIGNATURE + b"\xff",
    CODESTREAM_SIGNATURE[:2]: CODESTREAM_SIGNATURE,
}


class Fragment(NamedTuple):
    """The value of one item of the pixel data. `has_signature` says that it starts like a codestream."""

    start: int
    size: int
    has_signature: bool
    is_truncated: bool


def find_frames(source: ByteSource, start: int, end: int, declared: int) -> list[list[Fragment]]:
    """The fragments of each frame, however many `declared` says that there are.

    Offset tables are often wrong, so one is used only where frames seem to be missing. Otherwise a frame
    starts with its format's signature.
    """
    fragments = _fragments(source, start, end)
    table = fragments.pop(0) if fragments and not fragments[0].has_signature else None
    frames: list[list[Fragment]] = []
    for fragment in fragments:
        if not frames or fragment.has_signature:
            frames.append([])
        frames[-1].append(fragment)
    if len(frames) >= declared:
        return frames
    if table and table.size == 4 * declared and not table.is_truncated:
        listed = _by_table(source, table, end)
        if len(listed) > len(frames):
            return listed
    return [[fragment] for fragment in fragments] if len(fragments) == declared else frames


def _fragments(source: ByteSource, at: int, end: int) -> list[Fragment]:
    """List the fragments up to the first bytes that are no item. The decoder notices if some are missing."""
    fragments, signatures = [], _frame_signatures(registry.CODECS)
    while end - at >= _ITEM_HEADER:
        head = source.read(at, _ITEM_HEADER + registry.MAX_SIGNATURE_BYTES)
        if not head.startswith(ITEM):
            break
        at, size = at + _ITEM_HEADER, int.from_bytes(head[len(ITEM) : _ITEM_HEADER], "little")
        is_truncated = size > end - at
        if is_truncated:  # If the data ends with a delimiter, the length is wrong and nothing is missing.
            is_truncated = source.read(end - len(_DELIMITER), len(_DELIMITER)) != _DELIMITER
            size = end - at if is_truncated else max(end - at - len(_DELIMITER), 0)
        has_signature = head[_ITEM_HEADER:][:size].startswith(signatures)
        fragments.append(Fragment(at, size, has_signature, is_truncated))
        at += size
    return fragments


@functools.cache
def _frame_signatures(codecs: tuple[registry.Codec, ...]) -> tuple[bytes, ...]:
    """The bytes that a frame may start with. Writers mislabel frames, so any DICOM codec's count."""
    signatures = (each for codec in codecs if codec.transfer_syntaxes for each in codec.signatures)
    return tuple(_LONGER_SIGNATURES.get(each, each) for each in signatures)


def _by_table(source: ByteSource, table: Fragment, end: int) -> list[list[Fragment]]:
    """The frames that the Basic Offset Table lists before `end`. A damaged one may have no fragments."""
    offsets = [each for (each,) in struct.iter_unpack("<I", source.read(table.start, table.size))]
    if not offsets or offsets[0] or any(later <= each for each, later in itertools.pairwise(offsets)):
        return []
    starts = [at for offset in offsets if (at := table.start + table.size + offset) + _ITEM_HEADER < end]
    return [_fragments(source, *bounds) for bounds in itertools.pairwise([*starts, end])]
