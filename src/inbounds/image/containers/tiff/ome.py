"""Lists the images of an OME-TIFF file, at a cost that does not depend on the planes that it declares."""

import bisect
import contextlib
import functools
import math
import re
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from inbounds.image.containers.tiff.directories import Directories
from inbounds.image.containers.tiff.pyramids import PageStack, Series, generic_series, largest_first
from inbounds.image.containers.tiff.resolution import in_microns
from inbounds.image.containers.tiff.stacks import StackMetadata, named_axes
from inbounds.image.io.companions import beside

_USES_PER_DIRECTORY = 4
_MAX_FILES_TRIED = 4
_MODULO_LETTERS = {"angle": "A", "phase": "P", "tile": "R", "lifetime": "H", "lambda": "E"}

_Modulo = dict[str, tuple[str, int]]
"""For each of Z, C and T that has a faster axis folded into it, tifffile's letter for that and its length."""


class OtherFiles(NamedTuple):
    """The files among which an image's planes are divided."""

    pixels: Element
    elements: dict[str | None, list[Element]]
    """The TiffData elements by the name of their file, which is None for the one that was opened."""
    starts: list[int]
    names: list[str | None]
    """The first plane of each element in ascending order, and the name of its file."""

    @staticmethod
    def of(pixels: Element, elements: dict[str | None, list[Element]]) -> "OtherFiles":
        extents = _extents(pixels)
        names = {_first_plane(data, extents): name for name, own in elements.items() for data in own}
        starts = sorted(plane for plane in names if plane is not None)
        return OtherFiles(pixels, elements, starts, [names[plane] for plane in starts])

    def name_for(self, plane: int) -> str | None:
        at = bisect.bisect_right(self.starts, plane)
        return self.names[at - 1] if at else None

    def levels_in(self, name: str, directories: Directories) -> list[PageStack]:
        runs = _tiff_data_runs(self.pixels, self.elements[name], len(directories.pages))
        return _levels(directories, self.pixels, runs) if runs else []


def ome_series(directories: Directories, reads_companions: bool) -> list[Series]:
    """List the images that have planes in this file.

    If the XML is unusable, or the other files that it names are not there, the file is read as a generic one.
    """
    try:
        own = ElementTree.fromstring(directories.pages[0].description)
        root = _full_metadata(own, directories) if reads_companions else own
    except ElementTree.ParseError:
        return generic_series(directories)
    images = [(image, pixels) for image in root.findall("{*}Image") for pixels in image.findall("{*}Pixels")]
    files = [_by_file(pixels, own, directories.tiff.filename) for _, pixels in images]
    others = [name for name in dict.fromkeys(name for each in files for name in each) if name is not None]
    series = []
    tried = others[:_MAX_FILES_TRIED] if reads_companions else ()
    is_whole = not others or any(beside(directories.source, name) for name in tried)
    if not is_whole and "UUID" not in own.attrib and len({name for each in files for name in each}) == 1:
        # The XML names only one file, so this is that file under a new name.
        files, is_whole = [{None: each.get(others[0], [])} for each in files], True
    if is_whole:
        modulos = _modulo_annotations(root)
        for (image, pixels), elements in zip(images, files, strict=True):
            if runs := _tiff_data_runs(pixels, elements.get(None, []), len(directories.pages)):
                name = image.get("Name") or ("Baseline" if directories.pages[runs[0][1]].subifds else "")
                levels = functools.partial(_levels, directories, pixels, runs)
                other_files = OtherFiles.of(pixels, elements) if len(elements) > 1 else None
                stack = _stack_metadata(pixels, _modulo_of(image, modulos))
                series.append(Series(name, levels, _mpp(pixels), stack, other_files))
    if series:
        return series
    spacings: dict[tuple[Any, Any], set[float | None]] = {}
    for _, pixels in images:
        spacings.setdefault((pixels.get("SizeY"), pixels.get("SizeX")), set()).add(_mpp(pixels))
    is_part = not is_whole or root.find("{*}BinaryOnly") is not None
    for each in generic_series(directories):
        base = each.levels()[0]
        found = spacings.get((str(base.keyframe.imagelength), str(base.keyframe.imagewidth)), set())
        # Even one page is then some plane of a larger image, and need not be its first.
        unknown = StackMetadata({"page": base.page_count}) if is_part else None
        series.append(each._replace(mpp=next(iter(found)) if len(found) == 1 else None, stack=unknown))
    return series


