"""What a directory says of its samples, and the conversions that no tile's decoder can do for it."""

import enum
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.image.core.options import ColorOverride
from inbounds.image.core.photometric import ColorLabel, is_ycbcr
from inbounds.image.core.staging import Uploader
from inbounds.image.pixels.ycbcr import to_rgb

APERIO_YCBCR = 33003
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _SEPARATED, _YCBCR = 0, 1, 2, 3, 5, 6
_LAB = {8: "CIELab", 9: "ICCLab", 10: "ITULab"}
_INK_SET, _CMYK, _YCBCR_SUBSAMPLING = 332, 1, 530


class Conversion(enum.Enum):
    NONE = enum.auto()
    INVERT = enum.auto()
    PALETTE = enum.auto()
    PLANAR_YCBCR = enum.auto()


class Samples(NamedTuple):
    """The samples of a pixel as they are stored."""

    per_pixel: int
    colours: int
    """Those that are not extra, as opacity is."""
    dtype: np.dtype[Any]
    bits: int
    photometric: int | None
    is_planar: bool
    is_cmyk: bool
    chroma_subsampling: tuple[int, int] | None
    """The rows and columns of pixels that share a sample, if the chroma has smaller planes of its own."""

    @staticmethod
    def of(page: Any, is_aperio: bool, is_planar: bool) -> "Samples":
        """Aperio tags its YCbCr as RGB. Bio-Formats uses the same compression for what really is RGB."""
        count, dtype = int(page.samplesperpixel), np.dtype(page.dtype or np.uint8)
        photometric = int(page.photometric) if "PhotometricInterpretation" in page.tags else None
        if is_aperio and page.compression == APERIO_YCBCR and count >= 3 and not is_planar:
            photometric = _YCBCR
        colours = max(count - np.size(page.extrasamples), 1)
        is_cmyk = photometric == _SEPARATED and count >= 4 and page.tags.valueof(_INK_SET, _CMYK) == _CMYK
        bits = int(np.max(page.bitspersample))
        subsampling = _chroma_subsampling(page) if is_planar and photometric == _YCBCR else None
        return Samples(count, int(colours), dtype, bits, photometric, is_planar, bool(is_cmyk), subsampling)

    @property
    def label(self) -> ColorLabel:
        if self.photometric == _YCBCR:
            return ColorLabel.TIFF_YCBCR
        is_known = self.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _SEPARATED, *_LAB)
        return ColorLabel.TIFF_AS_CODED if is_known and not self.is_cmyk else ColorLabel.NONE

    def conversion(self, colour: ColorOverride) -> Conversion:
        is_ycc = colour == ColorOverride.YCBCR or (
            colour == ColorOverride.AS_DECLARED and is_ycbcr(0, self.label)
        )
        if is_ycc and self.is_planar and self.per_pixel >= 3:
            return Conversion.PLANAR_YCBCR
        if colour == ColorOverride.AS_DECLARED and self.photometric == _WHITE_IS_ZERO:
            return Conversion.INVERT
        if colour == ColorOverride.AS_DECLARED and self.photometric == _PALETTE and self.per_pixel == 1:
            return Conversion.PALETTE
        return Conversion.NONE

    def shown(self, colour: ColorOverride) -> tuple[int, np.dtype[Any]]:
        """The channels and the type of the pixels that are read."""
        is_mapped = self.conversion(colour) is Conversion.PALETTE
        return (3, np.dtype(np.uint8)) if is_mapped else (self.per_pixel, self.dtype)

    def meaning(self, colour: ColorOverride) -> str:
        """What the first channels of those pixels are."""
        conversion, has_three = self.conversion(colour), self.per_pixel >= 3
        if conversion is Conversion.PALETTE or (has_three and colour != ColorOverride.AS_DECLARED):
            return "RGB"
        if self.photometric in (_WHITE_IS_ZERO, _PALETTE) and conversion is Conversion.NONE:
            return "palette" if self.photometric == _PALETTE else "WhiteIsZero"
        if has_three and self.photometric in _LAB:
            return _LAB[self.photometric]
        if has_three and self.photometric in (_RGB, _YCBCR, None):
            return "RGB"
        is_grey = self.per_pixel == 1 or (self.per_pixel == 2 and self.colours == 1)
        return "CMYK" if self.is_cmyk else "grey" if is_grey else "bands"

    @property
    def range(self) -> tuple[int, int]:
        low = -(1 << self.bits - 1) if self.dtype.kind == "i" else 0
        return low, low + (1 << self.bits) - 1


def _chroma_subsampling(page: Any) -> tuple[int, int] | None:
    """TIFF gives the horizontal factor first. Each is 1, 2 or 4, and 2 by default."""
    factors = np.ravel(page.tags.valueof(_YCBCR_SUBSAMPLING, (2, 2))).tolist()
    is_valid = len(factors) == 2 and set(factors) <= {1, 2, 4}
    return (int(factors[1]), int(factors[0])) if is_valid and factors != [1, 1] else None


def palette_of(page: Any) -> ib.Array | None:
    """A row of 8-bit red, green and blue for each index. As in libtiff, entries all below 256 have 8 bits."""
    entries = page.colormap if page.photometric == _PALETTE else None
    if not (isinstance(entries, np.ndarray) and entries.dtype.kind == "u" and entries.size):
        return None
    if entries.size % 3:
        return None
    rows = entries.reshape(3, -1).T
    return np.ascontiguousarray(rows >> 8 if rows.max() > 255 else rows, np.uint8)


@ib.kernel
def _invert(pixels: ib.Array, colours: int, low: int, high: int) -> None:
    pixel = pixels[ib.global_id()]
    for c in range(colours):
        pixel[c] = high + low - min(max(int(pixel[c]), low), high)


@ib.kernel
def _look_up(out: ib.Array, indices: ib.Array, palette: ib.Array) -> None:
    at = ib.global_id()
    entry = palette[min(max(int(indices[at]), 0), len(palette) - 1)]
    for c in ib.unroll(range(3)):
        out[at, c] = entry[c]


@ib.kernel
def _planes_to_rgb(pixels: ib.Array, low: int, high: int) -> None:
    pixel, middle = pixels[ib.global_id()], (low + high + 1) // 2
    for c, value in enumerate(
        to_rgb(int(pixel[0]), int(pixel[1]) - middle, int(pixel[2]) - middle, low, high)
    ):
        pixel[c] = value


def convert(
    uploader: Uploader, stored: ib.Array, samples: Samples, conversion: Conversion, palette: ib.Array | None
) -> ib.Array:
    """The pixels for a flat array of interleaved samples, which are overwritten unless there is a palette."""
    count = len(stored) // samples.per_pixel
    if conversion is Conversion.PALETTE:
        out = ib.empty(3 * count, np.uint8, uploader.device)
        _look_up.forall(count)(out.reshape((count, 3)), stored, uploader.upload(palette))
        return out
    if conversion is Conversion.INVERT:
        _invert.forall(count)(stored.reshape((count, samples.per_pixel)), samples.colours, *samples.range)
    elif conversion is Conversion.PLANAR_YCBCR:
        _planes_to_rgb.forall(count)(stored.reshape((count, samples.per_pixel)), *samples.range)
    return stored
