"""Metadata in the boxes of a JP2 or JPH file, and in the comments of a codestream."""

import re
import struct
from collections.abc import Iterator

from inbounds.convert.metadata import geo, jpeg
from inbounds.convert.metadata.record import Density, Extra, Item, Metadata
from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.image.codecs.jpeg2000.codestream.boxes import UPSAMPLING_UUID
from inbounds.image.codecs.jpeg2000.encoder import metadata_boxes
from inbounds.image.codecs.jpeg2000.encoder.template import GREY, SRGB, box, color_space_box
from inbounds.image.codecs.jpeg2000.image_info import EXIF_UUID
from inbounds.image.metadata import Box, ImageInfo
from inbounds.image.transcoding import jpeg_metadata
from inbounds.image.transcoding.trailing_data import extent_of, top_boxes

HELD = set(Item)
"""The items that a JP2 or JPH file can take over."""

_COLOURS = {"RGB": 3, "CIELab": 3, "CMYK": 4}
_PLAIN_SPACES = None, "sRGB", "grey", "sYCC", "CMYK", "YCCK", "ICC"
_COLOUR, _UNSPECIFIED = 0, 0xFFFF
_KINDS = {Extra.ALPHA: 1, Extra.PREMULTIPLIED_ALPHA: 2, Extra.UNSPECIFIED: _UNSPECIFIED}
_FREE_STANDING = "xml ", "uuid", "jp2i"
_OF_THE_CODING = "rreq", "free", "skip"
_CREDIT = re.compile(
    rb"Created by OpenJPEG|OpenJPH|Recoded by inbounds|Kakadu-|Kdu-Layer-Info|Creator: JasPer"
)
"""Comments in which an encoder speaks of its own work."""
_METRES_AN_INCH, _IMAGE_HEADER_BYTES = 0.0254, 22
_LEAST_DPI, _MOST_DPI = 1e-2, 1e12


def read(head: bytes, found: ImageInfo) -> Metadata:
    """What its boxes hold. `head` is the file up to the end of its header box at least."""
    metadata = Metadata(found.icc_profile or b"", found.exif or b"")
    for each in found.boxes:
        _add_box(metadata, each)
    if found.colour_space not in _PLAIN_SPACES and not found.icc_profile:
        metadata.vital.append(f"its colour space ({found.colour_space})")
    if found.colour_space:
        extras = {kind: extra for extra, kind in _KINDS.items()}
        kinds = [kind for kind, _ in channels_of(head, found)][_COLOURS.get(found.photometric, 1) :]
        metadata.extras = tuple(extras.get(kind, Extra.UNSPECIFIED) for kind in kinds)
    return metadata


def add_rest(metadata: Metadata, data: bytes) -> None:
    """Adds what needs the whole file: the codestream's comments, and what follows the codestream."""
    extent = extent_of(data)
    metadata.comments += [body[2:] for body in extent.comments if not _CREDIT.match(body, 2)]
    metadata.add_trailing_data(data[extent.end : extent.box_end])
    later = list(top_boxes(data, extent.box_end))
    if any(kind == b"jp2c" for kind, _, _ in later):
        metadata.vital.append("its further codestreams")
    metadata.add_trailing_data(data[later[-1][2] if later else extent.box_end :])


def channels_of(head: bytes, found: ImageInfo) -> list[tuple[int, int]]:
    """The type and the depth of each channel, in the order in which they are decoded."""
    boxes = (
        {kind: head[start + 8 : end] for kind, start, end in _header_boxes(head)} if found.container else {}
    )
    depths = [component.bits for component in found.components]
    if found.has_palette:
        mapping = _records(">HBB", boxes.get(b"cmap", b""))
        depths = [
            (boxes[b"pclr"][3 + column] & 0x7F) + 1 if uses else depths[c] for c, uses, column in mapping
        ]
    roles = {each[0]: each[1:] for each in reversed(_records(">3H", boxes.get(b"cdef", b"")[2:]))}
    channels = [(*roles.get(index, (_COLOUR, index + 1)), depth) for index, depth in enumerate(depths)]
    channels.sort(key=lambda each: each[1] if each[0] == _COLOUR and each[1] else _UNSPECIFIED)
    return [(kind, depth) for kind, _, depth in channels]


def _header_boxes(head: bytes) -> Iterator[tuple[bytes, int, int]]:
    for each in top_boxes(head):
        if each[0] == b"jp2c":
            return
        yield each


