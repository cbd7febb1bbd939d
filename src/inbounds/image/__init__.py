"""Decodes HTJ2K images on the CPU or the GPU, a batch at a time."""

from inbounds.image.api import decode, decode_batch, decode_components, info
from inbounds.image.errors import DecodeError
from inbounds.image.metadata import ComponentInfo, ImageInfo

__all__ = ["ComponentInfo", "DecodeError", "ImageInfo", "decode", "decode_batch", "decode_components", "info"]
