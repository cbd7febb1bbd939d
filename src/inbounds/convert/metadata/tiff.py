"""Reads and writes the metadata in the tags of a TIFF file."""

from collections.abc import Iterator
from typing import Any

from inbounds.convert.metadata import geotiff
from inbounds.convert.metadata.model import Density, ExtraSample, Metadata, MetadataKind
from inbounds.convert.metadata.png import comment_as_utf8
from inbounds.image.exif import exif_with

SUPPORTED = set(MetadataKind) - {MetadataKind.EXIF, MetadataKind.SEGMENTS, MetadataKind.BOXES}
"""The kinds of metadata that a TIFF file can hold."""

_DESCRIPTION, _ORIENTATION, _XMP, _PROFILE = 270, 274, 700, 34675
_X_RESOLUTION, _Y_RESOLUTION, _UNIT = 282, 283, 296
_KNOWN_TAGS = {
    *(254, 255, 256, 257, 258, 259, 262, 263, 266, 273, 277, 278, 279, 280, 281, 284, 292, 293, 297, 317),
    *(322, 323, 324, 325, 330, 338, 339, 347, 529, 530, 531, 532),
    *(_ORIENTATION, _X_RESOLUTION, _Y_RESOLUTION, _UNIT, _XMP, _PROFILE),
    *geotiff.TAGS,
}
"""The tags that say how the samples are stored, and those that have a place in `Metadata`."""
_UNITS_PER_INCH = {2: 1, 3: 2.54}
_REDUCED, _MAX_LEVELS = 1, 64


def read(file: Any) -> Metadata:
    """Return the metadata of the first page of a `tifffile.TiffFile`."""
    page, metadata = file.pages.first, Metadata()
    tags, metadata.geotiff_tags = page.tags, geotiff.read_tags(page)
    metadata.profile, metadata.xmp = _as_bytes(tags.valueof(_PROFILE)), _as_bytes(tags.valueof(_XMP))
    if (orientation := tags.valueof(_ORIENTATION)) in range(2, 9):
        metadata.exif = exif_with(orientation)
    fractions, scale = (
        (tags.valueof(_X_RESOLUTION), tags.valueof(_Y_RESOLUTION)),
        _UNITS_PER_INCH.get(page.resolutionunit),
    )
    if all(isinstance(each, tuple) and len(each) == 2 and min(each) > 0 for each in fractions):
        across, down = (count / length * (scale or 1) for count, length in fractions)
        metadata.density = Density(across, down, bool(scale)) if scale or across != down else None
    count = max(page.samplesperpixel - (3 if page.photometric == 2 else 1), 0)
    if page.extrasamples or count != 1:  # A single extra channel without a role is usually alpha.
        kinds = (*page.extrasamples, *[0] * count)[:count]
        metadata.extra_samples = tuple(
            ExtraSample(kind if kind in tuple(ExtraSample) else 0) for kind in kinds
        )
    for tag in tags:
        if tag.code not in _KNOWN_TAGS:
            _add_tag(metadata, tag, page)
    for number, other in enumerate(_other_pages(file)):
        if not other.subfiletype & _REDUCED or number == _MAX_LEVELS:  # This also ends a loop of pages.
            metadata.further_images.append("this TIFF file's further pages")
            break
        metadata.dropped.append("its reduced copies")
    return metadata


def _other_pages(file: Any) -> Iterator[Any]:
    """Yield the first page's SubIFDs, and then the following pages."""
    yield from file.pages.first.pages or ()
    for number in range(1, _MAX_LEVELS + 2):
        try:
            yield file.pages[number]
        except IndexError:
            return


def _add_tag(metadata: Metadata, tag: Any, page: Any) -> None:
    if not isinstance(tag.value, str):
        metadata.dropped.append(f"its {tag.name} tag")
    elif tag.value not in ("", "tifffile.py", page.shaped_description):
        is_plain = tag.code == _DESCRIPTION and not (page.is_ome or page.is_imagej)
        metadata.comments.append((tag.value if is_plain else f"{tag.name}: {tag.value}").encode())


def _as_bytes(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else value if isinstance(value, bytes) else b""


def imwrite_options(metadata: Metadata) -> dict[str, Any]:
    """Return the arguments with which `tifffile.imwrite` writes this metadata."""
    tags = [
        (_ORIENTATION, "H", 1, metadata.orientation if metadata.orientation != 1 else 0),
        (_XMP, "B", len(metadata.xmp), metadata.xmp),
    ]
    options: dict[str, Any] = {"iccprofile": metadata.profile or None}
    options["description"] = b"\n".join(map(comment_as_utf8, metadata.comments)) or None
    options["extratags"] = [(*tag, True) for tag in tags if tag[3]] + metadata.geotiff_tags
    if density := metadata.density:
        options["resolution"] = [min(max(each, 1e-9), 4e9) for each in density[:2]]
        options["resolutionunit"] = "INCH" if density.is_per_inch else "NONE"
    return options
