"""Compiling the codecs ahead of their first use."""

from importlib import resources

from inbounds.image.api import decode


def warm(device: str = "cpu") -> None:
    """Compile the kernels that ordinary files need on a device, so that the cache has them.

    It decodes a flat 64 x 64 picture of each kind: HTJ2K and Part 1, lossless and lossy, with 8-bit grey,
    8-bit RGB and 16-bit grey samples. Kernels for rarer features are compiled when a file first needs them.
    """
    for sample in resources.files("inbounds.image").joinpath("samples").iterdir():
        decode(sample.read_bytes(), device)
