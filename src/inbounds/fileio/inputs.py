"""Reads an input file or pipe without blocking for ever."""

import errno
import os
from pathlib import Path

from inbounds.image.io.files import read_file


def read_input(path: Path) -> bytes:
    """Return the bytes of a regular file, or of a pipe that has a writer, such as /dev/stdin."""
    if not path.is_fifo():
        return read_file(path)
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        os.set_blocking(file.fileno(), True)
        if data := file.read():
            return data
    raise OSError(errno.EINVAL, "Not a regular file, but a pipe to which nothing is written", str(path))
