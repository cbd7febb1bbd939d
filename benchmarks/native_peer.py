"""Times nvJPEG2000 and nvJPEG called from native threads, which is often faster than through nvImageCodec.

It needs nvcc and the wheels nvidia-nvjpeg2k-cu13 and nvidia-nvjpeg. The outputs are allocated before the
clock starts, which favours the peer: our own times include that.
"""

import contextlib
import ctypes
import functools
import itertools
import math
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from measure import median_seconds
from pictures import Picture

import inbounds as ib

Setting = tuple[int, int]

JPEG2000_SETTINGS = ((4, 8), (8, 2), (8, 8), (16, 2), (16, 4), (16, 8))
"""The threads, and the CUDA streams of each."""
JPEG_THREADS = (1, 4, 8, 16)
HOST_HUFFMAN, GPU_HUFFMAN, ENGINES = 1, 2, 3
"""nvJPEG's back ends, by where they decode the entropy-coded data. The engines refuse progressive files."""
_LONG_BATCH, _SLOW_SECONDS = 128, 0.05


@functools.cache
def _library() -> ctypes.CDLL:
    import nvidia

    def find(pattern: str) -> Path:
        return next(path for root in nvidia.__path__ for path in Path(root).glob(pattern))

    headers = find("nvjpeg2k/include/nvjpeg2k.h"), find("cu13/include/nvjpeg.h")
    for pattern in "nvjpeg2k/lib/libnvjpeg2k.so.*", "cu13/lib/libnvjpeg.so.*":
        ctypes.CDLL(find(pattern), ctypes.RTLD_GLOBAL)
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder, "native_peer.so"), Path(__file__).with_suffix(".cpp")
        flags = ["-O2", "-shared", "-Xcompiler=-fPIC,-fopenmp", *(f"-I{path.parent}" for path in headers)]
        subprocess.check_call(["nvcc", *flags, source, "-lgomp", "-o", built])
        library = ctypes.CDLL(built)
    library.open_jpeg.restype = library.open_jpeg2000.restype = ctypes.c_void_p
    library.decode.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int
    library.close_decoder.argtypes = (ctypes.c_void_p,)
    return library


class _Refused(Exception):
    """The library returned an error, as nvJPEG's engines do for long batches from many threads."""


class NativePeer:
    """Decodes one batch of files, whose pixels have the shapes and types of `originals`, into `outputs`."""

    def __init__(
        self,
        files: list[bytes],
        originals: list[Picture],
        is_jpeg: bool,
        backends: tuple[int, ...] = (GPU_HUFFMAN, ENGINES),
    ) -> None:
        self._open = _library().open_jpeg if is_jpeg else _library().open_jpeg2000
        jpeg_settings = tuple(itertools.product(JPEG_THREADS, backends))
        self._settings = jpeg_settings if is_jpeg else JPEG2000_SETTINGS
        self._usual = (8, backends[0]) if is_jpeg else (16, 4)
        self._files = [np.frombuffer(file, np.uint8) for file in files]
        self._originals = originals
        self._allocate()

    def _allocate(self) -> None:
        self.outputs = [ib.zeros(each.shape, each.dtype, "cuda") for each in self._originals]
        rows = [
            (file.ctypes.data, len(file), output.__cuda_array_interface__["data"][0], *_layout(original))
            for file, output, original in zip(self._files, self.outputs, self._originals, strict=True)
        ]
        self._images = np.array(rows, np.uint64)  # A row is the C++ struct `Image`.

    @contextlib.contextmanager
    def _decoder(self, setting: Setting) -> Iterator[Callable[[int], None]]:
        """Gives a function that decodes the first so many files."""
        library, decoder = _library(), self._open(*setting)

        def decode(count: int) -> None:
            if library.decode(decoder, self._images.ctypes.data, count):
                raise _Refused

        try:
            yield decode
        finally:
            library.close_decoder(decoder)

    def seconds(self, setting: Setting, count: int, runs: int) -> float:
        """The time for the first `count` files. It is infinite if the library refuses the setting."""
        try:
            with self._decoder(setting) as decode:
                return median_seconds(functools.partial(decode, count), runs)
        except _Refused:
            print(f"the native peer refused {count} files with the setting {setting}", flush=True)
            return math.inf

    def best(self) -> tuple[float, Setting]:
        """The batch's time at the best setting. A quarter of a long, slow batch chooses the setting."""
        whole = len(self._files)
        is_slow = whole > _LONG_BATCH and self.seconds(self._usual, whole // 4, 1) > _SLOW_SECONDS
        count, runs = (whole // 4, 1) if is_slow else (whole, 2)
        setting = min(self._settings, key=lambda setting: self.seconds(setting, count, runs))
        self._allocate()  # The outputs then show what this setting alone has written.
        return self.seconds(setting, whole, 3 if is_slow else 7), setting


def _layout(picture: Picture) -> tuple[int, int, int]:
    """The bytes of a row, the channels, and the bytes of a sample."""
    return picture[0].nbytes, picture[0, 0].size, picture.itemsize
