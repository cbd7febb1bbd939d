"""Lists the tile-parts that the regions of a sparse file need, and loads their headers.

The kernels then visit no others, so neither the bytes nor the work of a region grow with the file. Whatever
is at all irregular gets no list, and is left to the parser.
"""

import struct
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.limits import MAX_FILE_BYTES
from inbounds.image.codecs.jpeg2000.codestream.markers import SOT_SIZE, J2kMarker
from inbounds.image.codecs.jpeg2000.codestream.siz import COMPONENTS_AT
from inbounds.image.codecs.jpeg2000.limits import MAX_LEVELS, MAX_TILES
from inbounds.image.codecs.jpeg2000.prefetch import MainHeader, load_headers
from inbounds.image.codecs.jpeg2000.tile_index import SOT, SOT_MARKER, TileIndex, hop, index_from_tlm
from inbounds.image.core.decoder import DecodeJob
from inbounds.image.core.geometry import Rect
from inbounds.image.core.options import ALL_LAYERS, AUTO_REDUCE, DecodeOptions
from inbounds.image.io.sparse import SparseFile, concatenated_ranges, load_each

_MOST = 0.8  # Regions that cover this much of an image have its whole file read at once.
_USUAL_HEADER_BYTES, _MAX_SEGMENTS = 512, 1024


class _Listing(NamedTuple):
    """The tile-parts of each of a file's regions."""

    tiles: ib.Array
    """For each region, the row (x0, y0, x1, y1) of the tiles that it needs."""
    counts: ib.Array
    starts: ib.Array
    """The offsets of the tile-parts, of which each region has its count in turn."""


def list_tile_parts(
    job: DecodeJob, files: dict[SparseFile, list[int]], members: ib.Array, header_infos: ib.Array
) -> ib.Array:
    """Load all that the header parser will read of some files, and return the offsets of their tile-parts.

    Each file stands at some indices of the batch. `header_infos` has a row for each of the `members`, and
    those rows are told which of the offsets are theirs.
    """
    listings: dict[SparseFile, _Listing | None] = {}

    def list_one(file: SparseFile) -> None:
        regions = job.regions[files[file]] if len(job.regions) else np.zeros((len(files[file]), 4), np.int64)
        listings[file] = _listing_of(file, regions, job.options)

    for file in load_each(files, list_one):
        job.files.changed.update(files[file])
    starts, total = [np.empty(0, np.int64)], 0
    for file, listing in listings.items():
        rows = members.searchsorted(files[file])
        header_infos["is_remote"][rows] = file.source.is_remote
        if listing:
            ends = total + listing.counts.cumsum()
            header_infos["first_listed"][rows], header_infos["end_listed"][rows] = ends - listing.counts, ends
            header_infos["tiles"][rows] = listing.tiles.view(Rect.dtype)[:, 0]
            starts.append(listing.starts)
            total = ends[-1]
    return np.concatenate(starts)


def _listing_of(file: SparseFile, regions: ib.Array, options: DecodeOptions) -> _Listing | None:
    fits = file.size <= MAX_FILE_BYTES
    with file.opened():
        main = load_headers(file, with_tile_parts=False)
        grid = _TileGrid.read(main) if main and (fits or regions.any() or options.reduce) else None
        if main and grid:
            rects, tiles = grid.tiles_under(regions, options.reduce)
            wanted, is_all = np.unique(tiles), not options.reduce and options.layers == ALL_LAYERS
            if fits and is_all and min(len(wanted) / grid.total, grid.share(regions)) >= _MOST:
                file.read(0, file.size)
            # PPM and PLM markers have an entry for each tile-part in turn, so none can be left out.
            if needs_all := bool(main.segments.keys() & {J2kMarker.PPM, J2kMarker.PLM}):
                wanted = np.arange(grid.total)
            if (index := _load_index(file, main, grid.total, wanted)) and not needs_all:
                sizes = (rects[:, 2:] - rects[:, :2]).prod(axis=1)
                counts = np.add.reduceat(index.counts[tiles], sizes.cumsum() - sizes)
                return _Listing(rects, counts, index.starts[index.parts_of(tiles)])
        if fits:
            load_headers(file, with_tile_parts=True)
    return None


