"""Reads files by their paths. Nothing is mapped, so a file that is rewritten meanwhile is only an error."""

import errno
import io
import os
import stat

_WITHOUT_WAITING = getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOCTTY", 0)


class FileChangedError(OSError):
    """A file was written to, replaced or removed between two reads."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(errno.ESTALE, "The file changed while it was being read", os.fspath(path))

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self.filename,)


def open_regular(path: str | os.PathLike[str]) -> io.FileIO:
    """Open a file for unbuffered reading. A pipe or a device could block for ever, so it is an OSError."""
    file = io.FileIO(path, opener=lambda name, flags: os.open(name, flags | _WITHOUT_WAITING))
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(errno.EINVAL, "Not a regular file, but a pipe or a device", os.fspath(path))
    return file


def version_of(file: io.FileIO) -> tuple[int, int, int]:
    """The size, the time of the last write and the inode, which together tell whether a file has changed."""
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns, status.st_ino


def read_file(path: str | os.PathLike[str]) -> bytes:
    """The whole of a regular file."""
    with open_regular(path) as file:
        return read_whole(file, version_of(file))


def read_whole(file: io.FileIO, version: tuple[int, int, int]) -> bytes:
    """The whole of a file that was just opened, which must still have this version afterwards."""
    data = file.readall()
    if version_of(file) != version:
        raise FileChangedError(file.name)
    return data
