"""Reads and writes the metadata in the boxes of a JP2 or JPH file, and reads a codestream's comments."""

import itertools
import re
import struct
from collections.abc import Iterator

from inbounds.convert.metadata import geotiff, jpeg
from inbounds.convert.metadata.model import GDAL_KINDS, Density, ExtraSample, Metadata, MetadataKind
from inbounds.image.codecs.jpeg.standard import JpegMarker
from inbounds.image.codecs.jpeg2000.codestream.boxes import UPSAMPLING_UUID
from inbounds.image.codecs.jpeg2000.encoder import metadata_boxes
from inbounds.image.codecs.jpeg2000.encoder.template import GREY, SRGB, color_space_box
from inbounds.image.codecs.jpeg2000.jp2 import (
    EXIF_UUID,
    ReadRange,
    box,
    read_codestream_extent,
    top_boxes,
    top_boxes_of,
)
from inbounds.image.exif import XMP_UUID
from inbounds.image.io.source import ByteSource
from inbounds.image.metadata import GEOJP2_UUID, Box, ImageInfo
from inbounds.image.transcoding import jpeg_metadata

SUPPORTED = set(MetadataKind) - GDAL_KINDS
"""The kinds of metadata that a JP2 or JPH file can hold."""

_COLOR_CHANNELS = {"RGB": 3, "CIELab": 3, "CMYK": 4}
_EXPRESSIBLE_SPACES = None, "sRGB", "grey", "sYCC", "CMYK", "YCCK", "ICC"
"""The colour spaces whose decoded samples an output can describe."""
_COLOR, _UNSPECIFIED = 0, 0xFFFF
"""Values of the Typ field of a channel definition (cdef) box: a colour, and a channel without a role."""
_CHANNEL_TYPES = {
    ExtraSample.ALPHA: 1,
    ExtraSample.PREMULTIPLIED_ALPHA: 2,
    ExtraSample.UNSPECIFIED: _UNSPECIFIED,
}
_PORTABLE_BOXES = "uuid", "jp2i"
"""The boxes that mean the same in any file, and so are copied."""
_ENCODING_SPECIFIC = "rreq", "free", "skip"
"""The boxes that describe only the source's own bytes, so that nothing is lost with them."""
_ENCODER_COMMENT = re.compile(
    rb"Created by OpenJPEG|OpenJPH|Recoded by inbounds|Kakadu-|Kdu-Layer-Info|Creator: JasPer"
)
"""Matches the comments with which encoders sign their files."""
_CMYK = 12  # A colr box enumerates CMYK as this number.
_METRES_PER_INCH = 0.0254
_MIN_DPI, _MAX_DPI = 1e-2, 1e12


def read(source: ByteSource, info: ImageInfo) -> Metadata:
    """Return the metadata in a file's boxes and its codestream's comments. No packets need be read."""
    metadata = Metadata(info.icc_profile or b"", info.exif or b"")
    for each in info.boxes:
        _add_box(metadata, each)
    has_gml = any(each.type == "lbl " and each.data.startswith(b"gml.") for each in info.boxes)
    if has_gml and not metadata.geotiff_tags:  # GML counts only with its labels, which are not kept.
        metadata.dropped.append(f"{MetadataKind.GEOREFERENCING.value} (GMLJP2)")
    if info.colour_space not in _EXPRESSIBLE_SPACES and not info.icc_profile:
        metadata.color_encodings.append(f"its colour space ({info.colour_space})")
    if info.colour_space:
        roles = {channel_type: role for role, channel_type in _CHANNEL_TYPES.items()}
        extra = channel_definitions(source, info)[_COLOR_CHANNELS.get(info.photometric, 1) :]
        metadata.extra_samples = tuple(roles.get(kind, ExtraSample.UNSPECIFIED) for kind, _ in extra)
    _add_codestream_metadata(metadata, source)
    return metadata


def _add_codestream_metadata(metadata: Metadata, source: ByteSource) -> None:
    """Add the codestream's comments, and record what follows the codestream."""
    read = _range_reader(source)
    extent = read_codestream_extent(read, source.size)
    metadata.comments += [body[2:] for body in extent.comments if not _ENCODER_COMMENT.match(body, 2)]
    metadata.add_trailing_data(read(extent.end, extent.box_end))
    later = list(top_boxes(read, source.size, extent.box_end))
    if any(each.kind == b"jp2c" for each in later):
        metadata.further_images.append("its further codestreams")
    metadata.add_trailing_data(read(later[-1].end if later else extent.box_end, source.size))


def _range_reader(source: ByteSource) -> ReadRange:
    return lambda start, end: source.read(start, max(end - start, 0))


def channel_definitions(source: ByteSource, info: ImageInfo) -> list[tuple[int, int]]:
    """Return the cdef type and the bit depth of each channel, in the order in which `decode` gives them."""
    boxes = _channel_boxes(source) if info.container else {}
    depths = [component.bits for component in info.components]
    if info.has_palette:
        mapping = _unpack_records(">HBB", boxes.get(b"cmap", b""))
        depths = [
            (boxes[b"pclr"][3 + column] & 0x7F) + 1 if uses else depths[c] for c, uses, column in mapping
        ]
    roles = {each[0]: each[1:] for each in reversed(_unpack_records(">3H", boxes.get(b"cdef", b"")[2:]))}
    channels = [(*roles.get(index, (_COLOR, index + 1)), depth) for index, depth in enumerate(depths)]
    channels.sort(key=lambda each: each[1] if each[0] == _COLOR and each[1] else _UNSPECIFIED)
    return [(kind, depth) for kind, _, depth in channels]


