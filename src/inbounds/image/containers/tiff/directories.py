"""Has tifffile read a file's directories: each one once, and no more bytes of them than the limits allow."""

import contextlib
import io
import itertools
import os
from collections.abc import Iterator
from typing import Any

from inbounds.image.containers.tiff.source import TileSource
from inbounds.image.core.lazy_import import load
from inbounds.image.errors import DecodeError
from inbounds.image.limits import Limits

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEADER_BYTES = 8
_MEMORY_PER_BYTE = 32  # tifffile makes a Python object of every number.
_ALWAYS_ALLOWED = 32 << 20
_REREADS, _SPARE_BYTES = 4, 1 << 18  # Directories may share values, such as their JPEG tables.


class _Overrun(BaseException):
    """Stops tifffile, which logs an ordinary exception and goes on."""


class _MeteredFile(io.RawIOBase):
    """A file that gives only so many bytes in all."""

    def __init__(self, source: TileSource, allowed: int) -> None:
        self._source, self._left, self._at = source, allowed, 0

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = int(offset) + (0, self._at, self._source.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        available = max(self._source.size - self._at, 0) if self._at >= 0 else 0
        size = available if size < 0 else min(int(size), available)
        self._left -= size
        if self._left < 0:
            raise _Overrun
        data = self._source.seek_and_read(self._at, size) if size else b""
        self._at += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


class Directories:
    """The main chain of a file's directories, as tifffile's pages."""

    def __init__(self, tiff: Any) -> None:
        self.tiff, self.has_loop = tiff, False
        self.pages: list[Any] = []
        self._tifffile, seen = load("tifffile"), set()
        tiff.pages.cache = True
        # As in libtiff, the chain ends where it comes back on itself or leads to no directory.
        with contextlib.suppress(IndexError, self._tifffile.TiffFileError):
            for page in map(tiff.pages.__getitem__, itertools.count()):
                if page.offset in seen:
                    self.has_loop = True
                    break
                seen.add(page.offset)
                self.pages.append(page)

    def children(self, page: Any) -> list[Any]:
        """Those of a page's SubIFDs that are there and have an image."""
        found = []
        for number, offset in enumerate(dict.fromkeys(page.subifds or ())):
            if _HEADER_BYTES <= offset < self.tiff.filehandle.size and offset != page.offset:
                self.tiff.filehandle.seek(offset)
                with contextlib.suppress(self._tifffile.TiffFileError):
                    found.append(self._tifffile.TiffPage(self.tiff, (page.index, number)))
        return [child for child in found if child.shape]


@contextlib.contextmanager
def read_directories(source: TileSource, limits: Limits) -> Iterator[Directories]:
    """tifffile reads values when they are used, so whatever goes wrong in the block becomes a DecodeError."""
    tifffile = load("tifffile")
    if (start := source.seek_and_read(0, 4)) not in _SIGNATURES:
        if not start:
            raise source.error("truncated", "the input is empty")
        raise source.error("unsupported", "this is not a TIFF file")
    possible = _REREADS * source.size + _SPARE_BYTES
    allowed = max(limits.decoded_bytes // _MEMORY_PER_BYTE, _ALWAYS_ALLOWED)
    file, name = _MeteredFile(source, min(possible, allowed)), os.path.basename(source.name or "") or None
    try:
        with tifffile.TiffFile(file, name=name, _multifile=False, is_lsm=False, is_scanimage=False) as tiff:
            yield Directories(tiff)
    except _Overrun:
        if possible < allowed:
            raise source.error("damaged", "its directories hold more bytes than the file has") from None
        cause = f"its directories are too large: the limit of {limits.decoded_bytes:,} decoded bytes allows"
        raise source.error("unsupported", f"{cause} {allowed:,} bytes of them") from None
    except (DecodeError, OSError, MemoryError):
        raise
    except Exception as error:  # tifffile has no one error for damage.
        source.check_unchanged()
        raise source.error("damaged", f"its directories cannot be read: {error!s:.200}") from error
    source.check_unchanged()
