"""Tells CMYK from RGB with alpha, and converts it to RGB as Pillow does, with no profile."""

import enum

import numpy as np

import inbounds as ib
from inbounds.batching.record import Record
from inbounds.batching.staging import Uploader
from inbounds.image.metadata import ImageInfo

_PIXELS_PER_BLOCK, _MAX_BLOCKS = 4096, 1024


class CmykPolarity(enum.IntEnum):
    NOT_CMYK = 0
    PLAIN = 1
    """A sample of 0 is no ink."""
    INVERTED = 2
    """A sample of 0 is full ink, as in Adobe's JPEG files."""


def cmyk_polarity(info: ImageInfo) -> CmykPolarity:
    if info.channels < 4 or (info.signed and not info.is_float):
        return CmykPolarity.NOT_CMYK
    if info._has_jpeg_inks or info.colour_space == "YCCK":
        return CmykPolarity.INVERTED
    return CmykPolarity.PLAIN if info.photometric == "CMYK" else CmykPolarity.NOT_CMYK


@ib.struct
class _CmykImage(Record):
    """Where a CMYK image lies in a buffer of samples, and how to read it."""

    start: int
    pixels: int
    channels: int
    white: ib.u64
    """The greatest sample."""
    is_inverted: bool


@ib.kernel
def _to_rgba(samples: ib.Array, images: ib.Array) -> None:
    """Axis 0 of the grid is the image, and axis 1 divides its pixels. A fifth channel is alpha."""
    image = images[ib.block_id(0)].copy()
    first = ib.block_id(1) * ib.block_size() + ib.thread_id()
    for index in range(first, image.pixels, ib.grid_size(1) * ib.block_size()):
        pixel = samples[image.start + index * image.channels :][: image.channels]
        if samples.dtype.is_float:
            light = 1 - pixel[3]
            for c in ib.unroll(range(3)):
                pixel[c] = light - pixel[c] * light
            pixel[3] = pixel[4] if image.channels > 4 else samples.dtype(1)
        else:
            _integers_to_rgba(pixel, image)


@ib.function
def _integers_to_rgba(pixel: ib.Array, image: _CmykImage) -> None:
    shift = ib.u64(max(32 - ib.clz(image.white), 0))  # Only 32 bits are kept, so that the products fit.
    white, given = image.white >> shift, tuple(ib.u64(pixel[c]) >> shift for c in range(4))
    inks = tuple(white - each if image.is_inverted else each for each in given)
    light = white - inks[3]
    for c in ib.unroll(range(3)):
        pixel[c] = light - (inks[c] * light + white // 2) // white << shift
    pixel[3] = ib.u64(pixel[4]) if len(pixel) > 4 else image.white


def cmyk_to_rgba(
    uploader: Uploader,
    samples: ib.Array,
    starts: ib.Array,
    shapes: ib.Array,
    polarities: ib.Array,
    threads: int,
) -> None:
    """Convert those of a chunk's images that are CMYK to RGB with alpha, in place."""
    images = np.zeros(len(polarities), _CmykImage.dtype)
    images["start"], images["pixels"] = starts, shapes["height"] * shapes["width"]
    images["channels"], images["white"] = (
        shapes["channels"],
        ~np.uint64(0) >> (64 - shapes["bits"]).astype("u8"),
    )
    images["is_inverted"] = polarities == CmykPolarity.INVERTED
    images = images[polarities != CmykPolarity.NOT_CMYK]
    blocks = min(-(-int(images["pixels"].max()) // _PIXELS_PER_BLOCK), _MAX_BLOCKS)
    _to_rgba[(len(images), blocks), threads](samples, uploader.upload(images))
