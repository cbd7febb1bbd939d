"""The public functions that encode images."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from inbounds.batching import validation
from inbounds.batching.lazy_import import load
from inbounds.batching.oom import halve_on_oom, releases_on_oom
from inbounds.image.core import registry
from inbounds.image.core.encoder_input import MAX_BITS, ImageGroup, group_images


def encode(pixels: Any, format: str, *, bits: int | None = None, **options: Any) -> bytes:
    """Encode an array of shape (H, W) or (H, W, C) as "htj2k", "j2k" or "jpeg", on its own device."""
    return _encode([pixels], format, bits, options, numbered=False)[0]


def encode_batch(
    images: Iterable[Any], format: str, *, bits: int | None = None, **options: Any
) -> list[bytes]:
    """Encode each image as `encode` does. `images` may also be one array, (N, H, W) or (N, H, W, C)."""
    if isinstance(images, bytes | bytearray | str | os.PathLike):
        raise TypeError(f"encode_batch takes arrays of pixels, not {type(images).__name__}")
    return _encode(images if hasattr(images, "shape") else list(images), format, bits, options, numbered=True)


@releases_on_oom
def _encode(
    images: Any, format: str, bits: int | None, options: dict[str, Any], numbered: bool
) -> list[bytes]:
    encoders = registry.encoders()
    validation.one_of("format", format, encoders)
    if bits is not None and (bits := validation.at_least("bits", bits, 1)) > MAX_BITS:
        raise ValueError(f"bits must be at most {MAX_BITS}, not {bits}")
    encoder, files = load(encoders[format])(options), dict[int, bytes]()

    def encode_part(group: ImageGroup, part: slice) -> None:
        some = group.part(part)
        files.update(zip(some.indices.tolist(), encoder(some), strict=True))

    for group in list(group_images(images, bits, numbered)):
        halve_on_oom(len(group.indices), partial(encode_part, group))
    return [files[index] for index in range(len(files))]
