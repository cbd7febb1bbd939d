"""Makes the system calls for files from Python: for a few files, and on systems other than Linux."""

from __future__ import annotations

import ctypes
import errno
import io
import itertools
import operator
import os
import stat
from typing import Any

from inbounds.runtime.backends.cpu import interrupts
from inbounds.runtime.memory.ragged import Words

_FLAGS = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOCTTY", "O_BINARY"))


class SerialFiles:
    """Paths or descriptors. `versions` and `errors` have a row for each."""

    def __init__(self, names: tuple[Any, ...]) -> None:
        self._names = names

    def stat(self, versions: Words, errors: Words) -> None:
        """Stores the version of each file, or its errno."""
        for number, name in enumerate(self._names):
            interrupts.raise_if_cancelled()
            try:
                versions[number] = _version(name)
            except OSError as error:
                errors[number] = error.errno or errno.EIO

    def read(self, versions: Words, errors: Words, ranges: Words) -> None:
        """Reads rows of (file, offset, length, address), and stores the errno of each file that fails."""
        for number, rows in itertools.groupby(ranges.tolist(), operator.itemgetter(0)):
            name = self._names[number]
            try:
                is_lent = type(name) is int
                with io.FileIO(name if is_lent else os.open(name, _FLAGS), closefd=not is_lent) as file:
                    for _, offset, length, address in rows:
                        interrupts.raise_if_cancelled()
                        _fill(memoryview((ctypes.c_char * length).from_address(address)), file, offset)
                    if _version(file.fileno()) != versions[number].tolist():
                        errors[number] = errno.ESTALE
            except OSError as error:
                errors[number] = error.errno or errno.EIO


def _version(file: str | int) -> list[int]:
    status = os.stat(file)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.ESPIPE, "")
    return [ctypes.c_int64(each).value for each in (status.st_size, status.st_mtime_ns, status.st_ino)]


def _fill(target: memoryview, file: io.FileIO, offset: int) -> None:
    while len(target):
        if hasattr(os, "preadv"):
            count = os.preadv(file.fileno(), [target], offset)
        else:
            file.seek(offset)
            count = file.readinto(target)
        if not count:
            raise OSError(errno.ESTALE, "")
        target, offset = target[count:], offset + count
