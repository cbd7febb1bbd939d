"""Lists the series of a TIFF file, by the conventions of the program that wrote it."""

import contextlib
import math
import re
from typing import Any

from inbounds.image.containers.tiff.directories import Directories
from inbounds.image.containers.tiff.ome import ome_series
from inbounds.image.containers.tiff.philips import philips_series, philips_xml
from inbounds.image.containers.tiff.pyramids import PageStack, Series, generic_series, largest_first
from inbounds.image.containers.tiff.resolution import aperio_mpp
from inbounds.image.containers.tiff.stacks import StackMetadata, named_axes

_SCANNERS = ("scn", "qpi", "ndpi", "bif", "avs")
"""The slide formats whose series tifffile lists."""
_OTHER_FORMATS = ("shaped", "mmstack", "ome", "imagej", "ndtiff", "fluoview", "stk", "sis", "svs", "philips")
"""The formats that tifffile must not try first. It believes their counts, and may open other files."""
_MACRO_SUBFILE_TYPE = 9


def list_series(directories: Directories, reads_companions: bool) -> list[Series]:
    if not directories.pages:
        return []
    first, tiff = directories.pages[0], directories.tiff
    if first.is_ome:
        return ome_series(directories, reads_companions)
    if first.is_svs and first.is_tiled:
        return _aperio_series(directories.pages)
    if (root := philips_xml(first)) is not None:
        return philips_series(directories, root)
    is_scanned = any(getattr(tiff, f"is_{name}", False) for name in _SCANNERS)
    if is_scanned and first.shaped_description is None and directories.is_intact:
        return _scanner_series(directories)
    series = generic_series(directories)
    return [each._replace(mpp=aperio_mpp(first.description)) for each in series[:1]] + series[1:]


def _aperio_series(pages: list[Any]) -> list[Series]:
    """List an Aperio slide's series. As in OpenSlide, tiled directories are levels, and others are series."""
    levels: dict[tuple[int, ...], list[Any]] = {}
    others, mpp = [], aperio_mpp(pages[0].description)
    for number, frame in enumerate(pages):
        page = frame.keyframe
        named = re.search(r"\n(label|macro)\b", page.description)
        if page.is_tiled and not (number and (named or page.subfiletype == _MACRO_SUBFILE_TYPE)):
            levels.setdefault(page.shape, []).append(frame)
        elif number == 1 and not named and page.imagewidth:
            scale = pages[0].imagewidth / page.imagewidth
            others.append(Series("Thumbnail", [PageStack.of([frame])].copy, mpp and mpp * scale))
        elif page.shape:
            name = (
                named[1].title() if named else "Macro" if page.subfiletype == _MACRO_SUBFILE_TYPE else "Label"
            )
            others.append(Series(name, [PageStack.of([frame])].copy))
    return [
        Series("Baseline", largest_first([PageStack.of(each) for each in levels.values()]).copy, mpp),
        *others,
    ]


def _scanner_series(directories: Directories) -> list[Series]:
    """List the series as tifffile does, for the slide formats that it knows."""
    tiff, text = directories.tiff, directories.pages[0].description
    for name in _OTHER_FORMATS:
        with contextlib.suppress(AttributeError):  # In older versions of tifffile, a few are read-only.
            setattr(tiff, f"is_{name}", False)
    if tiff.is_scn:
        last = (max(map(int, re.findall(rf"\s{axis}\s*=\s*.(\d+)", text)), default=0) for axis in "cz")
        if math.prod(each + 1 for each in last) > len(directories.pages):
            raise ValueError("its XML declares more planes than there are directories")
    return [
        Series(
            each.name or "",
            [PageStack.of(list(level.pages)) for level in each.levels].copy,
            stack=StackMetadata(named_axes(each.axes, each.shape, len(each.pages))),
        )
        for each in tiff.series
    ]
