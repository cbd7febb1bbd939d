"""A series of a TIFF file as a `TiledImage`."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import inbounds as ib
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import Limits
from inbounds.image.containers.color_conversion import ConversionKind
from inbounds.image.containers.tiff.directories import Directories, read_directories
from inbounds.image.containers.tiff.levels import read_level
from inbounds.image.containers.tiff.philips import embedded_images, philips_xml
from inbounds.image.containers.tiff.pyramids import Series
from inbounds.image.containers.tiff.resolution import tagged_mpp
from inbounds.image.containers.tiff.series import list_series
from inbounds.image.containers.tiled import TiledImage, TileFormat, associated_name
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.registry import codec_named
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.io.source import ByteSource, Seekable, open_source
from inbounds.image.io.sparse import SparseFile

SeriesChoice: TypeAlias = int | str | Callable[[list[Series]], int]
"""The number or the name of a series, or a function that gives the number from all of a file's series."""

_ORIENTATION = 274
_MAX_EXPANSION, _HEADER_BYTES = 4, 1 << 12  # No coder needs more than this multiple of a tile, and a header.


class TiffImage(TiledImage):
    """One series of a TIFF file. Opening it reads the directories, and no tiles."""

    def __init__(
        self,
        file: Seekable | ByteSource,
        series: SeriesChoice,
        limits: Limits,
        color: ColorOverride,
        partial: bool,
    ) -> None:
        self._source, self._arguments = open_source(file, "a TIFF file"), (series, limits, color, partial)
        self.name = self._source.name
        try:
            with read_directories(self._source, limits, partial) as directories:
                self._read_series(directories, series, color)
        except BaseException:
            if self._source is not file:
                self.close()
            raise

    def _read_series(self, directories: Directories, chosen: SeriesChoice, color: ColorOverride) -> None:
        if not (all_series := list_series(directories)):
            raise self.error("damaged", "it has no directory with an image")
        self.series = tuple(str(each.name) for each in all_series)
        chosen = chosen(all_series) if callable(chosen) else chosen
        if chosen not in (*self.series, *range(len(all_series))):
            raise self.error("request", f"there is no series {chosen!r}, only {list(self.series)}")
        self._number = self.series.index(chosen) if isinstance(chosen, str) else chosen
        series = all_series[self._number]
        stacks = series.levels()
        first = stacks[0].keyframe
        is_aperio = directories.pages[0].is_svs or first.is_svs
        self._stored = [read_level(stack, first, is_aperio, color) for stack in stacks]
        self.levels = tuple(stored.level for stored in self._stored)
        self.samples = self._stored[0].samples
        self.description, self.mpp = first.description, series.mpp or tagged_mpp(first)
        self.icc_profile = first.iccprofile if isinstance(first.iccprofile, bytes) else None
        if isinstance(orientation := first.tags.valueof(_ORIENTATION), int) and 1 <= orientation <= 8:
            self.orientation = int(orientation)
        self._byte_order = directories.tiff.byteorder

    def vendor_properties(self) -> dict[str, str]:
        """Read the directories again, so that opening a file need not keep their tags."""
        _, limits, _, partial = self._arguments
        with read_directories(self._source, limits, partial) as directories:
            return dict(load(".containers.tiff.vendors:tiff_properties")(directories, self._number, self.mpp))

    def associated(self) -> dict[str, Callable[[], TiledImage]]:
        _, limits, _, partial = self._arguments
        found: dict[str, Callable[[], TiledImage]] = {}
        with read_directories(self._source, limits, partial) as directories:
            root = philips_xml(directories.pages[0])
        for name, text in embedded_images(root).items() if root is not None else ():
            found[name] = functools.partial(
                load(".containers.tiff.vendors:EmbeddedImage"), text, self.name, limits
            )
        for number in range(len(self.series) - 1, 0, -1):  # Of two that have one name, the first holds.
            if role := associated_name(self.series[number]):
                found[role] = functools.partial(
                    TiffImage, self._source, number, limits, ColorOverride.AS_DECLARED, partial
                )
        return found

    def has_page(self, level: int, page: int) -> bool:
        """Whether a level has this page, in a form that can be decoded."""
        return page in self._stored[level].pages and not self._stored[level].refusal

    def first_stream(self, level: int, page: int) -> SparseFile | None:
        """The first tile or strip of a page that the file holds, if its codec's streams have headers."""
        stored = self._stored[level]
        if not (stored.codec and codec_named(stored.codec).signatures and page in stored.pages):
            return None
        offsets, lengths = stored.pages[page].offsets, stored.pages[page].lengths
        lengths = np.minimum(lengths, self._source.size - offsets)
        first = int((lengths > 0).argmax())
        return (
            SparseFile(self._source, int(offsets[first]), int(lengths[first])) if lengths[first] > 0 else None
        )

    def tile_format(self, level: int, page: int, color: ColorOverride, partial: bool) -> TileFormat:
        stored, name = self._stored[level], f"level {level}"
        if stored.refusal:
            raise self.error("unsupported", f"{name} cannot be read: {stored.refusal}")
        if (found := stored.pages.get(page)) is None:
            cause = f"page {page} of {name} is not in this file, or has another layout"
            raise self.error("unsupported", cause)
        if found.listed < stored.tiles and not partial:
            raise self.error("damaged", f"{name} has {stored.tiles:,} tiles, but its directory lists fewer")
        samples = stored.samples
        conversion = samples.conversion(color, found.palette)
        if conversion.kind is ConversionKind.PALETTE and found.palette is None:
            raise self.error("damaged", f'{name} lacks its palette; color="rgb" gives the indices')
        if conversion.kind is not ConversionKind.NONE and samples.dtype.kind == "f":
            cause = f'the float samples of {name} cannot be converted; color="rgb" gives them as they are'
            raise self.error("unsupported", cause)
        # Chroma is replicated, as OpenJPEG does for the other readers of these files.
        options = {
            "tables": found.jpeg_tables,
            "replicate_chroma": True,
            "byte_order": self._byte_order,
            "predictor": stored.predictor,
        }
        return TileFormat(
            StreamSpec(stored.codec, None, samples.dtype, samples.label, options),
            samples.per_pixel,
            stored.planes,
            stored.is_tiled,
            samples.chroma_subsampling,
            stored.background,
            conversion,
        )

    def locate(self, level: int, page: int, tiles: ib.Array) -> tuple[ByteSource, ib.Array, ib.Array]:
        """Look up some tiles. A length that no coder would need is cut at the start of the next tile."""
        stored = self._stored[level]
        found = stored.pages[page]
        rows = np.minimum(tiles, found.listed)
        offsets, lengths = found.offsets.take(rows), found.lengths.take(rows)
        longest = min(_MAX_EXPANSION * stored.tile_bytes + _HEADER_BYTES, self._source.size)
        if np.count_nonzero(is_long := lengths > longest):
            starts = np.append(np.sort(found.offsets), np.iinfo(np.int64).max)
            room = starts[starts.searchsorted(offsets[is_long], "right")] - offsets[is_long]
            lengths[is_long] = np.minimum(lengths[is_long], np.maximum(room, longest))
        return self._source, offsets, lengths

    def close(self) -> None:
        self._source.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._source.path is None:
            raise TypeError("only a slide that was opened by its path can be pickled")
        return TiffImage, (self._source.path, *self._arguments)
