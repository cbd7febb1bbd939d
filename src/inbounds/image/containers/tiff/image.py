"""A series of a TIFF file as a `TiledImage`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from inbounds.batching.lazy_import import load
from inbounds.batching.limits import Limits
from inbounds.image.containers.color_conversion import ConversionKind
from inbounds.image.containers.tiff.directories import Directories, read_directories
from inbounds.image.containers.tiff.geotags import read_geotags
from inbounds.image.containers.tiff.levels import StoredLevel, read_level
from inbounds.image.containers.tiff.masks import MaskImage, internal_masks
from inbounds.image.containers.tiff.overviews import external_overviews
from inbounds.image.containers.tiff.philips import embedded_images, philips_xml
from inbounds.image.containers.tiff.pyramids import Series
from inbounds.image.containers.tiff.resolution import tagged_mpp
from inbounds.image.containers.tiff.series import list_series
from inbounds.image.containers.tiff.stacks import stack_metadata
from inbounds.image.containers.tiff.stored import StoredImage
from inbounds.image.containers.tiled import Pixel, TiledImage, associated_name, series_number
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.registry import codec_named
from inbounds.image.core.sniff import HEAD_SIZE, FileType, file_type
from inbounds.image.io.companions import beside, with_suffix
from inbounds.image.io.source import ByteSource, Reopened, Seekable, open_source
from inbounds.image.io.sparse import SparseFile

SeriesChoice: TypeAlias = int | str | Callable[[list[Series]], int]
"""The number or the name of a series, or a function that gives the number from all of a file's series."""

_ORIENTATION, _GEO_KEYS = 274, 34735


