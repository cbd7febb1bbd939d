"""Decompresses batches of byte streams on the CPU or a GPU."""

from inbounds.batching.errors import DecodeError
from inbounds.batching.limits import Limits
from inbounds.compression.api import decompress
from inbounds.compression.precompile import warm

__all__ = ["DecodeError", "Limits", "decompress", "warm"]
