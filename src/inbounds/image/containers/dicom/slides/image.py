"""A pyramid or an associated image of a DICOM slide as a `TiledImage`."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.batching.lazy_import import load
from inbounds.batching.limits import Limits
from inbounds.image.containers.dicom.budget import Budget
from inbounds.image.containers.dicom.columns import Indices, groups_of
from inbounds.image.containers.dicom.instances import Instances
from inbounds.image.containers.dicom.slides.attributes import QUERY
from inbounds.image.containers.dicom.slides.files import files_beside, files_in
from inbounds.image.containers.dicom.slides.frames import InstanceFrames
from inbounds.image.containers.dicom.slides.planes import MISSING, Plane
from inbounds.image.containers.dicom.slides.pyramids import Page, Pyramid, list_pyramids
from inbounds.image.containers.dicom.slides.sources import JoinedSource, OpenSources
from inbounds.image.containers.tiled import SlideLevel, TiledImage, TileFormat, associated_name, series_number
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.registry import codec_named
from inbounds.image.io.source import ByteSource, Reopened
from inbounds.image.io.urls import Url, redact


def open_dicom_slide(
    given: ByteSource | str, series: int | str, limits: Limits, color: ColorOverride, partial: bool
) -> "DicomImage":
    """Open the slide that a file belongs to, or the one in the folder with a path or a `Url`."""
    passed_over: list[Exception] = []

    def tolerate(error: Exception) -> None:
        if not partial:
            raise error
        passed_over.append(error)

    if isinstance(given, str):
        name: str | None = redact(given)
        files, chosen = files_in(given, series, limits, tolerate)
        given = given if isinstance(given, Url) else os.path.abspath(given)
    else:
        name, files, chosen = given.name, files_beside(given, limits, tolerate), series
    instances = Instances(OpenSources(files), QUERY, Budget(limits))
    for file in np.flatnonzero(~instances.is_image).tolist():
        tolerate(instances.why_no_image(file))
    if not (pyramids := list_pyramids(instances, name, limits, tolerate)):
        raise passed_over[-1]
    names = list(pyramids)
    image = DicomImage(pyramids, names[series_number(names, chosen, name)], name, limits, color)
    image.opened_as = given, (series, limits, color, partial)
    return image


class DicomImage(TiledImage):
    """One image of a slide. Opening it reads the headers of the slide's files, and no frame."""

    opened_as: tuple[ByteSource | str, tuple[Any, ...]]
    """What was opened, and the other arguments that would open it again."""

    def __init__(
        self,
        pyramids: dict[str, Pyramid],
        chosen: str,
        name: str | None,
        limits: Limits,
        color: ColorOverride,
    ) -> None:
        self.name, self.series, self._pyramids = name, tuple(pyramids), pyramids
        self._limits, self._color, pyramid = limits, color, pyramids[chosen]
        self._first, (paths, depths, levels) = pyramid.first, pyramid.levels()
        self._pages, base = [pages for _, pages in levels], levels[0][0]
        self._formats: dict[tuple[int, int, ColorOverride, bool], TileFormat] = {}
        self.levels = tuple(
            SlideLevel(
                *layout[:2],
                layout.channels,
                layout.dtype,
                layout.tile_height,
                layout.tile_width,
                (base.height / layout.height + base.width / layout.width) / 2,
                (first := next(iter(pages.values()))[0].matrix.parts[0]).compression,
                paths * depths,
                first.photometric(color),
            )
            for layout, pages in levels
        )
        self.mpp = None if np.isnan(width := self._first.spacing[1]) else 1000 * width
        self.channel_names = tuple(pyramid.paths().values())[:paths]
        self.page_axes = {axis: count for axis, count in (("channel", paths), ("z", depths)) if count > 1}

    @functools.cached_property
    def _metadata(self) -> Any:
        return load(".containers.dicom.slides.properties:Metadata")(self._first, self._limits)

    @functools.cached_property
    def description(self) -> str:  # type: ignore[override]
        return str(self._metadata.description())

    @functools.cached_property
    def icc_profile(self) -> bytes | None:  # type: ignore[override]
        profile: bytes | None = self._metadata.icc_profile()
        return profile

    def vendor_properties(self) -> dict[str, str]:
        return dict(self._metadata.properties())

    def associated(self) -> Mapping[str, Callable[[], TiledImage]]:
        return {
            role: functools.partial(
                DicomImage, self._pyramids, name, self.name, self._limits, ColorOverride.AS_DECLARED
            )
            for name in self.series
            if (role := associated_name(name))
        }

    def tile_format(self, level: int, page: int, color: ColorOverride, partial: bool) -> TileFormat:
        if (key := (level, page, color, partial)) not in self._formats:
            if (planes := self._pages[level].get(page)) is None:
                raise self.error("unsupported", f"none of the slide's files has page {page} of level {level}")
            first, *others = (each for plane in planes for each in _formats_of(plane, level, color, partial))
            if not all(_are_alike(first, other) for other in others):
                raise self.error("unsupported", f"the files of level {level} are coded in different ways")
            self._formats[key] = first
        return self._formats[key]

    def locate(self, level: int, page: int, tiles: ib.Array) -> tuple[ByteSource, ib.Array, ib.Array]:
        """Look up some tiles. Those of several files get a source that joins the files."""
        planes, (offsets, lengths) = self._pages[level][page], np.zeros((2, len(tiles)), np.int64)
        found = [(at, *part.locate(frames)) for part, at, frames in _frames_by_file(planes, tiles)]
        source = found[0][1] if found else planes[0].matrix.parts[0].source
        joined = JoinedSource([each[1] for each in found]) if len(found) > 1 else None
        for number, (at, _, starts, sizes) in enumerate(found):
            offsets[at], lengths[at] = joined.place(number, starts) if joined else starts, sizes
        return joined or source, offsets, lengths

    def close(self) -> None:
        """Close the file that was given. The others are open only while they are read."""
        if isinstance(given := self.opened_as[0], ByteSource):
            given.close()

    def __reduce__(self) -> tuple[Any, ...]:
        given, arguments = self.opened_as
        return open_dicom_slide, (given if isinstance(given, str) else Reopened(given), *arguments)


