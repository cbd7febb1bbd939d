"""Reads files by their paths. Nothing is mapped, so a file that is rewritten meanwhile is only an error."""

import errno
import io
import os
import stat

_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOCTTY", "O_BINARY"))


class FileChangedError(OSError):
    """A file was written to, replaced or removed between two reads."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(errno.ESTALE, "The file changed while it was being read", os.fspath(path))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self.filename,)


def open_regular(path: str | os.PathLike[str]) -> io.FileIO:
    """Open a file for unbuffered reading. A pipe or a device could block for ever, so it is an OSError."""
    descriptor, _ = _open(path)
    return io.FileIO(path, opener=lambda name, flags: descriptor)


def _open(path: str | os.PathLike[str]) -> tuple[int, os.stat_result]:
    descriptor = os.open(path, _FLAGS)
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode):
        return descriptor, status
    os.close(descriptor)
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    raise OSError(errno.EINVAL, "Not a regular file, but a pipe or a device", os.fspath(path))


def version_of(file: io.FileIO) -> tuple[int, int, int]:
    """The size, the time of the last write and the inode, which together tell whether a file has changed."""
    return _version(os.fstat(file.fileno()))


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ino


def read_file(path: str | os.PathLike[str]) -> bytes:
    """The whole of a regular file, in few system calls, since each hands the GIL to another thread."""
    descriptor, status = _open(path)
    try:
        data = os.read(descriptor, status.st_size + 1)
        if len(data) != status.st_size:
            data += io.FileIO(descriptor, closefd=False).readall()
        if _version(os.fstat(descriptor)) != _version(status):
            raise FileChangedError(path)
        return data
    finally:
        os.close(descriptor)


def read_whole(file: io.FileIO, version: tuple[int, int, int]) -> bytes:
    """The whole of a file that was just opened, which must still have this version afterwards."""
    data = file.readall()
    if version_of(file) != version:
        raise FileChangedError(file.name)
    return data
