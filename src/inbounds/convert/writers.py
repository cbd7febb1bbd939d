"""The formats that pixels are written in."""

import enum
import io
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inbounds.convert.bit_depth import packed, scaled
from inbounds.convert.metadata import png as png_metadata
from inbounds.convert.metadata import tiff as tiff_metadata
from inbounds.convert.metadata.record import FormatError, Item, Metadata
from inbounds.image.pixels.cmyk import Inks

_MAX_SAMPLE_VALUE = 281
_PACKED = (1,), (2,), (4,)
"""The depths of the grey pictures that PNG and TIFF hold in less than a byte a sample."""


class Picture(NamedTuple):
    pixels: NDArray[Any]
    """Of shape (H, W) or (H, W, C)."""
    inks: Inks
    depths: tuple[int, ...]
    """The bits of each channel."""
    metadata: Metadata


class Format(enum.StrEnum):
    PNG = "png"
    TIFF = "tiff"
    NPY = "npy"


_BY_SUFFIX = {".tif": Format.TIFF} | {f".{format}": format for format in Format}


def format_of(path: Path) -> Format | None:
    return _BY_SUFFIX.get(path.suffix.lower())


def write_picture(file: BinaryIO, picture: Picture, format: Format, pixels_only: bool) -> str:
    """Gives the names of what is left out. With `pixels_only` it writes just the samples, unscaled."""
    if pixels_only:
        picture = picture._replace(metadata=Metadata(extras=picture.metadata.extras))
    write, held = _WRITERS[format]
    left_out = "" if pixels_only else picture.metadata.left_out(held, is_array=format is Format.NPY)
    write(file, picture, not pixels_only)
    return left_out


def _channels(pixels: NDArray[Any]) -> int:
    return 1 if pixels.ndim == 2 else int(pixels.shape[2])


def _write_png(file: BinaryIO, picture: Picture, may_scale: bool) -> None:
    import png

    pixels, channels = picture.pixels, _channels(picture.pixels)
    if picture.inks:
        raise FormatError("PNG cannot hold CMYK; write TIFF or .npy instead")
    if pixels.dtype.kind == "i":
        raise FormatError("PNG cannot hold signed samples; write TIFF or .npy instead")
    if pixels.itemsize > 2:
        raise FormatError("PNG cannot hold samples of more than 16 bits; write TIFF or .npy instead")
    if channels > 4:
        raise FormatError(f"PNG cannot hold {channels} channels; write TIFF or .npy instead")
    (height, width), depth, significant_bits = pixels.shape[:2], 8 * pixels.itemsize, b""
    if may_scale and picture.depths in _PACKED:
        pixels = packed(pixels, depth := picture.depths[0])
    elif may_scale and set(picture.depths) != {depth}:
        pixels, significant_bits = scaled(pixels, picture.depths, depth), bytes(picture.depths)
    writer = png.Writer(width, height, greyscale=channels < 3, alpha=channels in (2, 4), bitdepth=depth)
    big_endian = pixels.dtype.newbyteorder(">")
    writer.write_packed(plain := io.BytesIO(), (row.astype(big_endian).tobytes() for row in pixels))
    file.write(png_metadata.written(plain.getvalue(), picture.metadata, significant_bits))


def _write_tiff(file: BinaryIO, picture: Picture, may_scale: bool) -> None:
    import tifffile

    pixels, depths, extras = picture.pixels, picture.depths, picture.metadata.extras
    channels, may_scale = _channels(pixels), may_scale and pixels.dtype.kind == "u"
    options = tiff_metadata.options_for(picture.metadata)
    if picture.inks is Inks.INVERTED:
        pixels = (1 << max(depths)) - 1 - pixels
    is_packed = may_scale and depths in _PACKED
    if is_packed:
        pixels = packed(pixels, depths[0])
    elif may_scale and pixels.itemsize == 1:
        pixels = scaled(pixels, depths, 8)
    elif may_scale and pixels.itemsize == 2 and set(depths) != {16}:
        options["extratags"].append((_MAX_SAMPLE_VALUE, "H", channels, [(1 << n) - 1 for n in depths], True))
    # Left to guess, tifffile would take most channel counts for a stack of pages.
    is_rgb = channels in (3, 4) if extras is None else channels - len(extras) == 3
    out = io.BytesIO() if is_packed else file
    tifffile.imwrite(
        out,
        pixels,
        photometric="separated" if picture.inks else "rgb" if is_rgb else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        extrasamples=[int(each) for each in extras] if extras and not picture.inks else None,
        metadata=None,
        **options,
    )
    if is_packed:  # tifffile needs imagecodecs to pack samples, so it was given their bytes as a picture.
        out.seek(0)
        with tifffile.TiffFile(out) as written:
            written.pages.first.tags["ImageWidth"].overwrite(picture.pixels.shape[1])
            written.pages.first.tags["BitsPerSample"].overwrite(depths[0])
        out.seek(0)
        file.write(out.read())


def _write_npy(file: BinaryIO, picture: Picture, may_scale: bool) -> None:
    np.save(file, picture.pixels, allow_pickle=False)


_WRITERS = {
    Format.PNG: (_write_png, png_metadata.HELD),
    Format.TIFF: (_write_tiff, tiff_metadata.HELD),
    Format.NPY: (_write_npy, set[Item]()),
}
"""For each format, what writes it and the metadata that it holds."""