def _formats_of(plane: Plane, level: int, color: ColorOverride, partial: bool) -> Iterator[TileFormat]:
    """The format of each file that has frames of a plane, or the reason why the plane cannot be read."""
    matrix = plane.matrix
    name, subject = matrix.parts[0].source.name, f"level {level} cannot be read"
    if matrix.refusal:
        raise DecodeError("unsupported", f"{subject}: {matrix.refusal}", None, name)
    if matrix.loss and not partial:
        raise DecodeError("damaged", f"{subject}: {matrix.loss}; partial=True gives the others", None, name)
    for part in matrix.parts:
        try:
            yield part.tile_format(color)
        except DecodeError as error:
            raise DecodeError(error.kind, f"{subject}: {error.cause}", None, part.source.name) from None
        if not partial and part.problem:
            raise DecodeError("damaged", f"{subject}: {part.problem}", None, part.source.name)


def _are_alike(one: TileFormat, other: TileFormat) -> bool:
    """Whether frames of two formats can be one batch. A stream with a signature names its own codec."""
    codecs = {codec_named(str(each.spec.codec)) for each in (one, other)}
    is_one_batch = len(codecs) == 1 or all(codec.signatures for codec in codecs)
    return is_one_batch and (one.spec.label, one.conversion) == (other.spec.label, other.conversion)


def _frames_by_file(planes: Page, tiles: Indices) -> Iterator[tuple[InstanceFrames, Indices, Indices]]:
    """Yield each file that has some of the tiles, with their indices among the tiles and their frames."""
    for plane in planes:
        matrix, frames = plane.matrix, plane.frames_of(tiles)
        for number, at in groups_of(matrix.starts.searchsorted(frames, "right") - 1):
            if number != MISSING:
                own = frames[at] - matrix.starts[number]
                if np.count_nonzero(is_there := own < matrix.parts[number].count):
                    yield matrix.parts[number], at[is_there], own[is_there]
