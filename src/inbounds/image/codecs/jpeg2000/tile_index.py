"""Finds the tile-parts of a sparse file, from its TLM markers or by hopping from one to the next."""

import struct
from typing import NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.markers import SOT_SIZE, J2kMarker
from inbounds.image.io.sparse import PAGE, SparseFile, concatenated_ranges

SOT = np.dtype([("marker", ">u4"), ("tile", ">u2"), ("length", ">u4"), ("number", "u1"), ("count", "u1")])
"""An SOT segment, whose `marker` includes the segment's length."""
SOT_MARKER = J2kMarker.SOT << 16 | SOT_SIZE - 2

_SOT, _EOC = struct.Struct(">IHIBB"), J2kMarker.EOC.to_bytes(2)
_SHORT_HOP, _MAX_READ_AHEAD = 1 << 14, 1 << 20
_MAX_HOPS = 1 << 19  # So many take about a second, and the parser is then much quicker.


class TileIndex:
    """The tile-parts from the start of a codestream up to `end`, in the order of their tiles.

    It never changes, so threads may share one.
    """

    def __init__(self, tiles: ib.Array, lengths: ib.Array, start: int, count: int, is_from_tlm: bool) -> None:
        """Take the tile and the length of each tile-part in the file's order, and the number of tiles."""
        order = tiles.argsort(kind="stable")
        self.end, self.is_from_tlm = start + int(lengths.sum()), is_from_tlm
        self.tiles, self.lengths = tiles[order], lengths[order]
        self.starts = (start + lengths.cumsum() - lengths)[order]
        self.counts = np.bincount(tiles, minlength=count)
        """The number of parts of each tile."""
        self.firsts = self.counts.cumsum() - self.counts
        self.is_uniform = bool((self.counts == self.counts[0]).all())

    def parts_of(self, tiles: ib.Array) -> ib.Array:
        """Return the indices of the parts of some tiles, tile by tile."""
        return concatenated_ranges(self.firsts[tiles], self.counts[tiles])


def index_from_tlm(segments: list[bytes], start: int, end: int, count: int) -> TileIndex | None:
    """Read the contents of the TLM segments (A.7.1), unless they cannot be those of this codestream.

    Its first tile-part is at `start`, it reaches at most to `end`, and it has `count` tiles.
    """
    tiles, lengths = list[ib.Array](), list[ib.Array]()
    for segment in sorted(segments, key=lambda each: each[:1]):
        if len(segment) < 2 or (tile_bytes := segment[1] >> 4 & 3) == 3:
            return None
        fields = [("tile", f">u{tile_bytes}")] if tile_bytes else []
        entry = np.dtype([*fields, ("length", ">u4" if segment[1] & 0x40 else ">u2")])
        entries = np.frombuffer(segment, entry, (len(segment) - 2) // entry.itemsize, 2)
        # Without numbers, each tile has one part and they come in order.
        tiles.append(entries["tile"] if tile_bytes else sum(map(len, tiles)) + np.arange(len(entries)))
        lengths.append(entries["length"])
    if not sum(map(len, tiles)) or max(each.max(initial=0) for each in tiles) >= count:
        return None
    numbers, sizes = (np.concatenate(each, dtype=np.int64) for each in (tiles, lengths))
    index = TileIndex(numbers, sizes, start, count, True)
    return index if index.end + 2 <= end and index.counts.all() and index.lengths.min() >= SOT_SIZE else None


class Hops(NamedTuple):
    """The tile-parts that hopping has passed so far. It never changes, so threads may share one."""

    tiles: list[int]
    lengths: list[int]
    stated: list[int]
    """For each tile, the number of parts that it says it has, or 0."""
    found: TileIndex
    is_whole: bool

    def covers(self, wanted: ib.Array) -> bool:
        """Return whether all the parts of these tiles are known."""
        return self.is_whole or all(
            0 < self.stated[tile] == self.found.counts[tile] for tile in wanted.tolist()
        )


def hop(
    file: SparseFile, start: int, end: int, count: int, wanted: ib.Array, earlier: Hops | None
) -> Hops | None:
    """Follow the lengths in the SOT segments, from where `earlier` stopped. Return None if any is irregular.

    Each hop over a remote file is a round trip. So there it stops after the wanted tiles, provided that they
    say how many parts they have and that the file ends as it should.
    """
    tiles, lengths, stated = (list(each) for each in earlier[:3]) if earlier else ([], [], [0] * count)
    seen = earlier.found.counts.tolist() if earlier else [0] * count
    at, is_remote, read_ahead = (
        earlier.found.end if earlier else start,
        file.source.is_remote,
        _ReadAhead(file),
    )
    pending = {tile for tile in wanted.tolist() if not 0 < stated[tile] == seen[tile]}
    may_stop = is_remote and file.peek(end - 2, 2) == _EOC
    while pending or not may_stop:
        if is_remote:
            read_ahead.cover(at)
        if (head := file.peek(at, min(SOT_SIZE, end - at)))[:2] == _EOC:
            if not all(seen) or any(said not in (0, found) for said, found in zip(stated, seen, strict=True)):
                return None
            break
        marker, tile, length, number, parts = _SOT.unpack(head.ljust(SOT_SIZE))
        length = length or end - 2 - at
        if (
            marker != SOT_MARKER
            or tile >= count
            or number != seen[tile]
            or not SOT_SIZE <= length <= end - 2 - at
        ):
            return None
        if len(tiles) == _MAX_HOPS:
            return None
        tiles.append(tile)
        lengths.append(length)
        at, seen[tile], stated[tile] = at + length, number + 1, max(stated[tile], parts)
        if stated[tile] == seen[tile]:
            pending.discard(tile)
    index = TileIndex(np.array(tiles, np.int64), np.array(lengths, np.int64), start, count, False)
    return Hops(tiles, lengths, stated, index, bool(pending) or not may_stop)


class _ReadAhead:
    """Fetches a page for a long hop, and twice as much as before for each short one."""

    def __init__(self, file: SparseFile) -> None:
        self._file, self._end, self._size = file, 0, PAGE

    def cover(self, at: int) -> None:
        if at + SOT_SIZE > self._end:
            self._size = min(2 * self._size, _MAX_READ_AHEAD) if at - self._end < _SHORT_HOP else PAGE
            self._end = max(at - at % PAGE + self._size, at + SOT_SIZE)
            if not self._file.holds(at, at + SOT_SIZE):
                self._file.prefetch(np.array([at]), np.array([self._end]))
