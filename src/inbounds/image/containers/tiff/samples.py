"""Interprets the tags that describe a pixel's samples: their type, their colour space and their palette."""

from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.containers.color_conversion import NO_CONVERSION, ColorConversion, ConversionKind
from inbounds.image.containers.tiff.photometric import (
    BLACK_IS_ZERO,
    PALETTE,
    RGB,
    SEPARATED,
    WHITE_IS_ZERO,
    YCBCR,
)
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.photometric import ColorLabel, is_ycbcr

_APERIO_YCBCR = 33003
_LAB = {8: "CIELab", 9: "ICCLab", 10: "ITULab"}
_PHOTOMETRIC, _INK_SET, _CMYK, _YCBCR_SUBSAMPLING = 262, 332, 1, 530


class SampleFormat(NamedTuple):
    """The samples of a pixel as they are stored."""

    per_pixel: int
    color_channels: int
    """The number of samples that are not ExtraSamples, such as opacity."""
    dtype: np.dtype[Any]
    bits: int
    photometric: int | None
    """The value of PhotometricInterpretation, or None if the tag is absent."""
    is_planar: bool
    is_cmyk: bool
    chroma_subsampling: tuple[int, int] | None
    """The rows and columns of pixels that share a sample, if the chroma has smaller planes of its own."""
    has_alpha: bool

    @staticmethod
    def of(page: Any, is_aperio: bool, is_planar: bool) -> "SampleFormat":
        """Read the format from a page's tags."""
        count, dtype = int(page.samplesperpixel), np.dtype(page.dtype or np.uint8)
        photometric = int(page.photometric) if _PHOTOMETRIC in page.tags else None
        # Aperio tags its YCbCr as RGB. Bio-Formats uses the same compression for what really is RGB.
        if is_aperio and page.compression == _APERIO_YCBCR and count >= 3 and not is_planar:
            photometric = YCBCR
        extras = _as_tuple(page.extrasamples)
        colors = max(count - len(extras), 1)
        is_cmyk = photometric == SEPARATED and count >= 4 and page.tags.valueof(_INK_SET, _CMYK) == _CMYK
        bits = int(max(_as_tuple(page.bitspersample)))
        subsampling = _chroma_subsampling(page) if is_planar and photometric == YCBCR else None
        has_alpha = any(extras)  # Only an unspecified extra sample is 0.
        return SampleFormat(
            count, colors, dtype, bits, photometric, is_planar, bool(is_cmyk), subsampling, has_alpha
        )

    @property
    def label(self) -> ColorLabel:
        """What the colour rule is told of the tiles' components."""
        if self.photometric == YCBCR:
            return ColorLabel.TIFF_YCBCR
        is_known = self.photometric in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, SEPARATED, *_LAB)
        return ColorLabel.TIFF_AS_CODED if is_known and not self.is_cmyk else ColorLabel.NONE

    def conversion(self, color: ColorOverride, palette: ib.Array | None) -> ColorConversion:
        """The conversion that remains once the tiles are decoded."""
        is_declared = color == ColorOverride.AS_DECLARED
        has_planes = self.is_planar and self.per_pixel >= 3
        if has_planes and (is_ycbcr(0, self.label) if is_declared else color == ColorOverride.YCBCR):
            return ColorConversion(ConversionKind.PLANAR_YCBCR, self._value_range())
        if is_declared and self.photometric == WHITE_IS_ZERO:
            return ColorConversion(ConversionKind.INVERT, self._value_range(), self.color_channels)
        if is_declared and self.photometric == PALETTE and self.per_pixel == 1:
            return ColorConversion(ConversionKind.PALETTE, palette=palette)
        return NO_CONVERSION

    def output_photometric(self, color: ColorOverride) -> str:
        """What the first channels of the pixels are after that conversion."""
        kind, has_three = self.conversion(color, None).kind, self.per_pixel >= 3
        if kind is ConversionKind.PALETTE or (has_three and color != ColorOverride.AS_DECLARED):
            return "RGB"
        if self.photometric in (WHITE_IS_ZERO, PALETTE) and kind is ConversionKind.NONE:
            return "palette" if self.photometric == PALETTE else "WhiteIsZero"
        if has_three and self.photometric in _LAB:
            return _LAB[self.photometric]
        if has_three and self.photometric in (RGB, YCBCR, None):
            return "RGB"
        is_grey = self.per_pixel == 1 or (self.per_pixel == 2 and self.color_channels == 1)
        return "CMYK" if self.is_cmyk else "grey" if is_grey else "bands"

    def _value_range(self) -> tuple[int, int]:
        bits = min(max(self.bits, 1), 64)  # A damaged tag may have any value.
        low = -(1 << bits - 1) if self.dtype.kind == "i" else 0
        return low, low + (1 << bits) - 1


def _as_tuple(value: Any) -> tuple[Any, ...]:
    """A tag's values, which tifffile gives as a tuple, an array or one alone."""
    return value if isinstance(value, tuple) else tuple(np.ravel(value).tolist())


def _chroma_subsampling(page: Any) -> tuple[int, int] | None:
    """The factors (down, across) of YCbCrSubSampling, which lists them the other way and defaults to 2."""
    factors = np.ravel(page.tags.valueof(_YCBCR_SUBSAMPLING, (2, 2))).tolist()
    is_valid = len(factors) == 2 and set(factors) <= {1, 2, 4}
    return (int(factors[1]), int(factors[0])) if is_valid and factors != [1, 1] else None


def palette_of(page: Any) -> ib.Array | None:
    """A page's palette, as rows of 8-bit red, green and blue. As in libtiff, it may have 8 or 16 bits."""
    entries = page.colormap if page.photometric == PALETTE else None
    if not (isinstance(entries, np.ndarray) and entries.dtype.kind == "u" and entries.size):
        return None
    if entries.size % 3:
        return None
    rows = entries.reshape(3, -1).T
    return np.ascontiguousarray(rows >> 8 if rows.max() > 255 else rows, np.uint8)
