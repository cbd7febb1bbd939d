"""Calls nvCOMP's batched decompressors. It needs the wheel nvidia-libnvcomp-cu13, of release 6.

The outputs, the tables and the scratch memory are made before the clock starts, which favours the peer.
"""

import ctypes
import functools
from pathlib import Path
from typing import Any

import numpy as np

import inbounds as ib

_NAMES = {"deflate": "Deflate", "zstd": "Zstd", "lz4-block": "LZ4"}


class _DefaultOptions(ctypes.Structure):
    _fields_ = [("zeros", ctypes.c_char * 64)]


def nvidia_library(pattern: str) -> ctypes.CDLL:
    import nvidia

    return ctypes.CDLL(next(path for root in nvidia.__path__ for path in Path(root).glob(pattern)))


def device_address(array: ib.Array) -> int:
    return int(array.__cuda_array_interface__["data"][0])


@functools.cache
def _function(codec: str, suffix: str) -> Any:
    return nvidia_library("libnvcomp/lib64/libnvcomp.so.6")[f"nvcompBatched{_NAMES[codec]}Decompress{suffix}"]


class NvcompPeer:
    """Decompresses streams in pinned memory, which all give `size` bytes, into the rows of `out`."""

    def __init__(self, codec: str, streams: ib.Slices, size: int) -> None:
        count, needed, as_size = len(streams), ctypes.c_size_t(), ctypes.c_size_t
        self._host, self._decompress = streams.buffer, _function(codec, "Async")
        self._data = ib.empty(len(self._host), np.uint8, "cuda")
        self.out = ib.zeros((count, size), np.uint8, "cuda")
        arguments = (
            as_size(count),
            as_size(size),
            _DefaultOptions(),
            ctypes.byref(needed),
            as_size(count * size),
        )
        assert _function(codec, "GetTempSize")(*arguments, None) == 0
        columns = (
            device_address(self._data) + streams.starts,
            streams.lengths,
            np.full(count, size),
            np.zeros(count, np.int64),
            np.zeros(needed.value + 1, np.uint8),
            device_address(self.out) + size * np.arange(count),
            np.zeros(count, np.int32),
        )
        self._arrays = [ib.to_device(each, "cuda") for each in columns]
        *inputs, scratch, targets, statuses = (ctypes.c_void_p(device_address(each)) for each in self._arrays)
        self._arguments = *inputs, as_size(count), scratch, needed, targets, _DefaultOptions(), statuses, None

    def run(self) -> None:
        """Queue the upload and the decoding on the default stream."""
        ib.copy(self._data, self._host, wait=False)
        assert self._decompress(*self._arguments) == 0
