"""Lists the images of an OME-TIFF file, at a cost that does not depend on the planes that it declares."""

import functools
import math
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from inbounds.image.containers.tiff.directories import Directories
from inbounds.image.containers.tiff.pyramids import PageStack, Series, generic_series, largest_first
from inbounds.image.containers.tiff.resolution import in_microns

_USES_PER_DIRECTORY = 4


def ome_series(directories: Directories) -> list[Series]:
    """List the series in the XML. If that is unusable or spans files, the file is read as a generic one."""
    try:
        root = ElementTree.fromstring(directories.pages[0].description)
    except ElementTree.ParseError:
        return generic_series(directories)
    images = [(image, pixels) for image in root.findall("{*}Image") for pixels in image.findall("{*}Pixels")]
    files = root.iterfind("{*}Image/{*}Pixels/{*}TiffData/{*}UUID")
    series = []
    if all(_is_this_file(uuid, root, directories.tiff.filename) for uuid in files):
        for image, pixels in images:
            if runs := _tiff_data_runs(pixels, len(directories.pages)):
                name = image.get("Name") or ("Baseline" if directories.pages[runs[0][1]].subifds else "")
                series.append(
                    Series(name, functools.partial(_levels, directories, pixels, runs), _mpp(pixels))
                )
    if series:
        return series
    spacings: dict[tuple[Any, Any], set[float | None]] = {}
    for _, pixels in images:
        spacings.setdefault((pixels.get("SizeY"), pixels.get("SizeX")), set()).add(_mpp(pixels))
    for each in generic_series(directories):
        first = each.levels()[0].keyframe
        found = spacings.get((str(first.imagelength), str(first.imagewidth)), set())
        series.append(each._replace(mpp=next(iter(found)) if len(found) == 1 else None))
    return series


def _is_this_file(uuid: Element, root: Element, name: str) -> bool:
    if "UUID" in root.attrib:
        return uuid.text == root.get("UUID")
    return uuid.get("FileName", "").lower() == name.lower()


def _mpp(pixels: Element) -> float | None:
    return in_microns(pixels.get("PhysicalSizeX", ""), pixels.get("PhysicalSizeXUnit", "µm"))


def _extents(pixels: Element) -> dict[str, int]:
    """The number of planes along Z, C and T, slowest axis first. A plane may hold several channels."""
    extents = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in pixels.attrib["DimensionOrder"][:1:-1]}
    if (channel := pixels.find("{*}Channel")) is not None:
        extents["C"] = max(extents["C"] // int(channel.get("SamplesPerPixel", 1)), 1)
    return extents


def _tiff_data_runs(pixels: Element, directories: int) -> list[tuple[int, int, int]]:
    """The first plane, the first directory and the count of each TiffData element that is in range."""
    runs, extents = [], _extents(pixels)
    for data in pixels.findall("{*}TiffData"):
        plane, directory, is_inside = 0, int(data.get("IFD", 0)), True
        for axis, extent in extents.items():
            first = int(data.get(f"First{axis}", 0))
            plane, is_inside = plane * extent + first, is_inside and 0 <= first < extent
        count = int(data.get("PlaneCount", data.get("NumPlanes", "IFD" in data.attrib))) or directories
        count = min(count, directories - directory, math.prod(extents.values()) - plane)
        if is_inside and directory >= 0 and count > 0:
            runs.append((plane, directory, count))
    return runs


def _levels(directories: Directories, pixels: Element, runs: list[tuple[int, int, int]]) -> list[PageStack]:
    if sum(count - 1 for *_, count in runs) > _USES_PER_DIRECTORY * len(directories.pages):
        raise ValueError("its OME-XML uses the same directories again and again")
    pages = {
        plane + k: directories.pages[first + k] for plane, first, count in sorted(runs) for k in range(count)
    }
    base = PageStack(math.prod(_extents(pixels).values()), pages)
    reduced: dict[tuple[int, ...], PageStack] = {}
    for plane, page in pages.items():
        for child in directories.sub_ifds(page):
            reduced.setdefault(child.shape, PageStack(base.size, {})).pages[plane] = child
    return [base, *largest_first(list(reduced.values()))]
