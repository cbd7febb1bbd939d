"""The colour conversions that a container asks for and that no tile's decoder can do."""

import enum
from typing import Any, NamedTuple

import numpy as np

import inbounds as ib
from inbounds.batching.staging import Uploader
from inbounds.image.pixels.ycbcr import to_rgb


class ConversionKind(enum.Enum):
    NONE = enum.auto()
    INVERT = enum.auto()
    PALETTE = enum.auto()
    PLANAR_YCBCR = enum.auto()


class ColorConversion(NamedTuple):
    """A conversion from stored integer samples to pixels. It runs after the tiles are assembled."""

    kind: ConversionKind
    value_range: tuple[int, int] = (0, 0)
    """The least and the greatest value of a sample."""
    color_channels: int = 1
    """How many channels are inverted. The others, such as opacity, are left as they are."""
    palette: Any = None
    """A row of 8-bit red, green and blue for each index."""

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
        if self.kind is ConversionKind.INVERT:
            _invert.forall(count)(stored.reshape((count, channels)), self.color_channels, *self.value_range)
        elif self.kind is ConversionKind.PLANAR_YCBCR:
            _ycbcr_to_rgb.forall(count)(stored.reshape((count, channels)), *self.value_range)
        return stored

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
def _ycbcr_to_rgb(pixels: ib.Array, low: int, high: int) -> None:
    pixel, middle = pixels[ib.global_id()], (low + high + 1) // 2
    rgb = to_rgb(int(pixel[0]), int(pixel[1]) - middle, int(pixel[2]) - middle, low, high)
    for c, value in enumerate(rgb):
        pixel[c] = value
