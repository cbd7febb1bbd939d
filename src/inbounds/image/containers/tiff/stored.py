"""Some stored levels as a `TiledImage`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.image.containers.color_conversion import ConversionKind
from inbounds.image.containers.tiff.levels import StoredLevel
from inbounds.image.containers.tiff.photometric import PALETTE
from inbounds.image.containers.tiled import TiledImage, TileFormat
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.stream_spec import StreamSpec
from inbounds.image.io.source import ByteSource


class StoredImage(TiledImage):
    """What an image and its mask have in common: they give the format and the place of their tiles."""

    def _set_levels(self, stored: Sequence[StoredLevel]) -> None:
        self._stored, self.levels = stored, tuple(each.level for each in stored)

    def _holder(self, level: int, page: int) -> StoredLevel:
        """The level as the file that should hold a page stores it."""
        return self._stored[level]

    def _absence(self, page: int) -> str | None:
        """Say why no level has a page that the metadata declares, if that is so."""
        return None

    def _name_page(self, page: int) -> str:
        places, rest = [], page
        for axis, length in reversed(list(self.page_axes.items())):
            rest, index = divmod(rest, length)
            places.append(f"{axis}={index}")
        return f"page {page} ({', '.join(reversed(places))})" if len(places) > 1 else f"page {page}"

    def has_page(self, level: int, page: int) -> bool:
        """Whether a level has this page, in a form that can be decoded."""
        stored = self._holder(level, page)
        return stored.locations.directory_of(page) is not None and not stored.refusal

    def tile_format(self, level: int, page: int, color: ColorOverride, partial: bool) -> TileFormat:
        stored, name = self._holder(level, page), f"level {level}"
        if stored.refusal:
            raise self.error("unsupported", f"{name} cannot be read: {stored.refusal}")
        if (found := stored.locations.directory_of(page)) is None:
            if (absence := self._absence(page)) is None:
                cause = f"{self._name_page(page)} of {name} is not in this file, or has another layout"
                raise self.error("unsupported", cause)
            if not partial:
                cause = f"{self._name_page(page)} {absence}; partial=True gives it the fill value"
                raise self.error("truncated", cause)
            found = next(iter(stored.locations.directories.values()))
        samples, layout = stored.samples, stored.locations.layout
        if found.listed < layout.entries and not partial:
            raise self.error("damaged", f"{name} has {layout.entries:,} tiles, but its directory lists fewer")
        conversion = samples.conversion(color, found.palette)
        if conversion.kind is ConversionKind.PALETTE and found.palette is None:
            raise self.error("damaged", f'{name} lacks its palette; color="rgb" gives the indices')
        is_wide = conversion.kind is ConversionKind.YCBCR and samples.bits > 32
        if is_wide or (conversion.kind is not ConversionKind.NONE and samples.dtype.kind == "f"):
            cause = f"the {samples.dtype} samples of {name} cannot be converted"
            raise self.error("unsupported", f'{cause}; color="rgb" gives them as they are')
        options = {**stored.options, "tables": found.jpeg_tables}
        return TileFormat(
            StreamSpec(stored.codec, None, samples.dtype, samples.codec_label, options),
            samples.per_pixel,
            layout.planes,
            stored.is_tiled,
            samples.chroma_subsampling if samples.is_planar else None,
            stored.background,
            conversion,
            stored.row_bytes,
            stored.spare_rows,
            samples.photometric == PALETTE and layout.tile_depth == 1,
            layout.tile_depth,
            page % layout.depth % layout.tile_depth,
        )

    def locate(self, level: int, page: int, tiles: ib.Array) -> tuple[ByteSource, ib.Array, ib.Array]:
        locations = self._holder(level, page).locations
        if locations.directory_of(page) is None:
            return locations.source, np.zeros_like(tiles), np.zeros_like(tiles)
        return locations.source, *locations.locate(page, tiles)

    def page_runs(self, level: int, pages: ib.Array) -> list[ib.Array]:
        if self._stored[level].locations.stride:
            return [pages]
        keys = [self._run_key(level, page) for page in pages.tolist()]
        return np.split(pages, [at for at in range(1, len(keys)) if keys[at] != keys[at - 1]])

    def _run_key(self, level: int, page: int) -> Any:
        """A value that is equal for pages which may be in one run."""
        locations = self._holder(level, page).locations
        if (found := locations.directory_of(page)) is None:
            return None if self._absence(page) else page
        if locations.layout.tile_depth > 1:
            return id(found)
        return id(locations), found.jpeg_tables, id(found.palette), found.listed
