"""Interprets the tags that describe a pixel's samples: their type, their colour space and their palette."""

from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.containers.color_conversion import (
    BT601_LUMA,
    NO_CONVERSION,
    ColorConversion,
    ConversionKind,
)
from inbounds.image.containers.tiff.photometric import (
    BLACK_IS_ZERO,
    PALETTE,
    RGB,
    SEPARATED,
    WHITE_IS_ZERO,
    YCBCR,
)
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.photometric import ColorLabel
from inbounds.image.core.shape import dtype_for

CCITT = 2, 3, 4
_UNCOMPRESSED, _APERIO_YCBCR, _PNG = 1, 33003, 34933
_LAB = {8: "CIELab", 9: "ICCLab", 10: "ITULab"}
_PHOTOMETRIC, _INK_SET, _CMYK, _YCBCR_SUBSAMPLING = 262, 332, 1, 530
_YCBCR_COEFFICIENTS, _REFERENCE_BLACK_WHITE, _SEPARATE_PLANES = 529, 532, 2
_UNSIGNED, _SIGNED, _FLOAT, _UNDEFINED = 1, 2, 3, 4
_FLOATS: dict[int, np.dtype[Any]] = {
    16: np.dtype("f2"),
    24: np.dtype("f4"),
    32: np.dtype("f4"),
    64: np.dtype("f8"),
}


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
    """The rows and columns of pixels that share a chroma sample, unless the codec deals with that."""
    has_alpha: bool
    leaves_ycbcr: bool
    """Whether the codec gives YCbCr as it is: it sees only single planes, or knows nothing of colour."""
    luma: tuple[float, ...]
    references: tuple[float, ...] | None
    """These two are as in `ColorConversion`."""

    @staticmethod
    def of(page: Any, is_aperio: bool, is_raster: bool) -> "SampleFormat":
        """Read the format from a page's tags. `is_raster` says that its codec knows nothing of colour."""
        count, dtype = int(page.samplesperpixel), np.dtype(sample_dtype(page) or "u1")
        is_planar = count > 1 and page.planarconfig == _SEPARATE_PLANES
        default = WHITE_IS_ZERO if page.compression in CCITT else None
        photometric = int(page.photometric) if _PHOTOMETRIC in page.tags else default
        # Aperio tags its YCbCr as RGB. Bio-Formats uses the same compression for what really is RGB.
        if is_aperio and page.compression == _APERIO_YCBCR and count >= 3 and not is_planar:
            photometric = YCBCR
        extras = _as_tuple(page.extrasamples)
        colors = max(count - len(extras), 1)
        is_cmyk = photometric == SEPARATED and count >= 4 and page.tags.valueof(_INK_SET, _CMYK) == _CMYK
        bits = min(max(int(max(_as_tuple(page.bitspersample))), 1), 64)  # A damaged tag may have any value.
        subsampling, luma, references = None, BT601_LUMA, None
        if photometric == YCBCR and count >= 3:
            is_plain = is_raster and page.compression != _PNG
            if (is_planar or is_plain) and not (is_plain and _has_full_chroma(page, is_planar)):
                subsampling = _chroma_subsampling(page)
            luma, references = (_luma(page), _references(page)) if is_raster else (luma, None)
        has_alpha = any(extras)  # Only an unspecified extra sample is 0.
        return SampleFormat(
            *(count, colors, dtype, bits, photometric, is_planar, bool(is_cmyk), subsampling, has_alpha),
            *(is_planar or is_raster, luma, references),
        )

    @property
    def unit(self) -> tuple[int, int]:
        """The rows and columns of pixels whose samples are stored together, because they share chroma."""
        return (None if self.is_planar else self.chroma_subsampling) or (1, 1)

    @property
    def packing(self) -> tuple[int, int, int] | None:
        """The `StreamSpec` option of this name."""
        is_plain = self.bits == 8 * self.dtype.itemsize and self.unit == (1, 1)
        return None if is_plain else (self.bits, *self.unit)

    @property
    def codec_label(self) -> ColorLabel:
        """What the codec is told of the tiles' components."""
        return ColorLabel.TIFF_AS_CODED if self.leaves_ycbcr and self.photometric == YCBCR else self.label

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
        may_convert = self.leaves_ycbcr and self.per_pixel >= 3
        if may_convert and (self.photometric == YCBCR if is_declared else color == ColorOverride.YCBCR):
            return ColorConversion(
                ConversionKind.YCBCR, self._value_range(), 3, None, self.luma, self.references
            )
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
        low = -(1 << self.bits - 1) if self.dtype.kind == "i" else 0
        return low, low + (1 << self.bits) - 1


def sample_dtype(page: Any) -> np.dtype[Any] | None:
    """The smallest type that holds a page's samples, if they are integers or floats."""
    kind, bits = page.sampleformat, page.bitspersample
    if not (isinstance(bits, int) and 1 <= bits <= 64):
        return None
    if kind == _FLOAT:
        return _FLOATS.get(bits)
    return dtype_for(bits, kind == _SIGNED) if kind in (_UNSIGNED, _SIGNED, _UNDEFINED) else None


def _as_tuple(value: Any) -> tuple[Any, ...]:
    """A tag's values, which tifffile gives as a tuple, an array or one alone."""
    return value if isinstance(value, tuple) else tuple(np.ravel(value).tolist())


def _has_full_chroma(page: Any, is_planar: bool) -> bool:
    """Whether plain samples are not subsampled, although that is the default without the tag.

    libtiff takes separate planes to be full. Otherwise only the size of uncompressed data can show it.
    """
    if _YCBCR_SUBSAMPLING in page.tags:
        return False
    return is_planar or (page.compression == _UNCOMPRESSED and sum(page.databytecounts) == page.nbytes)


def _chroma_subsampling(page: Any) -> tuple[int, int] | None:
    """The factors (down, across) of YCbCrSubSampling, which lists them the other way and defaults to 2."""
    factors = np.ravel(page.tags.valueof(_YCBCR_SUBSAMPLING, (2, 2))).tolist()
    is_valid = len(factors) == 2 and set(factors) <= {1, 2, 4}
    return (int(factors[1]), int(factors[0])) if is_valid and factors != [1, 1] else None


def _rationals(page: Any, tag: int, count: int) -> tuple[float, ...] | None:
    terms = page.tags.valueof(tag)
    if not (isinstance(terms, tuple) and len(terms) == 2 * count and all(terms[1::2])):
        return None
    values = tuple(above / below for above, below in zip(terms[::2], terms[1::2], strict=True))
    return values if all(abs(each) < 1 << 32 for each in values) else None


def _luma(page: Any) -> tuple[float, ...]:
    shares = _rationals(page, _YCBCR_COEFFICIENTS, 3)
    return shares if shares and all(0.001 < each < 1 for each in shares) else BT601_LUMA


def _references(page: Any) -> tuple[float, ...] | None:
    pairs = _rationals(page, _REFERENCE_BLACK_WHITE, 6)
    return pairs if pairs and all(abs(pairs[at + 1] - pairs[at]) >= 1 for at in (0, 2, 4)) else None


def palette_of(page: Any) -> ib.Array | None:
    """A page's palette, as rows of 8-bit red, green and blue. As in libtiff, it may have 8 or 16 bits."""
    entries = page.colormap if page.photometric == PALETTE else None
    if not (isinstance(entries, np.ndarray) and entries.dtype.kind == "u" and entries.size):
        return None
    if entries.size % 3:
        return None
    rows = entries.reshape(3, -1).T
    return np.ascontiguousarray(rows >> 8 if rows.max() > 255 else rows, np.uint8)
