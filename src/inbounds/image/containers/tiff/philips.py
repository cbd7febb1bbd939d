"""Reads the XML of a Philips slide, which has its levels' true scales, its metadata and its label."""

import base64
import contextlib
import copy
import math
import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from inbounds.image.containers.properties import positive_number, standard_properties
from inbounds.image.containers.tiff.directories import Directories
from inbounds.image.containers.tiff.pyramids import PageStack, Series, generic_series

_IMAGES, _LEVELS = "PIM_DP_SCANNED_IMAGES", "PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"
_EMBEDDED = {"label": "LABELIMAGE", "macro": "MACROIMAGE"}
_MAX_OBJECTIVE_POWER = 200  # Some files list the sizes of their levels in place of their magnifications.


def philips_xml(first: Any) -> Element | None:
    """The root of the XML in a file's first directory, if it is a Philips slide's."""
    with contextlib.suppress(ElementTree.ParseError, ValueError, LookupError):
        if first.software.startswith("Philips") and first.is_tiled:
            root = ElementTree.fromstring(first.description)
            return root if root.get("ObjectType") == "DPUfsImport" else None
    return None


def _items(parent: Element, name: str) -> list[Element]:
    return parent.findall(f"Attribute[@Name='{name}']/Array/DataObject")


def _text(parent: Element, name: str) -> str:
    return parent.findtext(f"Attribute[@Name='{name}']", "")


def _image(root: Element, kind: str) -> Element:
    """The first scanned image of a kind, or an empty element."""
    found = (each for each in _items(root, _IMAGES) if _text(each, "PIM_DP_IMAGE_TYPE") == kind)
    return next(found, Element("DataObject"))


def _spacing(parent: Element) -> tuple[float, float] | None:
    """The height and the width of a pixel in microns."""
    numbers = list(map(positive_number, _text(parent, "DICOM_PIXEL_SPACING").replace('"', " ").split()))
    if len(numbers) == 2 and numbers[0] and numbers[1] and max(numbers[0], numbers[1]) < 1e9:
        return 1000 * numbers[0], 1000 * numbers[1]
    return None


def philips_series(directories: Directories, root: Element) -> list[Series]:
    """List a slide's series. If its XML does not give every level's scale, it is read as a generic file."""
    tiled, slide = [page for page in directories.pages if page.keyframe.is_tiled], _image(root, "WSI")
    spacings = [spacing for each in _items(slide, _LEVELS) if (spacing := _spacing(each))]
    mpp = (_spacing(slide) or next(iter(spacings), (None, None)))[1]
    scales = [(height / spacings[0][0] + width / spacings[0][1]) / 2 for height, width in spacings]
    if len(scales) == len(tiled) and all(1.5 < scale < 1 << 32 for scale in scales[1:]):
        reduced = (
            _without_padding(tiled[0], page, round(scale))
            for page, scale in zip(tiled[1:], scales[1:], strict=True)
        )
        levels = [PageStack.of(tiled[:1]), *reduced].copy
    else:
        levels = generic_series(directories)[0].levels
    others = [
        Series(
            named[0] if (named := re.match("Label|Macro", page.keyframe.description)) else "Other",
            [PageStack.of([page])].copy,
        )
        for page in directories.pages
        if page.keyframe.shape and not page.keyframe.is_tiled
    ]
    return [Series("Baseline", levels, mpp), *others]


def _without_padding(base: Any, frame: Any, downsample: int) -> PageStack:
    """Give a level the size of level 0 over its downsample, as OpenSlide does. Its tags count whole tiles."""
    page, tile = copy.copy(frame.keyframe), (frame.keyframe.tilelength, frame.keyframe.tilewidth)
    page.dataoffsets, page.databytecounts, page.jpegtables = (
        frame.dataoffsets,
        frame.databytecounts,
        frame.jpegtables,
    )
    size = max(base.imagelength // downsample, 1), max(base.imagewidth // downsample, 1)
    stored, needed = (
        tuple(-(-side // step) for side, step in zip(each, tile, strict=True))
        for each in ((page.imagelength, page.imagewidth), size)
    )
    has_all_tiles = len(page.dataoffsets) == len(page.databytecounts) == math.prod(stored)
    if stored == needed:
        page.imagelength, page.imagewidth = size
    elif has_all_tiles and math.prod(needed) <= len(base.dataoffsets):
        page.imagelength, page.imagewidth = size
        page.dataoffsets, page.databytecounts = (
            _regridded(each, stored, needed) for each in (page.dataoffsets, page.databytecounts)
        )
    return PageStack(1, {0: page}, downsample)


def _regridded(values: Any, stored: tuple[int, ...], needed: tuple[int, ...]) -> tuple[int, ...]:
    """Drop the rows and columns of tiles that are only padding. Those that are lacking count as left out."""
    grid, kept = (
        np.zeros(needed, np.uint64),
        np.array(values, np.uint64).reshape(stored)[: needed[0], : needed[1]],
    )
    grid[: len(kept), : kept.shape[1]] = kept
    return tuple(grid.reshape(-1).tolist())


def philips_properties(root: Element) -> dict[str, str]:
    slide = _image(root, "WSI")
    found = dict(_attributes(root, "philips")) | dict(_attributes(slide, "philips"))
    for number, level in enumerate(_items(slide, _LEVELS)):
        found.update(_attributes(level, f"philips.{_LEVELS}[{number}]"))
    derivation = found.get("philips.DICOM_DERIVATION_DESCRIPTION", "").partition("sourceFilename=")[0]
    listed = re.search(r"(?:^|-)levels=(\d{1,3})(?:[,-]|$)", derivation)
    power = listed[1] if listed and int(listed[1]) <= _MAX_OBJECTIVE_POWER else None
    mpp_y, mpp_x = _spacing(slide) or (None, None)
    with contextlib.suppress(KeyError, ValueError):
        found["openslide.barcode"] = base64.b64decode(found["philips.PIM_DP_UFS_BARCODE"]).decode()
    return found | standard_properties("philips", mpp_x, mpp_y, power)


def _attributes(parent: Element, prefix: str) -> Iterator[tuple[str, str]]:
    for each in parent.findall("Attribute[@Name]"):
        if not len(each):
            yield f"{prefix}.{each.get('Name')}", each.text or ""


def embedded_images(root: Element) -> dict[str, str]:
    """The label and the macro that the XML holds, as JPEG files in Base64."""
    texts = {name: _text(_image(root, kind), "PIM_DP_IMAGE_DATA") for name, kind in _EMBEDDED.items()}
    return {name: text for name, text in texts.items() if text.strip()}
