"""Tells CMYK from RGB with alpha, and turns it into RGB as Pillow does: with no profile."""

import enum

import numpy as np

import inbounds as ib
from inbounds.image.codecs.jpeg2000.codestream.boxes import UPSAMPLING_UUID
from inbounds.image.core.record import Record
from inbounds.image.core.staging import Uploader
from inbounds.image.metadata import ImageInfo

_PIXELS_EACH, _MOST_BLOCKS = 4096, 1024


class Inks(enum.IntEnum):
    NONE = 0
    PLAIN = 1
    INVERTED = 2
    """0 is full ink."""


def inks_of(found: ImageInfo) -> Inks:
    """Like Pillow, it takes every JPEG file to have Adobe's polarity. So has what was transcoded from one."""
    was_jpeg = any(box.type == "uuid" and box.data.startswith(UPSAMPLING_UUID) for box in found.boxes)
    if found.channels < 4 or found.signed:
        return Inks.NONE
    if found.format == "jpeg" or found.colour_space == "YCCK" or was_jpeg:
        return Inks.INVERTED
    return Inks.PLAIN if found.photometric == "CMYK" else Inks.NONE


@ib.struct
class _Print(Record):
    """A CMYK image in a buffer of samples."""

    start: int
    pixels: int
    channels: int
    white: ib.u32
    """The greatest sample."""
    is_inverted: bool


@ib.kernel
def _to_rgba(samples: ib.Array, prints: ib.Array) -> None:
    """Axis 0 of the grid is the image, and axis 1 shares out its pixels. A fifth channel is alpha."""
    image = prints[ib.block_id(0)].copy()
    white, first = ib.u64(image.white), ib.block_id(1) * ib.block_size() + ib.thread_id()
    for index in range(first, image.pixels, ib.grid_size(1) * ib.block_size()):
        pixel = samples[image.start + index * image.channels :][: image.channels]
        inks = tuple(white - ib.u64(pixel[c]) if image.is_inverted else ib.u64(pixel[c]) for c in range(4))
        light = white - inks[3]
        for c in ib.unroll(range(3)):
            pixel[c] = light - (inks[c] * light + white // 2) // white
        pixel[3] = ib.u64(pixel[4]) if image.channels > 4 else white


def convert(
    uploader: Uploader, samples: ib.Array, starts: ib.Array, shapes: ib.Array, inks: ib.Array, threads: int
) -> None:
    """Make the CMYK images among these RGB with alpha, in place."""
    prints = np.zeros(len(inks), _Print.dtype)
    prints["start"], prints["pixels"] = starts, shapes["height"] * shapes["width"]
    prints["channels"], prints["white"] = shapes["channels"], (1 << shapes["bits"]) - 1
    prints["is_inverted"] = inks == Inks.INVERTED
    prints = prints[inks != Inks.NONE]
    blocks = min(-(-int(prints["pixels"].max()) // _PIXELS_EACH), _MOST_BLOCKS)
    _to_rgba[(len(prints), blocks), threads](samples, uploader.upload(prints))
