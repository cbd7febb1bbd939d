"""Compiles the codecs' kernels ahead of their first use."""

from collections.abc import Iterable
from importlib import resources

import numpy as np

import inbounds as ib
from inbounds import compression
from inbounds.batching.validation import some_of
from inbounds.image.api import decode, decode_batch, info
from inbounds.image.core import registry
from inbounds.image.encoding import encode
from inbounds.image.transcoding.api import transcode

_CONTAINED_FORMATS = {
    "tiff-deflate": "zlib",
    "tiff-lzw": "lzw",
    "tiff-packbits": "packbits",
    "tiff-zstd": "zstd",
    "dicom-rle": "packbits",
}
"""The formats that exist only inside a container, each with the codec of its streams."""
_STREAM_CODECS = {"png": "zlib", **_CONTAINED_FORMATS}


def warm(device: str = "cpu", formats: Iterable[str] | None = None) -> None:
    """Compile the kernels that ordinary files need on a device, so that the cache has them.

    It decodes, encodes and transcodes a small picture of each kind. For HTJ2K and Part 1 that is lossless
    and lossy, with 8-bit grey, 8-bit RGB and 16-bit grey samples; for JPEG, baseline and progressive in
    8-bit grey, 4:4:4, 4:2:2 and 4:2:0, and lossless in 16-bit grey; for PNG, RGB and palettes; for JPEG-LS
    and RLE, grey and RGB; for TIFF, RGB, 16-bit grey and floats. Other kernels are compiled when a file first
    needs them.

    `formats` are by default "jpeg", "htj2k", "j2k", "jpegls" and "png". The others are "tiff-deflate",
    "tiff-lzw", "tiff-packbits", "tiff-zstd" and "dicom-rle".
    """
    names = _file_formats() if formats is None else some_of("formats", formats, format_names())
    for name in names:
        if name in _CONTAINED_FORMATS:
            for data in _samples("container_samples", name):
                decode(data, device)
        else:
            for data in _samples("samples", name):
                _use_picture(data, device)
    compression.warm(device, [_STREAM_CODECS[name] for name in names if name in _STREAM_CODECS])


def format_names() -> list[str]:
    """Return the names that `warm` takes."""
    return [*_file_formats(), *_CONTAINED_FORMATS]


def _file_formats() -> list[str]:
    return [each.name for codec in registry.CODECS if codec.signatures for each in codec.formats]


def _samples(folder: str, format: str) -> list[bytes]:
    files = resources.files("inbounds.image").joinpath(folder).iterdir()
    return [each.read_bytes() for each in files if each.name.startswith(f"{format}-")]


def _use_picture(data: bytes, device: str) -> None:
    found, pixels = info(data), decode(data, device)
    decode(data, device, partial=True)
    # The GPU takes serial work only when the host has enough to do.
    if found.progression == "progressive" or found.format == "jpegls":
        decode_batch([data] * 64 * ib.settings.cpu_threads, device)
    elif found.format == "png":
        for partial in False, True:
            decode_batch([data] * 2, device, partial=partial)
    if registry.codec_for_format(found.format).transcoder:
        transcode(data, "htj2k", device)
    format = registry.formats()[found.format]
    if format.encoder and found.bits <= format.max_bits:
        # A flat image would skip some of the encoder's kernels.
        pixels = ib.to_device(np.resize(np.arange(99, dtype=pixels.dtype), pixels.shape), device)
        encode(pixels, format.name, **({} if found.reversible else format.lossy_options))
