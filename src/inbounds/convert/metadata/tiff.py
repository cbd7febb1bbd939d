"""Metadata in the tags of a TIFF file."""

from collections.abc import Iterator
from typing import Any

from inbounds.convert.metadata import geo
from inbounds.convert.metadata.png import in_utf_8
from inbounds.convert.metadata.record import Density, Extra, Item, Metadata
from inbounds.image.exif import exif_with

HELD = set(Item) - {Item.EXIF, Item.SEGMENTS, Item.BOXES}
"""The items that a TIFF file can take over."""

_DESCRIPTION, _ORIENTATION, _X_RESOLUTION, _Y_RESOLUTION, _UNIT, _XMP, _PROFILE = (
    270,
    274,
    282,
    283,
    296,
    700,
    34675,
)
_UNDERSTOOD = {
    *(254, 255, 256, 257, 258, 259, 262, 263, 266, 273, 277, 278, 279, 280, 281, 284, 292, 293, 297, 317),
    *(322, 323, 324, 325, 330, 338, 339, 347, 529, 530, 531, 532),
    *(_ORIENTATION, _X_RESOLUTION, _Y_RESOLUTION, _UNIT, _XMP, _PROFILE),
    *geo.TAGS,
}
"""The tags that say how the samples are stored, and those that have a place in `Metadata`."""
_UNITS_AN_INCH = {2: 1, 3: 2.54}
_REDUCED, _MOST_LEVELS = 1, 64


def read(file: Any) -> Metadata:
    """That of the first page of a `tifffile.TiffFile`."""
    page, metadata = file.pages.first, Metadata()
    tags, metadata.geotiff_tags = page.tags, geo.tags_of(page)
    metadata.profile, metadata.xmp = _bytes(tags.valueof(_PROFILE)), _bytes(tags.valueof(_XMP))
    if (orientation := tags.valueof(_ORIENTATION)) in range(2, 9):
        metadata.exif = exif_with(orientation)
    fractions, scale = (
        (tags.valueof(_X_RESOLUTION), tags.valueof(_Y_RESOLUTION)),
        _UNITS_AN_INCH.get(page.resolutionunit),
    )
    if all(isinstance(each, tuple) and len(each) == 2 and min(each) > 0 for each in fractions):
        across, down = (count / length * (scale or 1) for count, length in fractions)
        metadata.density = Density(across, down, bool(scale)) if scale or across != down else None
    count = max(page.samplesperpixel - (3 if page.photometric == 2 else 1), 0)
    if page.extrasamples or count != 1:  # One channel more, of which nothing is said, is usually alpha.
        kinds = (*page.extrasamples, *[0] * count)[:count]
        metadata.extras = tuple(Extra(kind if kind in tuple(Extra) else 0) for kind in kinds)
    for tag in tags:
        if tag.code not in _UNDERSTOOD:
            _add_tag(metadata, tag, page)
    for number, other in enumerate(_other_pages(file)):
        if not other.subfiletype & _REDUCED or number == _MOST_LEVELS:  # So a loop of pages ends too.
            metadata.vital.append("this TIFF file's further pages")
            break
        metadata.minor.append("its reduced copies")
    return metadata


def _other_pages(file: Any) -> Iterator[Any]:
    yield from file.pages.first.pages or ()
    for number in range(1, _MOST_LEVELS + 2):
        try:
            yield file.pages[number]
        except IndexError:
            return


def _add_tag(metadata: Metadata, tag: Any, page: Any) -> None:
    if not isinstance(tag.value, str):
        metadata.minor.append(f"its {tag.name} tag")
    elif tag.value not in ("", "tifffile.py", page.shaped_description):
        is_plain = tag.code == _DESCRIPTION and not (page.is_ome or page.is_imagej)
        metadata.comments.append((tag.value if is_plain else f"{tag.name}: {tag.value}").encode())


def _bytes(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else value if isinstance(value, bytes) else b""


def options_for(metadata: Metadata) -> dict[str, Any]:
    """The arguments with which `tifffile.imwrite` writes this metadata."""
    tags = [
        (_ORIENTATION, "H", 1, metadata.orientation if metadata.orientation != 1 else 0),
        (_XMP, "B", len(metadata.xmp), metadata.xmp),
    ]
    options: dict[str, Any] = {"iccprofile": metadata.profile or None}
    options["description"] = b"\n".join(map(in_utf_8, metadata.comments)) or None
    options["extratags"] = [(*tag, True) for tag in tags if tag[3]] + metadata.geotiff_tags
    if density := metadata.density:
        options["resolution"] = [min(max(each, 1e-9), 4e9) for each in density[:2]]
        options["resolutionunit"] = "INCH" if density.is_per_inch else "NONE"
    return options