class _TileGrid(NamedTuple):
    """What SIZ says of the tiles. Each pair is (across, down)."""

    origin: ib.Array
    size: ib.Array
    """The corner of the image from that of the first tile, and the image's size."""
    tile: ib.Array
    across: int
    total: int
    subsampling: int
    """The greatest factor of any component."""

    @staticmethod
    def read(main: MainHeader) -> "_TileGrid | None":
        siz, fields_end = main.segments.get(J2kMarker.SIZ, [b""])[0], COMPONENTS_AT - 4
        if len(siz) < fields_end + 3:
            return None
        end, start, tile, first = np.array(struct.unpack_from(">8I", siz, 2)).reshape(4, 2)
        if not ((first <= start) & (start < end) & (start < first + tile)).all():
            return None
        across, down = (-((first - end) // tile)).tolist()
        subsampling = max(siz[fields_end + 1 :: 3] + siz[fields_end + 2 :: 3])
        grid = _TileGrid(start - first, end - start, tile, across, across * down, subsampling)
        return grid if grid.total <= MAX_TILES else None

    def _corners(self, regions: ib.Array) -> tuple[ib.Array, ib.Array]:
        ends = np.where(regions[:, 2:3], regions[:, [3, 2]], self.size)
        return regions[:, [1, 0]], np.minimum(ends, self.size)

    def share(self, regions: ib.Array) -> float:
        """Return the area of the regions together, as a fraction of the image's."""
        starts, ends = self._corners(regions)
        return float(((ends - starts).clip(0) / self.size).prod(axis=1).sum())

    def tiles_under(self, regions: ib.Array, reduce: int) -> tuple[ib.Array, ib.Array]:
        """Return the rectangle of tiles that each region needs, and the tiles' numbers, region by region."""
        starts, ends = self._corners(regions)
        if self.subsampling > 1:  # A pixel may take a sample of the next tile, or be interpolated from one.
            margin = self.subsampling + 2 << (MAX_LEVELS if reduce == AUTO_REDUCE else reduce)
            starts, ends = starts - margin, np.minimum(ends + margin, self.size)
        firsts = (self.origin + starts.clip(0, ends - 1)) // self.tile
        afters = (self.origin + ends - 1) // self.tile + 1
        widths, heights = (afters - firsts).T
        rows = concatenated_ranges(firsts[:, 1], heights)
        tiles = concatenated_ranges(rows * self.across + firsts[:, 0].repeat(heights), widths.repeat(heights))
        return np.ascontiguousarray(np.hstack([firsts, afters])), tiles


def _load_index(file: SparseFile, main: MainHeader, count: int, wanted: ib.Array) -> TileIndex | None:
    """Return an index that has all the parts of the wanted tiles, with their headers loaded and checked."""
    memo: dict[str, Any] = {} if file.memo is None else file.memo
    if "tlm" not in memo:
        memo["tlm"] = index_from_tlm(
            main.segments.get(J2kMarker.TLM, []), main.end, main.codestream_end, count
        )
    index: TileIndex | None = memo["tlm"]
    if index and _load_tile_headers(file, index, wanted):
        return index
    memo["tlm"], hops = None, memo.get("hops")
    if "hops" not in memo or (hops and not hops.covers(wanted)):
        memo["hops"] = hops = hop(file, main.end, main.codestream_end, count, wanted, hops)
    return hops.found if hops and _load_tile_headers(file, hops.found, wanted) else None


def _load_tile_headers(file: SparseFile, index: TileIndex, wanted: ib.Array) -> bool:
    """Load the headers of some tiles' parts and the markers after them. Return whether the index is right."""
    parts, counts = index.parts_of(wanted), index.counts[wanted]
    starts, tiles = index.starts[parts], index.tiles[parts]
    ends, last = starts + index.lengths[parts], np.array([index.end])
    headers_end = np.minimum(starts + _USUAL_HEADER_BYTES, ends)
    file.load_headers(np.concatenate([starts, ends, last]), np.concatenate([headers_end, ends + 2, last + 2]))
    sots = file.data[starts[:, None] + np.arange(SOT_SIZE)].view(SOT)[:, 0]
    following = _u16(file, ends)
    is_right = (
        (sots["marker"] == SOT_MARKER)
        & (sots["tile"] == tiles)
        & (sots["number"] == parts - index.firsts[tiles])
        & ((sots["count"] == 0) | (sots["count"] == index.counts[tiles]))
        & (
            (sots["length"] == ends - starts)
            | ((sots["length"] == 0) & (ends == index.end) & (not index.is_from_tlm))
        )
        & ((following == J2kMarker.SOT) | ((following == J2kMarker.EOC) & (ends == index.end)))
    )
    if index.is_from_tlm:
        # TLM might give a tile's last part to another, unless the tile states its count or all have as many.
        is_counted = index.is_uniform or np.maximum.reduceat(sots["count"], counts.cumsum() - counts).all()
        is_right &= is_counted and _u16(file, last)[0] == J2kMarker.EOC
    has_body = ends - starts > SOT_SIZE
    return bool(is_right.all()) and _load_segments(file, starts[has_body], ends[has_body])


def _load_segments(file: SparseFile, starts: ib.Array, ends: ib.Array) -> bool:
    """Walk the headers of some tile-parts side by side, up to their SOD markers."""
    at = starts + SOT_SIZE
    for _ in range(_MAX_SEGMENTS):
        markers = _u16(file, at)
        starts, ends, at, markers = (each[markers != J2kMarker.SOD] for each in (starts, ends, at, markers))
        if not len(at):
            return True
        if not ((markers > J2kMarker.SOC) & (markers <= J2kMarker.COM) & (at + 4 <= ends)).all():
            return False
        after = at + 2 + _u16(file, at + 2)
        if (after + 2 > ends).any():
            return False
        # A long header is likely to go on, so as much again as it has had so far is loaded.
        file.load_headers(at, np.minimum(after + 4 + (at - starts), ends))
        at = after
    return False


def _u16(file: SparseFile, at: ib.Array) -> ib.Array:
    return file.data[at].astype(np.int64) << 8 | file.data[at + 1]
