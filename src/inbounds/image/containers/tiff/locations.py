"""Finds the bytes of a level's tiles, even where the directories give wrong lengths or none."""

import struct
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.io.source import ByteSource

_MAX_OFFSET = np.uint64(1 << 60)  # An offset and a length still add up in 63 bits.
_MAX_EXPANSION, _HEADER_BYTES = 4, 1 << 12  # No coder needs more than this multiple of a tile, and a header.
_STRIP_BYTE_COUNTS, _TILE_BYTE_COUNTS = 279, 325


class StoredPage(NamedTuple):
    """What differs between the directories of a level."""

    offsets: ib.Array
    lengths: ib.Array
    """The byte count of each tile, by plane, depth, row and column. It is 0 if the tile was left out.

    Both arrays end with a 0, which stands for every tile that the directory does not list.
    """
    jpeg_tables: bytes | None
    palette: ib.Array | None

    @property
    def listed(self) -> int:
        return len(self.offsets) - 1


def read_page(page: Any, tables: Any, palette: ib.Array | None, min_bytes: int) -> StoredPage:
    """Read a directory's list of tiles. They need `min_bytes` together, which is 0 if they are compressed.

    As in libtiff, byte counts that are missing or cannot be right are estimated from the offsets.
    """
    counts, has_counts = page.databytecounts, _has_byte_counts(page)
    listed = min(len(page.dataoffsets), len(counts)) if has_counts else len(page.dataoffsets)
    # This is several times as quick as NumPy's conversion of a tuple.
    words = struct.pack(
        f"{listed}Q8x" * 2, *page.dataoffsets[:listed], *(counts[:listed] if has_counts else (1,) * listed)
    )
    offsets, lengths = np.minimum(np.ndarray((2, listed + 1), np.uint64, words), _MAX_OFFSET).view(np.int64)
    lengths[offsets == 0] = 0
    if not has_counts or (min_bytes and sum(counts) < min_bytes):
        room = _room(np.append(offsets, page.offset), offsets)
        np.maximum(lengths, room, out=lengths, where=lengths > 0)
    return StoredPage(offsets, lengths, tables if isinstance(tables, bytes) else None, palette)


def _has_byte_counts(page: Any) -> bool:
    """tifffile makes up a count if the tag is absent. Strips in distinct places are not all empty."""
    keyframe = page.keyframe
    if not (_TILE_BYTE_COUNTS in keyframe.tags or _STRIP_BYTE_COUNTS in keyframe.tags) and page is keyframe:
        return False
    return any(page.databytecounts) or keyframe.is_tiled or len({*page.dataoffsets}) < len(page.dataoffsets)


def _room(starts: ib.Array, offsets: ib.Array) -> ib.Array:
    """The distance from each offset to the next of the `starts`."""
    ends = np.append(np.sort(starts), 2 * int(_MAX_OFFSET))
    return ends[ends.searchsorted(offsets, "right")] - offsets


class TileLayout(NamedTuple):
    """How a directory's list is ordered, and how the tiles that readers see are cut from its entries."""

    planes: int
    rows: int
    columns: int
    """The number of tiles that readers see, down and across."""
    cuts: int
    """How many of those a stored strip makes. Only large uncompressed strips make more than one."""
    depth: int
    tile_depth: int
    """The pages of a volume, and of one of its tiles."""
    tile_bytes: int
    """The most that a tile takes uncompressed."""

    @property
    def tiles(self) -> int:
        """The number of tiles in a page, in all planes together."""
        return self.planes * self.rows * self.columns

    @property
    def entries(self) -> int:
        """The length of a complete list."""
        return self.entry(self.planes, 0, 0, 0)  # type: ignore[no-any-return]

    def entry(self, plane: Any, z: Any, row: Any, column: Any) -> Any:
        layer = plane * -(-self.depth // self.tile_depth) + z // self.tile_depth
        return (layer * -(-self.rows // self.cuts) + row // self.cuts) * self.columns + column


class TileLocations(NamedTuple):
    """Where the tiles of a level's pages are in one file."""

    source: ByteSource
    layout: TileLayout
    directories: dict[int, StoredPage]
    """The directories that are in this file, by number. Each has `layout.depth` pages."""
    stride: int
    """If this is not 0, directory 0 stands for all, and each has its tiles so much later than the last."""

    def directory_of(self, page: int) -> StoredPage | None:
        return self.directories.get(0 if self.stride else page // self.layout.depth)

    def locate(self, page: int, tiles: ib.Array) -> tuple[ib.Array, ib.Array]:
        """Look up some tiles. A length that no coder would need is cut at the start of the next tile."""
        layout, found = self.layout, self.directory_of(page)
        assert found
        if self.stride or layout.cuts * layout.depth > 1 or (len(tiles) and tiles[-1] >= layout.tiles):
            offsets, lengths = self._locate_in_stack(page, tiles)
        else:
            offsets, lengths = found.offsets.take(tiles, mode="clip"), found.lengths.take(tiles, mode="clip")
        longest = min(_MAX_EXPANSION * layout.tile_bytes + _HEADER_BYTES, self.source.size)
        if np.count_nonzero(is_long := lengths > longest):
            room = _room(np.append(found.offsets, offsets), offsets[is_long])
            lengths[is_long] = np.minimum(lengths[is_long], np.maximum(room, longest))
        return offsets, lengths

    def _locate_in_stack(self, page: int, tiles: ib.Array) -> tuple[ib.Array, ib.Array]:
        layout = self.layout
        steps, own = np.divmod(tiles, layout.tiles)
        first = page - page % layout.depth % layout.tile_depth
        numbers, z = np.divmod(first + steps * layout.tile_depth, layout.depth)
        plane, row, column = np.unravel_index(own, layout[:3])
        offsets, lengths = self._look_up(numbers * (not self.stride), layout.entry(plane, z, row, column))
        offsets += numbers * self.stride
        if layout.cuts > 1:
            skipped = row % layout.cuts * layout.tile_bytes
            is_lost = (lengths > 0) & (lengths <= skipped)  # These must fail, and not count as left out.
            offsets = np.where(is_lost, self.source.size, offsets + skipped)
            lengths = np.where(is_lost, 1, (lengths - skipped).clip(0, layout.tile_bytes))
        return offsets, lengths

    def _look_up(self, numbers: ib.Array, entries: ib.Array) -> tuple[ib.Array, ib.Array]:
        """Give an entry of the directory with each of these ascending numbers."""
        bounds = [*np.diff(numbers, prepend=-1).nonzero()[0].tolist(), len(numbers)]
        offsets, lengths = np.empty((2, len(entries)), np.int64)
        for own in map(slice, bounds[:-1], bounds[1:]):
            found = self.directories[int(numbers[own.start])]
            found.offsets.take(entries[own], out=offsets[own], mode="clip")
            found.lengths.take(entries[own], out=lengths[own], mode="clip")
        return offsets, lengths
