"""The loader's crops. Each returns a region (y0, x0, y1, x1) for each row (height, width) of `sizes`."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

import inbounds as ib
from inbounds.batching import validation
from inbounds.image.core.arguments import as_size

_TRIES = 10


@dataclass(frozen=True)
class CenterCrop:
    """The largest central rectangle whose width is `ratio` times its height, shrunk to `fraction` a side.

    With a `size` of 224, the default is the usual resize to 256 and crop.
    """

    fraction: float = 0.875
    ratio: float = 1.0

    def __post_init__(self) -> None:
        if not (0 < self.fraction <= 1 and 0 < self.ratio < math.inf):
            raise ValueError(f"{self} needs 0 < fraction <= 1 and 0 < ratio")

    def __call__(self, sizes: ib.Array, random: np.random.Generator) -> ib.Array:
        extents = _largest(sizes, self.ratio, self.fraction)
        return _regions((sizes - extents) // 2, extents)


@dataclass(frozen=True)
class RandomCrop:
    """A random rectangle with its fraction of the area in `scale`, and its width over height in `ratio`.

    The rectangles are distributed like those of torchvision's `RandomResizedCrop`.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        if np.shape(self.scale) != (2,) or np.shape(self.ratio) != (2,):
            raise ValueError(f"{self} needs ranges (least, most); the size is the loader's own option")
        if not (0 < self.scale[0] <= self.scale[1] <= 1 and 0 < self.ratio[0] <= self.ratio[1] < math.inf):
            raise ValueError(f"{self} needs positive ranges (least, most), and a scale of at most 1")

    def __call__(self, sizes: ib.Array, random: np.random.Generator) -> ib.Array:
        tries = _TRIES, len(sizes)
        areas = sizes.prod(axis=1) * random.uniform(*self.scale, tries)
        ratios = np.exp(random.uniform(math.log(self.ratio[0]), math.log(self.ratio[1]), tries))
        tried = np.sqrt(np.stack([areas / ratios, areas * ratios], axis=-1)).round().astype(np.int64)
        fits = ((tried > 0) & (tried <= sizes)).all(axis=-1)
        is_found = fits.any(axis=0)[:, None]
        central = _largest(sizes, (sizes[:, 1] / sizes[:, 0]).clip(*self.ratio), 1)
        extents = np.where(is_found, tried[fits.argmax(axis=0), np.arange(len(sizes))], central)
        slack = sizes - extents
        return _regions(np.where(is_found, random.integers(slack + 1), slack // 2), extents)


@dataclass(frozen=True)
class PaddedCrop:
    """A rectangle of `size` at a random place of the image with `padding` pixels added on each side.

    It is torchvision's `RandomCrop(size, padding, pad_if_needed=True)`. First the image is in effect enlarged
    by a random factor in `scale`. An image that is smaller than the rectangle lies anywhere within it.
    """

    size: int | tuple[int, int]
    padding: int = 0
    scale: tuple[float, float] = (1.0, 1.0)
    pads: ClassVar[bool] = True

    def __post_init__(self) -> None:
        validation.at_least("padding", self.padding, 0)
        if not (
            as_size(self.size)
            and np.shape(self.scale) == (2,)
            and 0 < self.scale[0] <= self.scale[1] < math.inf
        ):
            raise ValueError(f"{self} needs a size, and a positive range (least, most) as its scale")

    def __call__(self, sizes: ib.Array, random: np.random.Generator) -> ib.Array:
        factors = random.uniform(*self.scale, (len(sizes), 1))
        extents = (np.array(as_size(self.size)) / factors).round().astype(np.int64).clip(1)
        padding = (self.padding / factors).round().astype(np.int64)
        slack = sizes + 2 * padding - extents
        return _regions(random.integers(slack.clip(None, 0), slack.clip(0) + 1) - padding, extents)


@dataclass(frozen=True)
class Letterbox:
    """The whole image, in the middle of the smallest rectangle whose width is `ratio` times its height.

    By default that is the shape of the loader's `size`.
    """

    ratio: float | None = None
    pads: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.ratio is not None and not 0 < self.ratio < math.inf:
            raise ValueError(f"{self} needs 0 < ratio")

    def __call__(self, sizes: ib.Array, random: np.random.Generator) -> ib.Array:
        ratio = self.ratio or 1
        heights = np.maximum(sizes[:, 0], sizes[:, 1] / ratio)
        extents = np.stack([heights, heights * ratio], axis=1).round().astype(np.int64).clip(sizes)
        return _regions(-((extents - sizes) // 2), extents)


SHAPED_CROPS = CenterCrop, RandomCrop, PaddedCrop, Letterbox
"""These choose a shape, and favour no side of the image, so they may as well be given it transposed."""


def _largest(sizes: ib.Array, ratios: ib.Array | float, fraction: float) -> ib.Array:
    """Return the (height, width) of the largest rectangle of this ratio in each image, times `fraction`."""
    heights = np.minimum(sizes[:, 0], sizes[:, 1] / ratios) * fraction
    return np.stack([heights, heights * ratios], axis=1).round().astype(np.int64).clip(1, sizes)


def _regions(corners: ib.Array, extents: ib.Array) -> ib.Array:
    return np.hstack([corners, corners + extents])
