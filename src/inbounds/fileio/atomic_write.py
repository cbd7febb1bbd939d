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
    target: Path, source: Path, overwrite: bool = True, mirror: os.stat_result | None = None
) -> Iterator[BinaryIO]:
    """Open a new file that becomes `target` if the block succeeds. It is never more readable than `source`.

    `mirror` is the source's status, given if the file is to have the source's date and permissions. A link at
    `target` is then replaced and not followed, since nobody has checked where it leads.
    """
    target = target if mirror else Path(os.path.realpath(target))
    temporary = target.with_name(f".inbounds-{secrets.token_hex(8)}.tmp")
    permissions = output_permissions(source, target, is_mirror=mirror is not None)
    opener = functools.partial(os.open, mode=0o600 if permissions else 0o666)
    try:
        with open(temporary, "xb", opener=opener) as file:
            yield file
        if permissions:
            set_permissions(temporary, permissions)
        if mirror:
            with contextlib.suppress(OSError):  # Some network shares refuse to set times.
                os.utime(temporary, ns=(mirror.st_atime_ns, mirror.st_mtime_ns))
        if overwrite or not _try_hard_link(temporary, target):
            temporary.replace(target)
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
