"""Puts an output in its place, or finds it there already.

No journal is kept, and no date is trusted. An output appears whole, and only its contents show whose it is.
"""

import contextlib
import errno
import filecmp
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import inbounds as ib
from inbounds.cli.archive.jobs import Options, Outcome, Status
from inbounds.cli.messages import reason
from inbounds.cli.outputs import replacing
from inbounds.cli.permissions import restrict
from inbounds.image.io.files import open_regular

_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EROFS


class ArchiveError(ib.Error):
    """A file cannot be put in the archive."""


def existing(target: Path, options: Options) -> bytes | None:
    """The file in an output's place, unless it is to be replaced."""
    return target.read_bytes() if _is_occupied(target, options) else None


def done(source: Path, target: Path, note: str = "") -> Outcome:
    """For an output that is there already. Its source may have been closed to some readers since."""
    restrict(target, source)
    return Outcome(Status.DONE, note)


def write(data: bytes, source: Path, status: os.stat_result, target: Path, options: Options) -> bool:
    """Gives False if it was there already. `status` is the source's, from before it was read."""
    if _is_occupied(target, options):
        if target.stat().st_size != len(data) or target.read_bytes() != data:
            raise occupied(target)
        return False
    with _output(source, status, target, options) as file:
        file.write(data)
    return True


def copy(source: Path, target: Path, options: Options) -> bool:
    """Gives False if it was there already."""
    if _is_occupied(target, options):
        if not _are_equal(source, target):
            raise occupied(target)
        return False
    with open_regular(source) as original, _output(source, source.stat(), target, options) as file:
        shutil.copyfileobj(original, file)
        file.flush()
        if options.verify and not _are_equal(source, Path(file.name)):
            raise ArchiveError("verification failed: the copy differs")
    return True


def failure(error: Exception, target: Path | None = None) -> Outcome:
    """`target` is given if the error came of writing it."""
    if target and isinstance(error, OSError):
        return Outcome(Status.FAILED, f"cannot write {target}: {reason(error)}", 0, error.errno in _NO_ROOM)
    return Outcome(Status.FAILED, reason(error))


def _is_occupied(target: Path, options: Options) -> bool:
    if os.path.exists(target) and not target.is_file():
        raise ArchiveError(f"{target} exists and is not a regular file")
    if not options.force and os.path.islink(target):  # It may lead to the source, which is no copy of itself.
        raise ArchiveError(f"{target} is a link; give --force to replace it")
    return not options.force and os.path.lexists(target)


def occupied(target: Path, difference: str | None = None) -> ArchiveError:
    how = f" ({difference})" if difference else ""
    return ArchiveError(f"{target} exists with other contents; give --force to replace it{how}")


def _are_equal(a: Path, b: Path) -> bool:
    filecmp.clear_cache()
    return filecmp.cmp(a, b, shallow=False)


@contextlib.contextmanager
def _output(source: Path, status: os.stat_result, target: Path, options: Options) -> Iterator[BinaryIO]:
    like = status if options.is_tree else None
    with replacing(target, source, may_exist=options.force, like=like) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())  # Or a power cut could leave the name with half its contents.
