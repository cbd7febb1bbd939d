"""Calls nvTIFF's decoder. It needs the wheel nvidia-nvtiff-cu13, of release 0.8.

The decoder and the output are made before the clock starts, which favours the peer.
"""

import ctypes
from typing import Any

from nvcomp_peer import device_address, nvidia_library

import inbounds as ib


class _Image(ctypes.Structure):
    _fields_ = [
        ("plane_data", ctypes.POINTER(ctypes.c_void_p)),
        ("plane_pitch_bytes", ctypes.POINTER(ctypes.c_size_t)),
        ("num_planes", ctypes.c_uint32),
    ]


class NvtiffPeer:
    """Decodes a TIFF file in host memory, whose samples are bytes, into `out`."""

    def __init__(self, file: ib.Array, shape: tuple[int, ...]) -> None:
        self._library, self._file = nvidia_library("nvtiff/lib/libnvtiff.so.0"), file
        self.out = ib.zeros(shape, "u1", "cuda")
        address, pitch = ctypes.c_void_p(device_address(self.out)), ctypes.c_size_t(self.out.size // shape[0])
        self._image = _Image(ctypes.pointer(address), ctypes.pointer(pitch), 1)
        self._decoder, self._parameters = ctypes.c_void_p(), ctypes.c_void_p()
        self._call("DecoderCreateSimple", ctypes.byref(self._decoder), None)
        self._call("DecodeParamsCreate", ctypes.byref(self._parameters))

    def _call(self, name: str, *arguments: Any) -> None:
        status = self._library[f"nvtiff{name}"](*arguments)
        assert status == 0, f"nvtiff{name} gave the status {status}"

    def run(self) -> None:
        """Parse the file, decode it, and wait for the pixels."""
        data, stream = ctypes.c_void_p(self._file.ctypes.data), ctypes.c_void_p()
        self._call("StreamOpen", data, ctypes.c_size_t(len(self._file)), ctypes.byref(stream))
        self._call("Decode", stream, self._decoder, self._parameters, ctypes.byref(self._image), None)
        ib.synchronize()
        self._call("StreamClose", stream)

    def close(self) -> None:
        self._call("DecodeParamsDestroy", self._parameters)
        self._call("DecoderDestroy", self._decoder, None)
