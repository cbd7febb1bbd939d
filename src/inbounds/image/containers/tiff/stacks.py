"""Reads what ImageJ, MetaMorph and tifffile say of a stack: how many pages it has, and along which axes."""

import contextlib
import json
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

_AXES = {
    **{"T": "t", "Z": "z", "C": "channel"},
    **{"A": "angle", "P": "phase", "R": "tile", "H": "lifetime", "E": "wavelength"},
}
"""The names of tifffile's letters. The second row has OME's modulo axes."""
_MAX_AXES = 32
_IMAGEJ_COUNTS = {"T": "frames", "Z": "slices", "C": "channels"}
_IMAGEJ_METADATA, _STK_PLANES = 50839, 33629
_MAX_PAGES = 1 << 31


class StackMetadata(NamedTuple):
    """What a series' metadata says of its pages."""

    page_axes: dict[str, int]
    channel_names: tuple[str, ...] = ()
    sample_axis: str | None = None
    """The axis that the writer has stored as the samples of a pixel, if it names one."""


def named_axes(axes: Iterable[str], lengths: Iterable[int], pages: int) -> dict[str, int]:
    """Give `TiledImage.page_axes` for tifffile's letters, or nothing unless they account for all pages."""
    found: dict[str, int] = {}
    for letter, length in zip(axes, lengths, strict=False):
        if length > 1 and letter not in "YXS":
            name = _AXES.get(letter)
            found[name if name and name not in found else f"axis_{len(found)}"] = length
    return found if math.prod(found.values()) == pages and list(found) != ["axis_0"] else {}


def stack_metadata(page: Any, pages: int) -> StackMetadata:
    """Read the metadata of a series of so many pages from the keyframe of its first."""
    if page.imagedepth == pages > 1:
        return StackMetadata({"z": pages})
    if page.is_imagej:
        axes = _imagej_axes(page)
        found = named_axes(axes, axes.values(), pages)
        return StackMetadata(found, _imagej_channel_names(page, found))
    with contextlib.suppress(KeyError, TypeError):
        return _shaped_metadata(page, pages)
    return StackMetadata({})


def _shaped_metadata(page: Any, pages: int) -> StackMetadata:
    """tifffile stores an array's last axes as a page, whatever their letters, and may give no letters."""
    fields = shaped_fields(page)
    shape = list(map(int.__index__, fields["shape"][:_MAX_AXES]))
    letters = str.upper(fields.get("axes", "Q" * len(shape)))[:_MAX_AXES]
    size = page.imagelength * page.imagewidth * page.samplesperpixel
    leading = len(re.sub("S?YXS?$", "", letters))
    count = next((n for n in range(len(shape)) if math.prod(shape[n:]) == size), leading)
    within = [
        _AXES[each]
        for each, n in zip(letters[count:], shape[count:], strict=False)
        if each in _AXES and n > 1
    ]
    return StackMetadata(named_axes(letters[:count], shape, pages), (), next(iter(within), None))


def contiguous_pages(page: Any) -> int:
    """How many uncompressed pages follow one another from the tiles of a series' one directory.

    A program that saves one page of a stack may keep its description, so the file must have room for more.
    """
    if not (page.description or page.is_stk) or page.compression != 1 or not page.is_contiguous:
        return 1
    count, fields = 1, shaped_fields(page)
    if page.is_imagej:
        count = _imagej_count(page, "images")
    elif page.is_stk and _STK_PLANES in page.tags:
        count = page.tags[_STK_PLANES].count
    elif fields.get("truncated"):
        with contextlib.suppress(KeyError, TypeError, ZeroDivisionError):
            count = math.prod(map(int.__index__, fields["shape"][:_MAX_AXES])) // page.size
    has_room = page.dataoffsets[0] + 2 * page.nbytes <= page.parent.filehandle.size
    return count if has_room and page.nbytes and 1 < count < _MAX_PAGES else 1


def shaped_fields(page: Any) -> dict[str, Any]:
    """The JSON description with which tifffile starts a series, or nothing."""
    if description := page.shaped_description:
        with contextlib.suppress(ValueError, TypeError):
            return dict(json.loads(description))
    return {}


def _imagej_count(page: Any, name: str) -> int:
    found = re.search(rf"^{name}=(\d{{1,10}})\s*$", page.imagej_description, re.MULTILINE)
    return int(found[1]) if found else 1


def _imagej_axes(page: Any) -> dict[str, int]:
    """The axes of a hyperstack, the slowest first. Its `order` lists them the other way."""
    found = re.search(r"^order=(?:xy)?([czt]{3})", page.imagej_description, re.MULTILINE)
    axes = {
        axis: _imagej_count(page, _IMAGEJ_COUNTS[axis])
        for axis in (found[1] if found else "czt").upper()[::-1]
    }
    if axes.get("C") == page.samplesperpixel and math.prod(axes.values()) != _imagej_count(page, "images"):
        del axes["C"]  # Bio-Formats counts a pixel's samples as channels.
    return axes


def _imagej_channel_names(page: Any, axes: dict[str, int]) -> tuple[str, ...]:
    """ImageJ labels pages, so the labels name channels only if each channel has just one."""
    metadata, count = page.tags.valueof(_IMAGEJ_METADATA), axes.get("channel")
    labels = metadata.get("Labels") if isinstance(metadata, dict) else None
    if not (count and isinstance(labels, list) and len(labels) == math.prod(axes.values())):
        return ()
    step = math.prod(list(axes.values())[list(axes).index("channel") + 1 :])
    pairs = sorted({(at // step % count, label.partition("\n")[0]) for at, label in enumerate(labels)})
    return tuple(name for _, name in pairs) if len(pairs) == count else ()
