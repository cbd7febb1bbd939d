"""What the ways of reaching a remote file have in common."""

import mmap
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import IO, Any, TypeVar

from inbounds.image.io.files import FileChangedError
from inbounds.image.io.remote.retries import ReplyError, retry
from inbounds.image.io.urls import Url, redact

T = TypeVar("T")

MAX_COPY_BYTES = 4 << 30
"""The largest file that is downloaded whole because it cannot be read in ranges."""
_MAX_MEMORY_BYTES = 32 << 20


class RemoteFile(ABC):
    """One version of a file at a URL. Its coroutines run on the network's loop, in any process."""

    def __init__(self, url: Url) -> None:
        self.url, self.name, self.size = url, redact(url), -1
        self.head: bytes | mmap.mmap = b""
        """The file's first bytes, which are all of them if it cannot be read in ranges."""
        self.version: tuple[Any, ...] = ()
        """The size, and the tags or the times, that it had when it was opened."""

    @abstractmethod
    async def open(self, head_bytes: int) -> None:
        """Find the size and the version, and fetch about so much as `head`. A folder is an OSError."""

    @abstractmethod
    async def read_into(self, buffer: memoryview, offset: int) -> None:
        """Fill a buffer from a range within the file. It is valid once `check_unchanged` has passed."""

    @abstractmethod
    async def list_files(self, is_recursive: bool) -> list[str]:
        """Return the URL of each file in this folder, without those whose names start with a dot."""

    @property
    def is_checked(self) -> bool:
        """Whether all that has been read is known to be of one version."""
        return True

    async def check_unchanged(self) -> None:  # noqa: B027
        """Raise FileChangedError if what has been read may be of two versions."""

    async def _retry(self, request: Callable[[], Awaitable[T]]) -> T:
        try:
            return await retry(request, self.url, self.url.storage.options)
        except FileNotFoundError:
            if self.size < 0:
                raise
        raise FileChangedError(self.name)


class LocalCopy:
    """Collects a file that cannot be read in ranges: in memory, or if it is large in a temporary file."""

    def __init__(self, reason: str, expected: int | None) -> None:
        self._reason, self._size, self._chunks = reason, 0, list[bytes]()
        self._file: IO[bytes] | None = None
        self._check_size(expected or 0)

    def _check_size(self, size: int) -> None:
        if size > MAX_COPY_BYTES:
            limit = f"more than the {MAX_COPY_BYTES:,} bytes that are fetched whole"
            raise ReplyError(f"{self._reason}, and the file has {limit}; download it first")

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._check_size(self._size)
        self._chunks.append(chunk)
        if self._size > _MAX_MEMORY_BYTES:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.writelines(self._chunks)
            self._chunks.clear()

    def contents(self) -> bytes | mmap.mmap:
        if not self._file:
            return b"".join(self._chunks)
        self._file.flush()
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def close(self) -> None:
        if self._file:
            self._file.close()
