"""The bytes of a tar archive, in order: from a local file, from any other source, or decompressed."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from typing import Any

import numpy as np

from inbounds.batching.errors import DecodeError
from inbounds.image.io.source import ByteSource, FileSource

PART_BYTES, LOCAL_PART_BYTES = 32 << 20, 256 << 20
"""How much of an archive is read at once. The extended headers of one member must fit in it.

Each part costs some Python, in each batch that draws on it too, so a quick source has larger ones.
"""

_COMPRESSIONS: dict[bytes, Any] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
_SIGNATURE_BYTES = 10
_STEP_BYTES = 1 << 20


class StoredArchive(io.RawIOBase):
    """An archive that is not compressed. A local file is read by many threads."""

    error: DecodeError | None = None
    """Why the bytes have ended early, if the archive knows."""

    def __init__(self, source: ByteSource) -> None:
        self._source, self._left = source, source.size

    @property
    def part_bytes(self) -> int:
        """How many bytes to ask for next. A spare one shows the end of the archive."""
        return min(self._left + 1, LOCAL_PART_BYTES if isinstance(self._source, FileSource) else PART_BYTES)

    @property
    def progress(self) -> float:
        """The fraction of the source that has been passed."""
        return self.tell() / max(self._source.size, 1)

    def tell(self) -> int:
        return self._source.size - self._left

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill as much of the buffer as the archive can."""
        start, count = self.tell(), self.skip(len(buffer))
        if isinstance(self._source, FileSource):
            self._source.read_ranges_into(np.frombuffer(buffer, np.uint8), *np.array([[0], [start], [count]]))
        else:
            self._source.read_into(memoryview(buffer)[:count], start)
            self._source.check_unchanged()
        return count

    def skip(self, count: int) -> int:
        """Pass over some bytes, and return how many there were."""
        count = min(count, self._left)
        self._left -= count
        return count


class CompressedArchive:
    """It has the methods of `StoredArchive`. The bytes before any damage are still given."""

    def __init__(self, stored: StoredArchive, size: int, decompressing: Any) -> None:
        self._buffered, self._size = io.BufferedReader(stored, min(PART_BYTES, size)), size
        self._file, self.part_bytes = decompressing(self._buffered), PART_BYTES
        self.error: DecodeError | None = None

    @property
    def progress(self) -> float:
        """It never reaches 1, since a few last bytes may hold any amount."""
        return self._buffered.tell() / (self._size + 1)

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


def open_archive(source: ByteSource) -> Archive:
    """Tell from its first bytes whether an archive is compressed."""
    stored, head = StoredArchive(source), source.read(0, _SIGNATURE_BYTES)
    for signature, decompressing in _COMPRESSIONS.items():
        if re.match(signature, head):
            return CompressedArchive(stored, source.size, decompressing)
    return stored
