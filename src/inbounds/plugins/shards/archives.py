"""The bytes of a tar archive, in order: from a local file, from any other source, or decompressed."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from typing import Any

import numpy as np

import inbounds as ib
from inbounds.batching.errors import DecodeError
from inbounds.image.io.files import FileVersion, read_error
from inbounds.image.io.source import ByteSource

PART_BYTES = 32 << 20
"""How much of an archive is read at once. The extended headers of one member must fit in it."""

_COMPRESSIONS: dict[bytes, Any] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
_SIGNATURE_BYTES = 10
_STEP_BYTES = 1 << 20


class StoredArchive(io.RawIOBase):
    """An archive that is not compressed. With `version`, it is a local file, which many threads read."""

    error: DecodeError | None = None
    """Why the bytes have ended early, if the archive knows."""

    def __init__(self, source: ByteSource, version: FileVersion | None) -> None:
        self._source, self._position, self.version = source, 0, version
        self._file = ib.Files([str(source.path)], [version]) if version else None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill as much of the buffer as the archive can."""
        start, count = self._position, self.skip(len(buffer))
        if self._file is None:
            self._source.read_into(memoryview(buffer)[:count], start)
            self._source.check_unchanged()
        elif code := self._file.read_into(np.frombuffer(buffer, np.uint8), 0, None, start, count)[0]:
            raise read_error(code, str(self._source.name))
        return count

    def skip(self, count: int) -> int:
        """Pass over some bytes, and return how many there were."""
        count = min(count, self._source.size - self._position)
        self._position += count
        return count


class CompressedArchive:
    """It has the methods of `StoredArchive`. The bytes before any damage are still given."""

    version = None

    def __init__(self, file: Any) -> None:
        self._file = file
        self.error: DecodeError | None = None

    def readinto(self, buffer: Any) -> int:
        view, count = memoryview(buffer), 0
        while data := self._read(len(view) - count):
            view[count : count + len(data)] = data
            count += len(data)
        return count

    def skip(self, count: int) -> int:
        left = count
        while data := self._read(left):
            left -= len(data)
        return count - left

    def _read(self, most: int) -> bytes:
        try:
            return self._file.read1(min(most, _STEP_BYTES)) if most and not self.error else b""
        except EOFError:
            self.error = DecodeError("truncated", "the shard's compressed data are cut short", None)
        except (OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):  # It comes from the source, and not from the decompressor.
                raise
            self.error = DecodeError("damaged", f"the shard cannot be decompressed: {error}", None)
        return b""


Archive = StoredArchive | CompressedArchive


def open_archive(source: ByteSource, version: FileVersion | None) -> Archive:
    """Tell from its first bytes whether an archive is compressed. `version` is that of a local file."""
    stored, head = StoredArchive(source, version), source.read(0, _SIGNATURE_BYTES)
    for signature, decompressing in _COMPRESSIONS.items():
        if re.match(signature, head):
            return CompressedArchive(decompressing(io.BufferedReader(stored, min(PART_BYTES, source.size))))
    return stored