def _full_metadata(own: Element, directories: Directories) -> Element:
    """A file of a set may leave its XML to another, which is an OME-TIFF file or only XML."""
    pointer = own.find("{*}BinaryOnly")
    if pointer is None or not (source := beside(directories.source, pointer.get("MetadataFile", ""))):
        return own
    if re.match(rb"II|MM", source.read(0, 2)):
        with directories.of_companion(source) as others:
            return ElementTree.fromstring(others.pages[0].description)
    return ElementTree.fromstring(source.read(0, min(source.size, directories.allowed_bytes)))


def _by_file(pixels: Element, own: Element, own_name: str) -> dict[str | None, list[Element]]:
    """Sort an image's TiffData elements by the name of their file. `own` is the XML in this file."""
    found: dict[str | None, list[Element]] = {}
    for data in pixels.findall("{*}TiffData"):
        name = None
        if (uuid := data.find("{*}UUID")) is not None:
            name = uuid.get("FileName", "")
            if uuid.text == own.get("UUID") if "UUID" in own.attrib else name.lower() == own_name.lower():
                name = None
        found.setdefault(name, []).append(data)
    return found


def _modulo_annotations(root: Element) -> dict[str | None, _Modulo]:
    """Read the annotations that fold further axes into Z, C and T, and give them by their IDs."""
    found: dict[str | None, _Modulo] = {}
    for annotation in root.iterfind("{*}StructuredAnnotations/{*}XMLAnnotation"):
        if annotation.get("Namespace", "").endswith("modulo"):
            found[annotation.get("ID")] = {
                axis: (_MODULO_LETTERS.get(along.get("Type", ""), "Q"), _modulo_length(along))
                for axis in "ZCT"
                for along in annotation.iterfind(f"{{*}}Value/{{*}}Modulo/{{*}}ModuloAlong{axis}")
            }
    return found


def _modulo_length(along: Element) -> int:
    """The number of its labels, or of the steps in its range, or else 0."""
    if labels := along.findall("{*}Label"):
        return len(labels)
    with contextlib.suppress(KeyError, ValueError, ArithmeticError):
        steps = (float(along.attrib["End"]) - float(along.attrib["Start"])) / float(along.get("Step", 1))
        return round(steps) + 1
    return 0


def _modulo_of(image: Element, modulos: dict[str | None, _Modulo]) -> _Modulo:
    references = image.iterfind(".//{*}AnnotationRef") if modulos else ()
    return {axis: fold for each in references for axis, fold in modulos.get(each.get("ID"), {}).items()}


def _stack_metadata(pixels: Element, modulo: _Modulo) -> StackMetadata:
    extents, letters, lengths = _extents(pixels), "", list[int]()
    names = tuple(each.get("Name") or each.get("Fluor") or "" for each in pixels.findall("{*}Channel"))
    for axis, extent in extents.items():
        letter, length = modulo.get(axis, ("Q", 1))
        if length < 1 or extent % length:  # The annotation does not fit, so the axis is not understood.
            letter, length = "Q", extent
        letters += axis + letter
        lengths += extent // length, length
        if axis == "C" and 1 < length < extent == len(names):
            names = names[::length]
    axes = named_axes(letters, lengths, math.prod(extents.values()))
    return StackMetadata(axes, names if any(names) else ())


def _mpp(pixels: Element) -> float | None:
    return in_microns(pixels.get("PhysicalSizeX", ""), pixels.get("PhysicalSizeXUnit", "µm"))


def _extents(pixels: Element) -> dict[str, int]:
    """The number of planes along Z, C and T, slowest axis first. A plane may hold several channels."""
    extents = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in pixels.attrib["DimensionOrder"][:1:-1]}
    if (channel := pixels.find("{*}Channel")) is not None:
        extents["C"] = max(extents["C"] // int(channel.get("SamplesPerPixel", 1)), 1)
    return extents


def _first_plane(data: Element, extents: dict[str, int]) -> int | None:
    """The number of a TiffData element's first plane, if that is in range."""
    plane = 0
    for axis, extent in extents.items():
        if not 0 <= (first := int(data.get(f"First{axis}", 0))) < extent:
            return None
        plane = plane * extent + first
    return plane


def _tiff_data_runs(pixels: Element, elements: list[Element], directories: int) -> list[tuple[int, int, int]]:
    """The first plane, the first directory and the count of each TiffData element that is in range."""
    runs, extents = [], _extents(pixels)
    for data in elements:
        if (plane := _first_plane(data, extents)) is None:
            continue
        directory = int(data.get("IFD", 0))
        count = int(data.get("PlaneCount", data.get("NumPlanes", "IFD" in data.attrib))) or directories
        count = min(count, directories - directory, math.prod(extents.values()) - plane)
        if directory >= 0 and count > 0:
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
