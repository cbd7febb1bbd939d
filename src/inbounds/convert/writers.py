"""Writes a decoded image as a PNG, TIFF or NumPy file."""

import enum
import io
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inbounds.convert.bit_depth import count_channels, pack_bits, scale_depth
from inbounds.convert.metadata import png as png_metadata
from inbounds.convert.metadata import tiff as tiff_metadata
from inbounds.convert.metadata.model import FormatError, Metadata, MetadataKind
from inbounds.image.pixels.cmyk import CmykPolarity

_MAX_SAMPLE_VALUE = 281
_PACKED_DEPTHS = (1,), (2,), (4,)
"""The depths of the grey images that PNG and TIFF store in less than a byte a sample."""


class DecodedImage(NamedTuple):
    pixels: NDArray[Any]
    """The samples, of shape (H, W) or (H, W, C)."""
    inks: CmykPolarity
    depths: tuple[int, ...]
    """The bit depth of each channel."""
    metadata: Metadata


class OutputFormat(enum.StrEnum):
    PNG = "png"
    TIFF = "tiff"
    NPY = "npy"


_BY_SUFFIX = {".tif": OutputFormat.TIFF} | {f".{format}": format for format in OutputFormat}


def format_of(path: Path) -> OutputFormat | None:
    """Return the format that a path's suffix names, if it names one."""
    return _BY_SUFFIX.get(path.suffix.lower())


def write_image(file: BinaryIO, image: DecodedImage, format: OutputFormat, pixels_only: bool) -> str:
    """Write an image, and return in words the metadata that the file omits.

    With `pixels_only`, the samples are not scaled and no metadata is written.
    """
    write, supported = _WRITERS[format]
    if pixels_only:
        roles = Metadata(extra_samples=image.metadata.extra_samples, min_is_white=image.metadata.min_is_white)
        image, omitted = image._replace(metadata=roles), ""
    else:
        omitted = image.metadata.check_omissions(supported, is_array=format is OutputFormat.NPY)
    write(file, image, not pixels_only)
    return omitted


def _write_png(file: BinaryIO, image: DecodedImage, may_scale: bool) -> None:
    import png

    pixels, channels = image.pixels, count_channels(image.pixels)
    if image.inks:
        raise FormatError("PNG cannot hold CMYK; write TIFF or .npy instead")
    if pixels.dtype.kind == "f":
        raise FormatError("PNG cannot hold floats; write TIFF or .npy instead")
    if pixels.dtype.kind == "i":
        raise FormatError("PNG cannot hold signed samples; write TIFF or .npy instead")
    if pixels.itemsize > 2:
        raise FormatError("PNG cannot hold samples of more than 16 bits; write TIFF or .npy instead")
    if channels > 4:
        raise FormatError(f"PNG cannot hold {channels} channels; write TIFF or .npy instead")
    (height, width), depth, significant_bits = pixels.shape[:2], 8 * pixels.itemsize, b""
    if may_scale and image.depths in _PACKED_DEPTHS:
        pixels = pack_bits(pixels, depth := image.depths[0])
    elif may_scale and set(image.depths) != {depth}:
        pixels, significant_bits = scale_depth(pixels, image.depths, depth), bytes(image.depths)
    writer = png.Writer(width, height, greyscale=channels < 3, alpha=channels in (2, 4), bitdepth=depth)
    big_endian = pixels.dtype.newbyteorder(">")
    writer.write_packed(plain := io.BytesIO(), (row.astype(big_endian).tobytes() for row in pixels))
    file.write(png_metadata.embed(plain.getvalue(), image.metadata, significant_bits))


def _write_tiff(file: BinaryIO, image: DecodedImage, may_scale: bool) -> None:
    import tifffile

    pixels, depths, extra_samples = image.pixels, image.depths, image.metadata.extra_samples
    channels, may_scale = count_channels(pixels), may_scale and pixels.dtype.kind == "u"
    options = tiff_metadata.imwrite_options(image.metadata)
    if image.inks is CmykPolarity.INVERTED:
        pixels = (1 << max(depths)) - 1 - pixels
    is_packed = may_scale and depths in _PACKED_DEPTHS
    if is_packed:
        pixels = pack_bits(pixels, depths[0])
    elif may_scale and pixels.itemsize == 1:
        pixels = scale_depth(pixels, depths, 8)
    elif may_scale and pixels.itemsize == 2 and set(depths) != {16}:
        options["extratags"].append((_MAX_SAMPLE_VALUE, "H", channels, [(1 << n) - 1 for n in depths], True))
    # Left to guess, tifffile would take most channel counts for a stack of pages.
    is_rgb = channels in (3, 4) if extra_samples is None else channels - len(extra_samples) == 3
    grey = "miniswhite" if image.metadata.min_is_white else "minisblack"
    out = io.BytesIO() if is_packed else file
    tifffile.imwrite(
        out,
        pixels,
        photometric="separated" if image.inks else "rgb" if is_rgb else grey,
        planarconfig="contig" if channels > 1 else None,
        extrasamples=[int(each) for each in extra_samples] if extra_samples and not image.inks else None,
        metadata=None,
        **options,
    )
    if is_packed:
        # tifffile needs imagecodecs to pack samples, so it was given the packed bytes as an 8-bit image.
        out.seek(0)
        with tifffile.TiffFile(out) as written:
            written.pages.first.tags["ImageWidth"].overwrite(image.pixels.shape[1])
            written.pages.first.tags["BitsPerSample"].overwrite(depths[0])
        out.seek(0)
        file.write(out.read())


def _write_npy(file: BinaryIO, image: DecodedImage, may_scale: bool) -> None:
    np.save(file, image.pixels, allow_pickle=False)


_WRITERS = {
    OutputFormat.PNG: (_write_png, png_metadata.SUPPORTED),
    OutputFormat.TIFF: (_write_tiff, tiff_metadata.SUPPORTED),
    OutputFormat.NPY: (_write_npy, set[MetadataKind]()),
}
"""Each format's writer, and the kinds of metadata that the format can hold."""
