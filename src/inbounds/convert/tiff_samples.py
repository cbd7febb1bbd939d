"""Reads a TIFF page as grey, RGB or CMYK samples, whatever its photometric interpretation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import inbounds as ib
from inbounds.batching.limits import DEFAULT_LIMITS
from inbounds.batching.staging import Uploader
from inbounds.convert.metadata.model import FormatError
from inbounds.image.containers.tiff.refusals import refusal_of
from inbounds.image.containers.tiff.samples import SampleFormat
from inbounds.image.core.arguments import Color
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.registry import codec_for_compression

_READABLE = "MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "YCBCR", "SEPARATED"
_CMYK_INK_SET = 1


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
    if codec and not refusal_of(page, codec, SampleFormat.of(page, False, codec.decodes_only_whole)):
        # A palette is applied below, since its colours may have more bits than `open_tiff` keeps.
        color: Color = "rgb" if photometric == "PALETTE" else None
        limits = ib.image.Limits(DEFAULT_LIMITS.decoded_bytes + len(data))
        with ib.image.open_tiff(data, color=color, limits=limits) as slide:
            pixels = np.asarray(slide.read_region())
        if photometric != "PALETTE":
            return pixels, _bit_depth(page, pixels)
    else:  # tifffile has further compressions, most of them through imagecodecs.
        pixels = np.moveaxis(page.asarray(), 0, 2) if page.axes == "SYX" else page.asarray()
    if photometric == "PALETTE":
        return _apply_palette(page, pixels.astype(np.intp))
    if photometric == "MINISWHITE":
        grey = pixels[..., 0] if pixels.ndim == 3 else pixels
        grey ^= (
            True if pixels.dtype == bool else -1 if pixels.dtype.kind == "i" else 2**page.bitspersample - 1
        )
    if photometric == "YCBCR":
        conversion = SampleFormat.of(page, False, True).conversion(ColorOverride.AS_DECLARED, None)
        pixels = np.ascontiguousarray(pixels)
        conversion.apply(Uploader("cpu"), pixels.reshape(-1), page.samplesperpixel)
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