def _records(layout: str, data: bytes) -> list[tuple[int, ...]]:
    return list(struct.iter_unpack(layout, data[: len(data) - len(data) % struct.calcsize(layout)]))


def _add_box(metadata: Metadata, found: Box) -> None:
    uuid, body = (found.data[:16], found.data[16:]) if found.type == "uuid" else (b"", found.data)
    if found.type in ("resc", "resd") and len(body) == 10:
        *terms, down_power, across_power = struct.unpack(">4H2b", body)
        if all(terms) and not metadata.density:
            down, across = terms[0] / terms[1] * 10.0**down_power, terms[2] / terms[3] * 10.0**across_power
            metadata.density = Density(across * _METRES_AN_INCH, down * _METRES_AN_INCH)
    elif uuid == metadata_boxes.XMP_UUID and not metadata.xmp:
        metadata.xmp = body
    elif uuid in (jpeg_metadata.SEGMENTS_UUID, jpeg_metadata.UNUSUAL_SEGMENTS_UUID):
        jpeg.add_segments(metadata, _segments(body))
    elif uuid == jpeg_metadata.PHOTOSHOP_UUID:
        start = jpeg_metadata.PHOTOSHOP[1]
        parts = jpeg.cut(body, jpeg.LONGEST_BODY - len(start))
        metadata.segments += [jpeg.segment(JpegMarker.APP0 + 13, start + part) for part in parts]
    elif uuid == geo.GEOJP2_UUID and not metadata.geotiff_tags and (tags := geo.tags_in_box(body)):
        metadata.geotiff_tags = tags
    elif uuid == jpeg_metadata.TRAILING_DATA_UUID:
        metadata.add_trailing_data(body)
    elif found.type in _FREE_STANDING:
        metadata.boxes += [found] * (uuid not in (EXIF_UUID, UPSAMPLING_UUID))
    elif found.type not in _OF_THE_CODING:
        metadata.minor.append(f"its {found.type!a} box")


def _segments(data: bytes) -> Iterator[bytes]:
    at = 0
    while at + 4 <= len(data):
        yield data[at : (at := at + 2 + int.from_bytes(data[at + 2 : at + 4]))]


def written(file: bytes, metadata: Metadata, channels: int) -> bytes:
    """One of the encoder's files with this metadata."""
    colours, usual = (1 if channels < 3 else 3), (Extra.ALPHA,) * (channels in (2, 4))
    if metadata.extras is not None and (channels - len(metadata.extras), metadata.extras) != (colours, usual):
        colours = channels - len(metadata.extras)
        file = _with_channels(file, colours, metadata.extras)
    density, resolution, ratio = metadata.density, b"", b""
    if density and density.is_per_inch and _LEAST_DPI < min(density[:2]) <= max(density[:2]) < _MOST_DPI:
        resolution = metadata_boxes.resolution_box(*density[:2])
    elif density:
        ratio = jpeg.jfif_segment(density)
    contents = (
        (EXIF_UUID, metadata.exif),
        (metadata_boxes.XMP_UUID, metadata.xmp),
        (geo.GEOJP2_UUID, geo.box_body(metadata.geotiff_tags) if metadata.geotiff_tags else b""),
        (jpeg_metadata.SEGMENTS_UUID, b"".join(jpeg.other_segments(metadata))),
        (jpeg_metadata.UNUSUAL_SEGMENTS_UUID, ratio),
    )
    boxes = [box(b"uuid", uuid + body) for uuid, body in contents if body]
    boxes += [box(each.type.encode(), each.data) for each in metadata.boxes]
    profile = metadata.profile and metadata_boxes.profile_box(metadata.profile, colours)
    return metadata_boxes.with_metadata_boxes(file, profile, resolution, b"".join(boxes))


def _with_channels(file: bytes, colours: int, extras: tuple[Extra, ...]) -> bytes:
    """Replaces the encoder's guess at what the channels are."""
    roles = [(_COLOUR, c + 1) for c in range(colours)]
    roles += [(_KINDS[each], _UNSPECIFIED if each is Extra.UNSPECIFIED else 0) for each in extras]
    definitions = len(roles).to_bytes(2) + b"".join(struct.pack(">3H", c, *r) for c, r in enumerate(roles))
    start = file.index(b"jp2h") - 4
    end = start + int.from_bytes(file[start : start + 4])
    header = file[start + 8 :][:_IMAGE_HEADER_BYTES] + color_space_box(GREY if colours == 1 else SRGB)
    return file[:start] + box(b"jp2h", header + box(b"cdef", definitions)) + file[end:]
