"""The public functions that make files of pixels."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, TypeAlias

from inbounds.image.codecs.jpeg.encoder import batch as jpeg
from inbounds.image.codecs.jpeg.encoder.options import as_jpeg_options
from inbounds.image.codecs.jpeg2000.encoder.batch import encode_images
from inbounds.image.codecs.jpeg2000.encoder.options import as_jpeg2000_options
from inbounds.image.core import arguments
from inbounds.image.core.encoder_input import MAX_BITS, ImageGroup, group_images
from inbounds.image.core.oom import halve_on_oom, releases_on_oom

Format: TypeAlias = Literal["htj2k", "j2k", "jpeg"]

_ENCODERS: dict[str, Callable[[dict[str, Any]], Callable[[ImageGroup], list[bytes]]]] = {
    "htj2k": lambda options: partial(encode_images, as_jpeg2000_options(options, is_ht=True)),
    "j2k": lambda options: partial(encode_images, as_jpeg2000_options(options, is_ht=False)),
    "jpeg": lambda options: partial(jpeg.encode_images, as_jpeg_options(options)),
}
"""For each format, what checks its options and gives the function that encodes with them."""


def encode(pixels: Any, format: Format, *, bits: int | None = None, **options: Any) -> bytes:
    """An array of shape (H, W) or (H, W, C) as a file, encoded on the device that holds it."""
    return _encode([pixels], format, bits, options, numbered=False)[0]


def encode_batch(
    images: Iterable[Any], format: Format, *, bits: int | None = None, **options: Any
) -> list[bytes]:
    """What `encode` gives for each image. `images` may also be one array, (N, H, W) or (N, H, W, C)."""
    if isinstance(images, bytes | bytearray | str | os.PathLike):
        raise TypeError(f"encode_batch takes arrays of pixels, not {type(images).__name__}")
    return _encode(images if hasattr(images, "shape") else list(images), format, bits, options, numbered=True)


@releases_on_oom
def _encode(
    images: Any, format: str, bits: int | None, options: dict[str, Any], numbered: bool
) -> list[bytes]:
    arguments.one_of("format", format, _ENCODERS)
    if bits is not None and (bits := arguments.at_least("bits", bits, 1)) > MAX_BITS:
        raise ValueError(f"bits must be at most {MAX_BITS}, not {bits}")
    encoder, files = _ENCODERS[format](options), dict[int, bytes]()

    def encode_part(group: ImageGroup, part: slice) -> None:
        pictures = group.part(part)
        files.update(zip(pictures.indices.tolist(), encoder(pictures), strict=True))

    for group in list(group_images(images, bits, numbered)):
        halve_on_oom(len(group.indices), partial(encode_part, group))
    return [files[index] for index in range(len(files))]
