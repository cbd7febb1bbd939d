"""Reads and writes the metadata in the tags of a TIFF file."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from inbounds.convert.metadata import geotiff
from inbounds.convert.metadata.icc import SRGB_CHROMATICITIES, add_profile
from inbounds.convert.metadata.labelled_text import label, split_label
from inbounds.convert.metadata.model import Density, ExtraSample, Metadata, MetadataKind
from inbounds.convert.metadata.png import comment_as_utf8
from inbounds.image.containers.tiff.photometric import PALETTE, RGB, SEPARATED, WHITE_IS_ZERO, YCBCR
from inbounds.image.containers.tiff.resolution import tagged_mpp
from inbounds.image.exif import exif_with
from inbounds.image.io.source import ByteSource

SUPPORTED = set(MetadataKind) - {
    MetadataKind.EXIF,
    MetadataKind.SEGMENTS,
    MetadataKind.XML,
    MetadataKind.BOXES,
}
"""The kinds of metadata that a TIFF file can hold."""

_DESCRIPTION, _ORIENTATION, _SOFTWARE, _XMP, _PROFILE = 270, 274, 305, 700, 34675
_X_RESOLUTION, _Y_RESOLUTION, _UNIT = 282, 283, 296
_TRANSFER_FUNCTION, _WHITE_POINT, _PRIMARIES = 301, 318, 319
_KNOWN_TAGS = {
    *(254, 255, 256, 257, 258, 259, 262, 263, 266, 273, 277, 278, 279, 280, 281, 284, 292, 293, 297, 317),
    *(320, 322, 323, 324, 325, 330, 332, 338, 339, 347, 529, 530, 531, 532),
    *(_ORIENTATION, _X_RESOLUTION, _Y_RESOLUTION, _UNIT, _XMP, _PROFILE),
    *(_TRANSFER_FUNCTION, _WHITE_POINT, _PRIMARIES),
    *geotiff.TAGS,
}
"""The tags that say how the samples are stored, and those that have a place in `Metadata`."""
_TEXT_TAGS = {
    "DocumentName": 269,
    "Make": 271,
    "Model": 272,
    "PageName": 285,
    "Software": _SOFTWARE,
    "DateTime": 306,
    "Artist": 315,
    "HostComputer": 316,
    "Copyright": 33432,
    **geotiff.GDAL_TAGS,
}
"""The tags that travel as labelled comments, by tifffile's names for them."""
_UNITS_PER_INCH, _MICRONS_PER_INCH = {2: 1, 3: 2.54, 4: 25.4, 5: 25_400}, 25_400
_COLOR_CHANNELS = {RGB: 3, YCBCR: 3, SEPARATED: 4}
_REDUCED, _MASK, _MAX_LEVELS = 1, 4, 64
_SCANNERS = "svs", "philips", "scn", "ndpi", "bif", "qpi", "avs"
"""tifffile's names for the formats of slide scanners, whose text may identify a patient."""


def open_file(file: BinaryIO) -> Any:
    """Return a `tifffile.TiffFile` that reads no page before it is asked for."""
    import tifffile

    # For these makers' files tifffile would read every page at once, even if the pages form a loop.
    return tifffile.TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False)


def read_source(source: ByteSource) -> Metadata:
    """Return the metadata of frame 0, for a caller that has chosen it among any others."""
    with source.as_file() as stream, open_file(stream) as file:
        metadata = read(file)
        if any(getattr(file.pages.first, f"is_{name}", False) for name in _SCANNERS):
            metadata.comments, metadata.xmp = [], b""
            metadata.dropped.append("the scanner's description")
    metadata.dropped += metadata.further_images
    metadata.further_images = []
    return metadata


def read(file: Any) -> Metadata:
    """Return the metadata of the first page of a `tifffile.TiffFile`."""
    page = file.pages.first
    tags, metadata = page.tags, Metadata(density=_density(page), geotiff_tags=geotiff.read_tags(page))
    metadata.profile, metadata.xmp = _as_bytes(tags.valueof(_PROFILE)), _as_bytes(tags.valueof(_XMP))
    if (orientation := tags.valueof(_ORIENTATION)) in range(2, 9):
        metadata.exif = exif_with(orientation)
    metadata.extra_samples, metadata.is_cmyk = _extra_samples(page), page.photometric == SEPARATED
    if not metadata.profile:
        _add_colorimetry(metadata, page)
    for tag in tags:
        if tag.code not in _KNOWN_TAGS:
            _add_tag(metadata, tag, page)
    for number, other in enumerate(_other_pages(file)):
        if not other.subfiletype & (_REDUCED | _MASK) or number == _MAX_LEVELS:  # The limit ends a loop.
            metadata.further_images.append("this TIFF file's further pages")
            break
        if other.subfiletype & _REDUCED:
            metadata.dropped.append("its reduced copies")
        else:
            metadata.further_images.append("its mask")
    return metadata


