"""Makes the `ImageInfo` of a PNG file."""

from typing import Any

from inbounds.image.codecs.png.chunks import IMAGE_CHUNKS, MAX_INFLATED_BYTES, chunks_of, inflate
from inbounds.image.codecs.png.layout import ColorType
from inbounds.image.metadata import Box, ComponentInfo, ImageInfo

_HAS_ALPHA = ColorType.GREY_ALPHA, ColorType.RGB_ALPHA


def describe(data: bytes, header: Any) -> ImageInfo:
    """`header` is the file's `PngHeader` record. Ancillary chunks whose CRC is wrong are left out."""
    width, height, depth, color_type, count = header.item()[:5]
    boxes = [
        Box(each.type.decode(), each.offset, bytes(each.body))
        for each in chunks_of(data)
        if each.type not in IMAGE_CHUNKS and each.is_intact
    ]
    first = {box.type: box.data for box in reversed(boxes)}
    # The profile follows its name and a byte for the compression method.
    profile = inflate(first.get("iCCP", b"").partition(b"\0")[2][1:], MAX_INFLATED_BYTES)
    exif = first["eXIf"].removeprefix(b"Exif\0\0") if "eXIf" in first else None
    has_palette, has_key = color_type == ColorType.PALETTE, bool(header["transparency_at"])
    colors = 3 if has_palette or count >= 3 else 1
    has_alpha = has_key or color_type in _HAS_ALPHA
    return ImageInfo(
        "png",
        None,
        width,
        height,
        (ComponentInfo(width, height, depth, False, (1, 1)),) * count,
        tile_size=(width, height),
        progression="Adam7" if header["is_interlaced"] else "",
        channels=colors + has_alpha,
        has_palette=has_palette,
        has_alpha=has_alpha,
        colour_space="grey" if colors == 1 else "sRGB" if "sRGB" in first and not profile else "RGB",
        icc_profile=profile,
        boxes=tuple(box for box in boxes if box.type != "eXIf" and not (box.type == "iCCP" and profile)),
        exif=exif,
        frames=int(header["frames"]),
    )
