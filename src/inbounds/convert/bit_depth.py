"""Brings samples to a depth that a format has, so that white stays white."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def scaled(pixels: NDArray[Any], depths: Sequence[int], depth: int) -> NDArray[Any]:
    """Unsigned samples with these bits in each channel, stretched to `depth` bits as PNG 12.4 prescribes.

    The top bits of each result are its sample, so nothing is lost.
    """
    if set(depths) <= {depth}:
        return pixels
    channels = pixels.reshape(*pixels.shape[:2], -1)
    result = np.empty(channels.shape, np.uint8 if depth <= 8 else np.uint16)
    for index, bits in enumerate(depths):
        table = np.linspace(0, (1 << depth) - 1, 1 << bits).round().astype(result.dtype)
        result[..., index] = table.take(channels[..., index], mode="clip")
    return result.reshape(pixels.shape)


def packed(pixels: NDArray[Any], depth: int) -> NDArray[np.uint8]:
    """Rows of grey samples of 1, 2 or 4 bits, with the leftmost in the top bits of each row's first byte."""
    bits = np.unpackbits(pixels[..., None], axis=2)[..., 8 - depth :]
    return np.packbits(bits.reshape(len(pixels), -1), axis=1)
