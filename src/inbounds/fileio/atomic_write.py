"""Writes a file under a temporary name and then renames it, so that it appears whole or not at all."""

import contextlib
import errno
import functools
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from inbounds.fileio.permissions import output_permissions, set_permissions

_TEMPORARY_NAME = re.compile(r"\.inbounds-[0-9a-f]{16}\.tmp")


@contextlib.contextmanager
def atomic_write(
    output_path: Path, source: Path, overwrite: bool = True, source_stat: os.stat_result | None = None
) -> Iterator[BinaryIO]:
    """Open a new file that is renamed to `output_path` if the block succeeds.

    The file is never more readable than `source`. With `source_stat`, it gets the source's date and
    permissions. A link at `output_path` is then replaced and not followed, since nobody has checked where it
    leads.
    """
    output_path = output_path if source_stat else Path(os.path.realpath(output_path))
    temporary = output_path.with_name(f".inbounds-{secrets.token_hex(8)}.tmp")
    permissions = output_permissions(source, output_path, is_in_tree=source_stat is not None)
    opener = functools.partial(os.open, mode=0o600 if permissions else 0o666)
    try:
        with open(temporary, "xb", opener=opener) as file:
            yield file
        if permissions:
            set_permissions(temporary, permissions)
        if source_stat:
            with contextlib.suppress(OSError):  # Some network shares refuse to set times.
                os.utime(temporary, ns=(source_stat.st_atime_ns, source_stat.st_mtime_ns))
        if overwrite or not _try_hard_link(temporary, output_path):
            temporary.replace(output_path)
    finally:
        temporary.unlink(missing_ok=True)


def _try_hard_link(file: Path, name: Path) -> bool:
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


def is_temporary(name: str) -> bool:
    """Return whether `atomic_write` gives its temporary files such a name."""
    return _TEMPORARY_NAME.fullmatch(name) is not None


def remove_temporaries(folders: Iterable[Path]) -> None:
    """Remove the temporary files that a killed process left in these folders."""
    for folder in folders:
        with contextlib.suppress(OSError):  # The first write to the folder will report the error.
            for name in filter(is_temporary, os.listdir(folder)):
                (folder / name).unlink(missing_ok=True)
