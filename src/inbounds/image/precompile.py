"""Compiles the codecs' kernels ahead of their first use."""

from importlib import resources

import numpy as np

import inbounds as ib
from inbounds.image.api import decode, decode_batch, info
from inbounds.image.core import registry
from inbounds.image.encoding import encode
from inbounds.image.transcoding.api import transcode


def warm(device: str = "cpu") -> None:
    """Compile the kernels that ordinary files need on a device, so that the cache has them.

    It decodes, encodes and transcodes a small picture of each kind. For HTJ2K and Part 1 that is lossless
    and lossy, with 8-bit grey, 8-bit RGB and 16-bit grey samples; for JPEG, baseline and progressive in
    8-bit grey, 4:4:4, 4:2:2 and 4:2:0, and lossless in 16-bit grey; for PNG, RGB and an interlaced palette;
    for JPEG-LS, grey and RGB. Other kernels are compiled when a file first needs them.
    """
    for sample in resources.files("inbounds.image").joinpath("samples").iterdir():
        data = sample.read_bytes()
        found, pixels = info(data), decode(data, device)
        decode(data, device, partial=True)
        # The GPU takes serial work only when the host has enough to do.
        if found.progression == "progressive" or found.format == "jpegls":
            decode_batch([data] * 64 * ib.settings.cpu_threads, device)
        if registry.codec_for_format(found.format).transcoder:
            transcode(data, "htj2k", device)
        format = registry.formats()[found.format]
        if format.encoder and found.bits <= format.max_bits:
            # A flat image would skip some of the encoder's kernels.
            pixels = ib.to_device(np.resize(np.arange(99, dtype=pixels.dtype), pixels.shape), device)
            encode(pixels, format.name, **({} if found.reversible else format.lossy_options))
