"""Reads a TIFF page as grey, RGB or CMYK samples, whatever its photometric interpretation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.convert.metadata.model import FormatError
from inbounds.image.containers.tiff.levels import refusal_of
from inbounds.image.core.registry import codec_for_compression

_READABLE = "MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "YCBCR", "SEPARATED"
_CMYK_INK_SET = 1
_NOT_IN_TIFFFILE = "lzw", "zstd"
"""tifffile needs imagecodecs for these, which is not among our dependencies."""


def read_samples(page: Any, data: bytes) -> tuple[NDArray[Any], int | None]:
    """Return the samples of a file's first `tifffile.TiffPage`, and their bit depth if it is at most 16."""
    import tifffile

    if page.axes not in ("YX", "YXS", "SYX"):
        raise FormatError(f"this TIFF file holds a stack of shape {page.shape}, not one image")
    photometric = tifffile.PHOTOMETRIC(page.photometric).name
    is_cmyk = page.samplesperpixel >= 4 and page.tags.valueof("InkSet", _CMYK_INK_SET) == _CMYK_INK_SET
    if photometric not in _READABLE or (photometric == "SEPARATED" and not is_cmyk):
        raise FormatError(f"this TIFF file is {photometric}, which cannot be encoded as grey, RGB or CMYK")
    codec = codec_for_compression(page.compression)
    if codec and codec.signatures:  # Our own reader applies the colour rule to such a codec's streams.
        with ib.image.open_tiff(data) as slide:
            pixels = np.asarray(slide.read_region())
        return pixels, 8 if photometric == "PALETTE" else _bit_depth(page, pixels)
    if codec and codec.name in _NOT_IN_TIFFFILE and not refusal_of(page, codec):
        with ib.image.open_tiff(data, color="rgb") as slide:  # This leaves the samples as they are stored.
            pixels = np.asarray(slide.read_region())
    else:
        pixels = np.moveaxis(page.asarray(), 0, 2) if page.axes == "SYX" else page.asarray()
    if photometric == "PALETTE":
        return _apply_palette(page, pixels.astype(np.intp))
    if photometric == "MINISWHITE":
        grey = pixels[..., 0] if pixels.ndim == 3 else pixels
        grey ^= (
            True if pixels.dtype == bool else -1 if pixels.dtype.kind == "i" else 2**page.bitspersample - 1
        )
    if photometric == "YCBCR":
        pixels[..., :3] = _ycbcr_to_rgb(page, pixels[..., :3])
    return pixels, _bit_depth(page, pixels)


def _bit_depth(page: Any, pixels: NDArray[Any]) -> int | None:
    """`decode` stores samples of 9 to 15 bits in 16, and gives their depth by MaxSampleValue."""
    depth = page.bitspersample
    if isinstance(depth, tuple):  # tifffile has scaled each channel to the width of its type.
        return 8 * pixels.itemsize
    white = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    if depth == 16 and pixels.dtype.kind == "u" and white > 255 and not white & white + 1:
        return white.bit_length() if pixels.max() <= white else depth
    return depth if depth <= 16 else None


def _apply_palette(page: Any, indices: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """The colour map has 16 bits. It is narrowed to 8 if it was only widened from 8, in any of three ways."""
    if indices.ndim > 2:
        raise FormatError("this TIFF file has both a palette and extra samples")
    colors = page.colormap.T
    high, low = colors >> 8, colors & 0xFF
    if not high.any() or not low.any() or np.array_equal(high, low):
        return (high | low).astype(np.uint8)[indices], 8
    return colors[indices], 16


def _ycbcr_to_rgb(page: Any, samples: NDArray[Any]) -> NDArray[Any]:
    """Convert as section 21 of TIFF 6.0 prescribes."""
    white, middle = 2**page.bitspersample - 1, 2 ** (page.bitspersample - 1)
    red, green, blue = _rationals(page, "YCbCrCoefficients", [0.299, 0.587, 0.114])
    references = _rationals(page, "ReferenceBlackWhite", [0, white, middle, white, middle, white])
    blacks, whites = references[0::2], references[1::2]
    scaled = (samples - blacks) * np.array([white, middle - 1, middle - 1]) / (whites - blacks)
    y, cb, cr = np.moveaxis(scaled, 2, 0)
    r, b = y + cr * (2 - 2 * red), y + cb * (2 - 2 * blue)
    return np.dstack([r, (y - blue * b - red * r) / green, b]).round().clip(0, white)


def _rationals(page: Any, name: str, default: list[float]) -> NDArray[Any]:
    terms = page.tags.valueof(name)
    return np.array(default) if terms is None else np.divide(terms[0::2], terms[1::2])
