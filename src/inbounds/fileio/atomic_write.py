"""Writes a file under a temporary name and then renames it, so that it appears whole or not at all."""

import contextlib
import errno
import os
import random
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from inbounds.fileio.inputs import Location
from inbounds.fileio.permissions import named_output_permissions, permission_limit, set_permissions

_TEMPORARY_NAME = re.compile(r"\.inbounds-[0-9a-f]{16}\.tmp")
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_FOLDER_CANNOT_SYNC = errno.EINVAL, errno.ENOTSUP, errno.EBADF, errno.EACCES

_names = random.Random()  # It is seeded by the system. Asking that for each name would cost a system call.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_names.seed)


class PendingFile:
    """An open file with a temporary name beside its output path. Its owner must end with `discard`."""

    def __init__(self, output_path: Path, is_private: bool) -> None:
        self._output_path = os.fspath(output_path)
        self.folder = self._output_path.removesuffix(output_path.name) or os.curdir + os.sep
        """The path of the folder, with a separator at its end."""
        self.path = f"{self.folder}.inbounds-{_names.getrandbits(64):016x}.tmp"
        self.descriptor = os.open(self.path, _NEW_FILE, 0o600 if is_private else 0o666)
        self._is_open = self._has_temporary_name = True

    def write(self, data: bytes | memoryview) -> None:
        while data:
            data = data[os.write(self.descriptor, data) :]

    def set_times(self, accessed_ns: int, modified_ns: int) -> None:
        with contextlib.suppress(OSError):  # Some network shares refuse to set times.
            file = self.descriptor if os.utime in os.supports_fd else self.path
            os.utime(file, ns=(accessed_ns, modified_ns))

    def start_flushing(self) -> None:
        """Have the system start to write the contents to the disk, and do not wait for that.

        The first `os.fsync` of several such files then commits the metadata of them all.
        """
        if hasattr(os, "posix_fadvise"):
            with contextlib.suppress(OSError):  # It is only advice.
                os.posix_fadvise(self.descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def publish(self, overwrite: bool) -> None:
        """Close the file and give it its name. Without `overwrite`, a taken name is a FileExistsError."""
        self._close()
        if overwrite or not _try_hard_link(self.path, self._output_path):
            os.replace(self.path, self._output_path)
            self._has_temporary_name = False

    def discard(self) -> None:
        """Remove the temporary name, and with it the file unless that has been published."""
        with contextlib.suppress(OSError):  # Nothing that is kept depends on it.
            self._close()
        if self._has_temporary_name:
            self._has_temporary_name = False
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path)

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            os.close(self.descriptor)


@contextlib.contextmanager
def atomic_write(output_path: Path, source: Location) -> Iterator[BinaryIO]:
    """Open a new file that replaces `output_path` if the block succeeds. It is as closed as `source`."""
    output_path = Path(os.path.realpath(output_path))
    permissions = named_output_permissions(permission_limit(source, output_path.parent), output_path)
    pending = PendingFile(output_path, is_private=permissions is not None)
    try:
        with open(pending.path, "wb", opener=lambda *_: os.dup(pending.descriptor)) as file:
            yield file
        if permissions:
            set_permissions(pending.descriptor, permissions)
        pending.publish(overwrite=True)
    finally:
        pending.discard()


def _try_hard_link(file: str, name: str) -> bool:
    """Link `name` to the file, or return False if the file system has no hard links.

    Unlike a rename, this raises FileExistsError if the name has been taken meanwhile.
    """
    try:
        os.link(file, name)
    except OSError:
        if os.path.lexists(name):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        return False
    return True


def sync_folder(folder: str | Path) -> None:
    """Make a folder's names durable, unless its file system cannot or it may not be opened."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _FOLDER_CANNOT_SYNC:
            raise


def is_temporary(name: str) -> bool:
    """Return whether a `PendingFile` may have such a name."""
    return _TEMPORARY_NAME.fullmatch(name) is not None


def remove_temporaries(folders: Iterable[Path]) -> None:
    """Remove the temporary files that a killed process left in these folders."""
    for folder in folders:
        with contextlib.suppress(OSError):  # The first write to the folder will report the error.
            for name in filter(is_temporary, os.listdir(folder)):
                (folder / name).unlink(missing_ok=True)
