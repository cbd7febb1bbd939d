"""Changes the bit depth of samples to one that a format supports."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def count_channels(pixels: NDArray[Any]) -> int:
    return int(pixels.shape[2]) if pixels.ndim > 2 else 1


def scale_depth(pixels: NDArray[Any], depths: Sequence[int], depth: int) -> NDArray[Any]:
    """Scale unsigned samples, with `depths` bits in each channel, to `depth` bits as PNG 12.4 prescribes.

    White stays white. The top bits of each result are the original sample, so nothing is lost.
    """
    if set(depths) <= {depth}:
        return pixels
    channels = pixels.reshape(*pixels.shape[:2], -1)
    result = np.empty(channels.shape, np.uint8 if depth <= 8 else np.uint16)
    for index, bits in enumerate(depths):
        table = np.linspace(0, (1 << depth) - 1, 1 << bits).round().astype(result.dtype)
        result[..., index] = table.take(channels[..., index], mode="clip")
    return result.reshape(pixels.shape)


def pack_bits(pixels: NDArray[Any], depth: int) -> NDArray[np.uint8]:
    """Pack each row of grey samples of 1, 2 or 4 bits into bytes, with the leftmost in the top bits."""
    bits = np.unpackbits(pixels[..., None], axis=2)[..., 8 - depth :]
    return np.packbits(bits.reshape(len(pixels), -1), axis=1)
