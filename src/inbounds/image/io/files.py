"""Opens and reads regular files by their paths.

No file is mapped into memory, so one that is rewritten during a read gives an error and not a crash.
"""

import ctypes
import errno
import io
import os
import stat
from typing import TypeAlias

from inbounds.image.io.urls import redact, resembles_url

FileVersion: TypeAlias = tuple[int, int, int]
"""A file's size, time of last write and inode, which together show whether it has changed.

The numbers wrap to 64 signed bits, as in a row of `ib.Files.versions`.
"""

MAX_READ_BYTES = 1 << 30
"""A longer read is split, since one system call returns less than 2 GiB."""

_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOCTTY", "O_BINARY"))


class FileChangedError(OSError):
    """A file was written to, replaced or removed between two reads."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(errno.ESTALE, "The file changed while it was being read", os.fspath(path))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self.filename,)


def read_error(code: int, path: str | os.PathLike[str]) -> OSError:
    """Return the error for an errno as `ib.Files` gives it."""
    if code == errno.ESTALE:
        return FileChangedError(path)
    if code == errno.ESPIPE:
        return OSError(errno.EINVAL, "Not a regular file, but a pipe or a device", os.fspath(path))
    if resembles_url(name := os.fsdecode(path)):
        hint = "This was taken for a local path, since a URL must be a str that starts with its scheme"
        return OSError(int(code), f"{os.strerror(code)}. {hint}", redact(name))
    return OSError(int(code), os.strerror(code), os.fspath(path))


def open_descriptor(path: str | os.PathLike[str]) -> tuple[int, FileVersion]:
    """Open a regular file for reading. A pipe or a device could block for ever, so it is an OSError."""
    try:
        descriptor = os.open(path, _FLAGS)
    except OSError as error:  # It is not chained, since its path may be a URL with a secret.
        code = error.errno or errno.EIO
    else:
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode):
            return descriptor, _version(status)
        os.close(descriptor)
        code = errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.ESPIPE
    raise read_error(code, path)


def open_regular(path: str | os.PathLike[str]) -> io.FileIO:
    """Open a regular file as an unbuffered file object."""
    descriptor, _ = open_descriptor(path)
    return io.FileIO(path, opener=lambda name, flags: descriptor)


def version_of(file: int | io.IOBase) -> FileVersion:
    """Return the current version of an open file or of a descriptor."""
    return _version(os.fstat(file if isinstance(file, int) else file.fileno()))


def _version(status: os.stat_result) -> FileVersion:
    return status.st_size, ctypes.c_int64(status.st_mtime_ns).value, ctypes.c_int64(status.st_ino).value


def read_file(path: str | os.PathLike[str]) -> bytes:
    """Return the whole of a regular file."""
    descriptor, version = open_descriptor(path)
    try:
        return read_descriptor(descriptor, version, path)
    finally:
        os.close(descriptor)


def read_descriptor(descriptor: int, version: FileVersion, path: str | os.PathLike[str]) -> bytes:
    """Return the whole of a file that `open_descriptor` has just opened, whatever size it states."""
    size = version[0]
    data = os.read(descriptor, size + 1) if size < MAX_READ_BYTES else b""
    if len(data) != size:
        data += io.FileIO(descriptor, closefd=False).readall()
    if version_of(descriptor) != version:
        raise FileChangedError(path)
    return data
