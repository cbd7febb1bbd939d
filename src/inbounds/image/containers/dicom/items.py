"""Lists the items of encapsulated pixel data (PS3.5 A.4) in many files, from the items' headers alone."""

import functools
import struct
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.containers.dicom.columns import Indices, Mask, starts_of
from inbounds.image.containers.dicom.elements import ITEM, ITEM_TAG, SHORT_HEADER, read_element
from inbounds.image.containers.dicom.source import Sources
from inbounds.image.core import registry
from inbounds.image.core.sniff import CODESTREAM_SIGNATURE, JPEG_SIGNATURE
from inbounds.image.io.source import ByteSource

_DELIMITER = b"\xfe\xff\xdd\xe0\0\0\0\0"
_HEAD = SHORT_HEADER + registry.MAX_SIGNATURE_BYTES
# Files that are not in memory are read together, a window of each at a time, while there are enough of them.
_WINDOW, _MAX_ROUNDS, _MIN_FILES = 256, 4, 8
_CHAIN_BYTES, _LARGE_FRAME = 1 << 23, 1 << 18
_FINISHED = -1
# A later fragment may start with a codec's two-byte marker by chance, so those need the next marker too.
_LONGER_SIGNATURES = {
    JPEG_SIGNATURE: JPEG_SIGNATURE + b"\xff",
    CODESTREAM_SIGNATURE[:2]: CODESTREAM_SIGNATURE,
}
_ITEM_RECORD = np.dtype(
    [
        ("run", np.int64),
        ("start", np.int64),
        ("size", np.int64),
        ("head", np.uint8, registry.MAX_SIGNATURE_BYTES),
    ]
)


class Items(NamedTuple):
    """The values of some items, in order. `has_signature` says which of them start like a codestream."""

    runs: Indices
    """For each item, the index of the range that it was found in."""
    starts: Indices
    sizes: Indices
    has_signature: Mask
    is_truncated: Mask

    def select(self, which: Mask | slice) -> "Items":
        columns: list[Any] = [column[which] for column in self]
        return Items(*columns)


def list_items(sources: Sources, files: Indices, starts: Indices, ends: Indices) -> Items:
    """List the items in a range of each file, up to the first bytes that are no item."""
    found = _find_items(sources, files, starts.copy(), ends)
    runs, sizes = found["run"], found["size"]
    room = ends[runs] - found["start"]
    if (is_truncated := sizes > room).any():
        # If the data ends with a delimiter, the length is wrong and nothing is missing.
        cut, size = np.flatnonzero(is_truncated), len(_DELIMITER)
        tails = sources.read(files[runs[cut]], ends[runs[cut]] - size, np.full(len(cut), size))
        is_truncated[cut] = [tail.tobytes() != _DELIMITER for tail in tails]
        sizes[cut] = np.maximum(room[cut] - size * ~is_truncated[cut], 0)
    return Items(runs, found["start"], sizes, _has_signature(found), is_truncated)


def follow_chain(source: ByteSource, start: int, frames: int) -> Items:
    """List the items from an offset of one file, which is expected to have so many frames from there.

    Small frames are read too, many at a time, since that is quicker than a read for each header.
    """
    size, parts, at = source.size, [np.zeros(0, _ITEM_RECORD)], start
    window = _CHAIN_BYTES if frames > 1 and size - start < frames * _LARGE_FRAME else _WINDOW
    counts, nexts, firsts = np.zeros((3, 1), np.int64)
    while at != _FINISHED and at < size:
        windows = source.read_ranges(np.array([at]), np.array([window]))
        ranges = np.array([[0, at, size - at]])
        follow_items.forall(1)(parts[0], counts, nexts, firsts, windows, ranges)
        parts.append(np.zeros(counts[0], _ITEM_RECORD))
        follow_items.forall(1)(parts[-1], counts, nexts, firsts, windows, ranges)
        window = min(2 * window, _CHAIN_BYTES) if counts[0] > 1 else window
        at = int(nexts[0])
    found = np.concatenate(parts)
    is_truncated = found["size"] > size - found["start"]
    return Items(found["run"], found["start"], found["size"], _has_signature(found), is_truncated)