def _density(page: Any) -> Density | None:
    fractions = page.tags.valueof(_X_RESOLUTION), page.tags.valueof(_Y_RESOLUTION)
    if not all(isinstance(each, tuple) and len(each) == 2 and min(each) > 0 for each in fractions):
        return None
    x, y = (count / length for count, length in fractions)
    scale = _UNITS_PER_INCH.get(page.resolutionunit)
    if page.is_imagej and (microns := tagged_mpp(page)):  # ImageJ names the unit in its description.
        scale = _MICRONS_PER_INCH / microns / x
    if scale:
        return Density(x * scale, y * scale)
    return Density(x, y, is_per_inch=False) if x != y else None


def _add_colorimetry(metadata: Metadata, page: Any) -> None:
    """Make a profile of the white point and the primaries, with TIFF's default gamma of 2.2."""
    if _TRANSFER_FUNCTION in page.tags:
        metadata.color_encodings.append("its TransferFunction tag")
    points = list(SRGB_CHROMATICITIES)
    for code, part in ((_WHITE_POINT, slice(0, 2)), (_PRIMARIES, slice(2, 8))):
        terms = page.tags.valueof(code)
        if isinstance(terms, tuple) and len(terms) == 2 * len(points[part]):
            points[part] = [a / b if b else 0 for a, b in zip(terms[0::2], terms[1::2], strict=True)]
    if page.photometric in (RGB, PALETTE, YCBCR):
        add_profile(metadata, 2.2, tuple(points), is_grey=False)


def _extra_samples(page: Any) -> tuple[ExtraSample, ...] | None:
    count = max(page.samplesperpixel - _COLOR_CHANNELS.get(page.photometric, 1), 0)
    if count == 1 and not page.extrasamples:  # A single extra channel without a role is usually alpha.
        return None
    roles = (*page.extrasamples, *[0] * count)[:count]
    return tuple(ExtraSample(role if role in tuple(ExtraSample) else 0) for role in roles)


def _other_pages(file: Any) -> Iterator[Any]:
    """Yield the first page's SubIFDs, and then the following pages."""
    yield from file.pages.first.pages or ()
    for number in range(1, _MAX_LEVELS + 2):
        try:
            yield file.pages[number]
        except IndexError:
            return


def _add_tag(metadata: Metadata, tag: Any, page: Any) -> None:
    # GDAL's tags give sample values, which a palette or an inversion changes.
    is_outdated = tag.name.startswith("GDAL") and page.photometric in (WHITE_IS_ZERO, PALETTE)
    if (
        is_outdated
        or not isinstance(tag.value, str)
        or (tag.code != _DESCRIPTION and tag.name not in _TEXT_TAGS)
    ):
        metadata.dropped.append(f"its {tag.name} tag")
    elif tag.value in ("", "tifffile.py"):
        return
    elif tag.code != _DESCRIPTION:
        metadata.comments.append(label("TIFF", tag.name, tag.value.encode()))
    elif page.is_ome and tag.value == page.description:
        metadata.xml.append(tag.value.encode())
    elif tag.value == page.imagej_description:
        metadata.dropped.append("its ImageJ description")
    elif tag.value == page.shaped_description:  # tifffile's own JSON has at least the shape.
        metadata.dropped += ["its tifffile description"] * (tag.value.count('":') > 1)
    else:
        metadata.comments.append(tag.value.encode())


def _as_bytes(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else value if isinstance(value, bytes) else b""


def imwrite_options(metadata: Metadata) -> dict[str, Any]:
    """Return the arguments with which `tifffile.imwrite` writes this metadata."""
    texts, comments = dict[int, bytes](), []
    for comment in map(comment_as_utf8, metadata.comments):
        key, text = split_label("TIFF", comment)
        if key in _TEXT_TAGS and _TEXT_TAGS[key] not in texts:
            texts[_TEXT_TAGS[key]] = text
        else:
            comments.append(comment)
    options: dict[str, Any] = {
        "iccprofile": metadata.profile or None,
        "description": b"\n".join(comments) or None,
        "software": texts.pop(_SOFTWARE, None),
    }
    tags = [
        (_ORIENTATION, "H", 1, metadata.orientation if metadata.orientation != 1 else 0),
        (_XMP, "B", len(metadata.xmp), metadata.xmp),
        *((code, "s", 0, text) for code, text in texts.items()),
    ]
    options["extratags"] = [(*tag, True) for tag in tags if tag[3]] + metadata.geotiff_tags
    if density := metadata.density:
        options["resolution"] = [min(max(each, 1e-9), 4e9) for each in density[:2]]
        options["resolutionunit"] = "INCH" if density.is_per_inch else "NONE"
    return options