def _channel_boxes(source: ByteSource) -> dict[bytes, bytes]:
    """Return the contents of the palette, component mapping and channel definition boxes."""
    read = _range_reader(source)
    boxes = itertools.takewhile(lambda each: each.kind != b"jp2c", top_boxes(read, source.size))
    return {kind: read(body, end) for kind, _, body, end in boxes if kind in (b"pclr", b"cmap", b"cdef")}


def _unpack_records(layout: str, data: bytes) -> list[tuple[int, ...]]:
    return list(struct.iter_unpack(layout, data[: len(data) - len(data) % struct.calcsize(layout)]))


def _add_box(metadata: Metadata, source_box: Box) -> None:
    uuid = source_box.data[:16] if source_box.type == "uuid" else b""
    body = source_box.data[len(uuid) :]
    if source_box.type in ("resc", "resd") and len(body) == 10:
        *terms, down_power, across_power = struct.unpack(">4H2b", body)
        if all(terms) and not metadata.density:
            down, across = terms[0] / terms[1] * 10.0**down_power, terms[2] / terms[3] * 10.0**across_power
            metadata.density = Density(across * _METRES_PER_INCH, down * _METRES_PER_INCH)
    elif uuid == XMP_UUID and not metadata.xmp:
        metadata.xmp = body
    elif uuid in (jpeg_metadata.SEGMENTS_UUID, jpeg_metadata.UNUSUAL_SEGMENTS_UUID):
        jpeg.add_segments(metadata, _split_segments(body))
    elif uuid == jpeg_metadata.PHOTOSHOP_UUID:
        start = jpeg_metadata.PHOTOSHOP[1]
        parts = jpeg.split_bytes(body, jpeg.MAX_SEGMENT_BODY - len(start))
        metadata.segments += [jpeg.make_segment(JpegMarker.APP0 + 13, start + part) for part in parts]
    elif (
        uuid == GEOJP2_UUID and not metadata.geotiff_tags and (tags := geotiff.read_geojp2(body)) is not None
    ):
        metadata.geotiff_tags = tags
    elif uuid == jpeg_metadata.TRAILING_DATA_UUID:
        metadata.add_trailing_data(body)
    elif source_box.type == "xml ":
        metadata.xml.append(body)
    elif source_box.type in _PORTABLE_BOXES:
        metadata.boxes += [source_box] * (uuid not in (EXIF_UUID, UPSAMPLING_UUID))
    elif source_box.type not in _ENCODING_SPECIFIC:
        metadata.dropped.append(f"its {source_box.type!a} box")


def _split_segments(data: bytes) -> Iterator[bytes]:
    """Split the JPEG segments that one of our UUID boxes holds."""
    at = 0
    while at + 4 <= len(data):
        yield data[at : (at := at + 2 + int.from_bytes(data[at + 2 : at + 4]))]


def embed(file: bytes, metadata: Metadata, channels: int) -> bytes:
    """Return a JP2 or JPH file from our encoder with the metadata inserted."""
    guess = (ExtraSample.ALPHA,) * (channels in (2, 4))  # The encoder has declared these.
    colors, extra_samples = (1 if channels < 3 else 3), metadata.extra_samples
    if metadata.is_cmyk and extra_samples is None:
        extra_samples = (ExtraSample.UNSPECIFIED,) * (channels - 4)
    if extra_samples is not None and (channels - len(extra_samples), extra_samples) != (colors, guess):
        colors = channels - len(extra_samples)
        space = _CMYK if metadata.is_cmyk else GREY if colors == 1 else SRGB
        file = _with_channel_definitions(file, space, colors, extra_samples)
    density, resolution, ratio = metadata.density, b"", b""
    if density and density.is_per_inch and _MIN_DPI < min(density[:2]) <= max(density[:2]) < _MAX_DPI:
        resolution = metadata_boxes.resolution_box(*density[:2])
    elif density:
        ratio = jpeg.jfif_segment(density)
    contents = (
        (EXIF_UUID, metadata.exif),
        (XMP_UUID, metadata.xmp),
        (GEOJP2_UUID, geotiff.make_geojp2(metadata)),
        (jpeg_metadata.SEGMENTS_UUID, b"".join(jpeg.other_segments(metadata))),
        (jpeg_metadata.UNUSUAL_SEGMENTS_UUID, ratio),
    )
    boxes = [box(b"uuid", uuid + body) for uuid, body in contents if body]
    boxes += [box(b"xml ", each) for each in metadata.xml]
    boxes += [box(each.type.encode(), each.data) for each in metadata.boxes]
    profile = metadata.profile and metadata_boxes.profile_box(metadata.profile, colors)
    return metadata_boxes.with_metadata_boxes(file, profile, resolution, b"".join(boxes))


def _with_channel_definitions(
    file: bytes, space: int, colors: int, extra_samples: tuple[ExtraSample, ...]
) -> bytes:
    """Replace the colour space and the channel definitions, which the encoder guessed from the count."""
    roles = [(_COLOR, c + 1) for c in range(colors)]
    roles += [
        (_CHANNEL_TYPES[each], _UNSPECIFIED if each is ExtraSample.UNSPECIFIED else 0)
        for each in extra_samples
    ]
    definitions = len(roles).to_bytes(2) + b"".join(struct.pack(">3H", c, *r) for c, r in enumerate(roles))
    boxes = {each.kind: each for each in top_boxes_of(file)}  # The codestream box follows the header box.
    image_header = file[boxes[b"ihdr"].start : boxes[b"ihdr"].end]
    header = box(b"jp2h", image_header + color_space_box(space) + box(b"cdef", definitions))
    return file[: boxes[b"jp2h"].start] + header + file[boxes[b"jp2c"].start :]