def _has_signature(items: Any) -> Mask:
    found = np.zeros(len(items), bool)
    for each in _frame_signatures(registry.CODECS):
        found |= (items["head"][:, : len(each)] == each).all(axis=1) & (items["size"] >= len(each))
    return found


@functools.cache
def _frame_signatures(codecs: tuple[registry.Codec, ...]) -> list[ib.Array]:
    """The bytes that a frame may start with. Writers mislabel frames, so any DICOM codec's count."""
    signatures = (each for codec in codecs if codec.transfer_syntaxes for each in codec.signatures)
    return [np.frombuffer(_LONGER_SIGNATURES.get(each, each), np.uint8) for each in signatures]


def _find_items(sources: Sources, files: Indices, nexts: Indices, ends: Indices) -> Any:
    """Follow each range's chain of items. Only reading an item shows where the next one is."""
    parts: list[Any] = []
    pending, is_packed = np.arange(len(files)), sources.are_packed(files)
    while len(pending) >= (1 if is_packed else _MIN_FILES) and len(parts) < _MAX_ROUNDS:
        room = ends[pending] - nexts[pending]
        windows = sources.read(
            files[pending], nexts[pending], room if is_packed else np.minimum(room, _WINDOW)
        )
        ranges, counts = np.stack([pending, nexts[pending], room], axis=1), np.zeros(len(pending), np.int64)
        follow_items.forall(len(pending))(
            np.zeros(0, _ITEM_RECORD), counts, room, counts * 0, windows, ranges
        )
        parts.append(np.zeros(counts.sum(), _ITEM_RECORD))
        follow_items.forall(len(pending))(parts[-1], counts, room, starts_of(counts), windows, ranges)
        nexts[pending] = room
        pending = pending[room != _FINISHED]
    parts += [
        _follow_alone(sources, run, files[run], int(nexts[run]), int(ends[run])) for run in pending.tolist()
    ]
    if len(parts) == 1:
        return parts[0]
    found = np.concatenate([np.zeros(0, _ITEM_RECORD), *parts])
    return found[np.argsort(found["run"], kind="stable")]


@ib.kernel(checks="in_place", opt_level=1)
def follow_items(
    items: ib.Array, counts: ib.Array, nexts: ib.Array, firsts: ib.Array, windows: ib.Ragged, ranges: ib.Array
) -> None:
    """Count the items whose heads lie in each window, and store those that `items` has room for.

    A row of `ranges` has a range's index, and the offset of the window and the bytes from there to the
    range's end. `nexts` gets the offset of the first item that lies beyond the window.
    """
    row = ib.global_id()
    window, offset, room = windows[row], ranges[row, 1], ranges[row, 2]
    at, count, following = 0, 0, _FINISHED
    while at + SHORT_HEADER <= room:
        if min(at + _HEAD, room) > len(window):
            following = offset + at
            break
        element = read_element(window, at, True, False)
        if element.tag != ITEM_TAG:
            break
        if firsts[row] + count < len(items):
            item = items[firsts[row] + count]
            item.run, item.start, item.size = ranges[row, 0], offset + element.start, element.length
            for k in range(min(len(item.head), room - element.start)):
                item.head[k] = window[element.start + k]
        at, count = element.start + element.length, count + 1
    counts[row], nexts[row] = count, following


def _follow_alone(sources: Sources, run: int, file: int, at: int, end: int) -> Any:
    """Do `follow_items` with a read for each item, so that no frame is read that is not wanted."""
    records = bytearray()
    with sources.source(file).opened() as source:
        while end - at >= SHORT_HEADER and (head := source.read(at, _HEAD)).startswith(ITEM):
            size = int.from_bytes(head[len(ITEM) : SHORT_HEADER], "little")
            at += SHORT_HEADER
            records += struct.pack(f"3q{registry.MAX_SIGNATURE_BYTES}s", run, at, size, head[SHORT_HEADER:])
            at += size
    return np.frombuffer(records, _ITEM_RECORD)
