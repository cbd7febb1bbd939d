"""The colour conversions that a container asks for and that no tile's decoder can do."""

import enum
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.staging import Uploader

_FRACTION_BITS = 16
BT601_LUMA: tuple[float, ...] = 0.299, 0.587, 0.114


class ConversionKind(enum.Enum):
    NONE = enum.auto()
    INVERT = enum.auto()
    PALETTE = enum.auto()
    YCBCR = enum.auto()


class ColorConversion(NamedTuple):
    """A conversion from stored integer samples to pixels. It runs after the tiles are assembled."""

    kind: ConversionKind
    value_range: tuple[int, int] = (0, 0)
    """The least and the greatest value of a sample."""
    color_channels: int = 1
    """How many channels are inverted. The others, such as opacity, are left as they are."""
    palette: Any = None
    """A row of 8-bit red, green and blue for each index."""
    luma: tuple[float, ...] = BT601_LUMA
    """The shares of red, green and blue in the luma of YCbCr."""
    references: tuple[float, ...] | None = None
    """TIFF's ReferenceBlackWhite, if Y, Cb and Cr do not use the full range."""

    def output(self, channels: int, dtype: np.dtype[Any]) -> tuple[int, np.dtype[Any]]:
        """The channels and the type of the pixels that such stored samples become."""
        return (3, np.dtype(np.uint8)) if self.kind is ConversionKind.PALETTE else (channels, dtype)

    def apply(self, uploader: Uploader, stored: ib.Array, channels: int) -> ib.Array:
        """Convert a flat array of interleaved samples. It is overwritten, unless there is a palette."""
        count = len(stored) // channels
        if self.kind is ConversionKind.PALETTE:
            out = ib.empty(3 * count, np.uint8, uploader.device)
            _apply_palette.forall(count)(out.reshape((count, 3)), stored, uploader.upload(self.palette))
            return out
        low, high = self.value_range
        if self.kind is ConversionKind.INVERT:
            pixels = stored.reshape((count, channels))
            if high >> 63:  # A kernel cannot take this range. Signed samples have the same complements.
                pixels, low, high = pixels.view(np.int64), -1 << 63, high >> 1
            _invert.forall(count)(pixels, self.color_channels, low, high)
        elif self.kind is ConversionKind.YCBCR:
            matrix = uploader.upload(self._ycbcr_matrix())
            _transform_colors.forall(count)(stored.reshape((count, channels)), matrix, low, high)
        return stored

    def _ycbcr_matrix(self) -> ib.Array:
        """The weights of Y, Cb, Cr and 1 in red, green and blue, in fixed point (TIFF 6.0, section 21).

        They are rounded as libjpeg's are, so that the default tags give its results.
        """
        (low, high), (red, green, blue) = self.value_range, self.luma
        middle, to_red, to_blue = (low + high + 1) // 2, 2 - 2 * red, 2 - 2 * blue
        full = np.array([low, high, middle, high, middle, high], np.float64)
        given = np.array(self.references or full)
        weights = [[1, 0, to_red], [1, -blue * to_blue / green, -red * to_red / green], [1, to_blue, 0]]
        gains = (full[1::2] - full[::2]) / (given[1::2] - given[::2]) if self.references else 1
        fixed = np.rint(np.round(weights, 5) * gains * (1 << _FRACTION_BITS))
        offsets = (low + 0.5) * (1 << _FRACTION_BITS) - fixed @ given[::2]
        return np.column_stack([fixed, offsets]).clip(-(2.0**62), 2.0**62).astype(np.int64)

    def convert_background(self, value: Any) -> Any:
        """The value or the colour that a stored background value becomes. YCbCr's is not converted."""
        if self.kind is ConversionKind.INVERT:
            low, high = self.value_range
            return low + high - min(max(value, low), high)
        if self.kind is ConversionKind.PALETTE:
            return self.palette[min(max(value, 0), len(self.palette) - 1)]
        return value


NO_CONVERSION = ColorConversion(ConversionKind.NONE)


@ib.kernel
def _invert(pixels: ib.Array, color_channels: int, low: int, high: int) -> None:
    pixel = pixels[ib.global_id()]
    for c in range(color_channels):
        pixel[c] = high + low - min(max(int(pixel[c]), low), high)


@ib.kernel
def _apply_palette(out: ib.Array, indices: ib.Array, palette: ib.Array) -> None:
    at = ib.global_id()
    entry = palette[min(max(int(indices[at]), 0), len(palette) - 1)]
    for c in ib.unroll(range(3)):
        out[at, c] = entry[c]


@ib.kernel
def _transform_colors(pixels: ib.Array, matrix: ib.Array, low: int, high: int) -> None:
    pixel = pixels[ib.global_id()]
    given = tuple(int(pixel[c]) for c in range(3))
    for c in ib.unroll(range(3)):
        total = matrix[c, 3] + sum(matrix[c, k] * given[k] for k in range(3))
        pixel[c] = min(max(total >> _FRACTION_BITS, low), high)