class TiffImage(StoredImage):
    """One series of a TIFF file. Opening it reads the directories, and no tiles."""

    def __init__(
        self,
        file: Seekable | ByteSource,
        series: SeriesChoice,
        limits: Limits,
        color: ColorOverride,
        partial: bool,
        reads_companions: bool = True,
    ) -> None:
        """Without `reads_companions`, no other file is looked for, so the result depends on no path."""
        self._source, self._arguments = open_source(file, "a TIFF file"), (series, limits, color, partial)
        self.name, self._reads_companions = self._source.name, reads_companions
        try:
            with read_directories(self._source, limits, partial) as directories:
                self._read_series(directories, series, color)
        except BaseException:
            if self._source is not file:
                self.close()
            raise

    def _read_series(self, directories: Directories, chosen: SeriesChoice, color: ColorOverride) -> None:
        if not (all_series := list_series(directories, self._reads_companions)):
            raise self.error("damaged", "it has no directory with an image")
        self.series = tuple(str(each.name) for each in all_series)
        chosen = chosen(all_series) if callable(chosen) else chosen
        self._number = series_number(self.series, chosen, self.name)
        series = all_series[self._number]
        stacks = series.levels()
        first = stacks[0].keyframe
        is_aperio = directories.pages[0].is_svs or first.is_svs
        stored = [read_level(self._source, stack, first, is_aperio, color) for stack in stacks]
        if self._may_have_overviews(stored, first):
            stored += external_overviews(self._source, first, stored[0], self._arguments[1], color)
        self._set_levels(stored)
        self.samples, self._other_files = stored[0].samples, series.other_files
        self.has_alpha = self.samples.has_alpha
        self._other_levels: dict[str, list[StoredLevel] | None] = {}
        self._sample_axis, pages = None, self.levels[0].pages
        if series.stack or pages > 1 or '"axes"' in first.description:
            stack = series.stack or stack_metadata(first, pages)
            self.page_axes, self.channel_names, self._sample_axis = stack
        self.description, self.mpp = first.description, series.mpp or tagged_mpp(first)
        self.icc_profile = first.iccprofile if isinstance(first.iccprofile, bytes) else None
        if isinstance(orientation := first.tags.valueof(_ORIENTATION), int) and 1 <= orientation <= 8:
            self.orientation = int(orientation)
        self._geotags = read_geotags(first)

    @functools.cached_property
    def georeference(self) -> Any:
        return load(".containers.geo.georeference:Georeference")(self._source, self._geotags)

    def nodata(self) -> Pixel | None:
        stored, color = self._stored[0], self._arguments[2]
        if (value := self.georeference.nodata(stored.samples.dtype)) is None:
            return None
        page = stored.locations.directory_of(0)
        conversion = stored.samples.conversion(color, page.palette if page else None)
        if conversion.kind is ConversionKind.PALETTE:
            is_index = conversion.palette is not None and value in range(len(conversion.palette))
            return tuple(conversion.palette[int(value)].tolist()) if is_index else None
        return cast(float, conversion.convert_background(value) if isinstance(value, int) else value)

    def vendor_properties(self) -> dict[str, str]:
        """Read the directories again, so that opening a file need not keep their tags."""
        _, limits, _, partial = self._arguments
        with read_directories(self._source, limits, partial) as directories:
            all_series, vendors = (
                list_series(directories, self._reads_companions),
                load(".containers.tiff.vendors"),
            )
            return dict(vendors.tiff_properties(directories, all_series, self._number, self.mpp))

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

    def _may_have_overviews(self, stored: list[StoredLevel], first: Any) -> bool:
        """Whether to look for an .ovr file. At a URL that costs a round trip, so only a GeoTIFF does."""
        if not (self._source.path and self._reads_companions) or self._number or len(stored) > 1:
            return False
        return stored[0].level.pages == 1 and (not self._source.is_remote or _GEO_KEYS in first.tags)

    @functools.cached_property
    def mask(self) -> MaskImage | None:  # type: ignore[override]
        _, limits, _, partial = self._arguments
        with read_directories(self._source, limits, partial) as directories:
            base = list_series(directories, self._reads_companions)[self._number].levels()[0]
            masks = internal_masks(directories, base, self)
        if not (masks or self._number):
            masks = external_masks(self._source, self, limits, partial)
        return MaskImage(self, masks) if masks else None

    def sample_axes(self) -> tuple[str, ...]:
        usual = ("channel",) if self.samples.per_pixel > 1 else ()
        return (*usual, self._sample_axis) if self._sample_axis else usual

    def _holder(self, level: int, page: int) -> StoredLevel:
        own = self._stored[level]
        if not self._other_files:
            return own
        return next((each for each in self._levels_with(page) or () if each.level == own.level), own)

    def _absence(self, page: int) -> str | None:
        if (levels := self._levels_with(page)) is None:
            return f"is in {self._other_files.name_for(page)!r:.200}, which is not beside it"
        if levels and page // levels[0].locations.layout.depth in levels[0].numbers:
            return None
        return "is declared but is not in this file, as when an acquisition stops before writing it"

    def _levels_with(self, page: int) -> Sequence[StoredLevel] | None:
        """The levels in the file that should hold a page, or None if that file is not there."""
        if not self._other_files or (name := self._other_files.name_for(page)) is None:
            return self._stored
        if name not in self._other_levels:
            self._other_levels[name] = self._read_other_file(name)
        return self._other_levels[name]

    def _read_other_file(self, name: str) -> list[StoredLevel] | None:
        """Read the levels of another file of an OME-TIFF set, when one of its pages is first wanted."""
        if (source := beside(self._source, name)) is None:
            return None
        _, limits, color, partial = self._arguments
        with read_directories(source, limits, partial) as directories:
            stacks = self._other_files.levels_in(name, directories)
            return [read_level(source, stack, stacks[0].keyframe, False, color) for stack in stacks]

    def first_stream(self, level: int, page: int) -> SparseFile | None:
        """The first tile or strip of a page that the file holds, if its codec's streams have headers."""
        stored = self._stored[level]
        source, found = stored.locations.source, stored.locations.directory_of(page)
        if not (found and stored.codec and codec_named(stored.codec).signatures):
            return None
        lengths = np.minimum(found.lengths, source.size - found.offsets)
        first = int((lengths > 0).argmax())
        return (
            SparseFile(source, int(found.offsets[first]), int(lengths[first])) if lengths[first] > 0 else None
        )

    def close(self) -> None:
        self._source.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return TiffImage, (Reopened(self._source), *self._arguments)


def external_masks(source: ByteSource, image: TiledImage, limits: Limits, partial: bool) -> list[StoredLevel]:
    """The masks in GDAL's ".msk" file beside an image of any format."""
    found = with_suffix(source, ".msk")
    if found is None or file_type(found.read(0, HEAD_SIZE)) is FileType.MARKUP:  # That is an error page.
        return []
    stored = TiffImage(found, 0, limits, ColorOverride.RGB, partial)._stored
    return list(stored) if stored[0].level.shape[:2] == image.levels[0].shape[:2] else []
