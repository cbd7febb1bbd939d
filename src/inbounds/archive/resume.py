"""Decides whether a file is already done, so that a run can resume where another stopped.

There is no journal, and no date is trusted. An output appears whole or not at all, and it is up to date
only if its contents match its source's. Another version of inbounds may have written it with other bytes.
"""

import enum
import filecmp
import os
from collections.abc import Callable
from pathlib import Path

from inbounds.archive.jobs import INCOMPLETE, Options, Outcome, SourceFile, success
from inbounds.archive.results import ArchiveError, Status
from inbounds.archive.verification import find_difference
from inbounds.fileio.errors import FILE_ERRORS
from inbounds.fileio.permissions import restrict_permissions


class OutputState(enum.Enum):
    MISSING = enum.auto()
    """There is no output, or `force` asks for a new one."""
    UP_TO_DATE = enum.auto()
    INCOMPLETE = enum.auto()
    """The output matches its source but for something that version 0.1.0 dropped. It may be replaced."""


def is_already_done(file: SourceFile, options: Options) -> bool:
    """Return whether the file's output is up to date, so that the file need not be converted."""
    if file.is_lossy(options):  # Such an output can only be compared with a fresh conversion.
        return False
    try:
        output = _read_existing_output(file.output_path, options)
    except FILE_ERRORS:  # The error comes again if this output is needed, but the file may be copied instead.
        return False
    return output is not None and find_difference(file, output, options) is None


def output_state(output_path: Path, options: Options, compare: Callable[[bytes], str | None]) -> OutputState:
    """Classify the file at `output_path`. `compare` returns how its bytes differ from what they should hold.

    A file with other contents is never replaced without `force`, so it raises an ArchiveError.
    """
    if (output := _read_existing_output(output_path, options)) is None:
        return OutputState.MISSING
    if (difference := compare(output)) not in (None, INCOMPLETE):
        raise _conflict_error(output_path, difference)
    return OutputState.INCOMPLETE if difference else OutputState.UP_TO_DATE


def is_converted_earlier(file: SourceFile, options: Options) -> bool:
    """Return whether a DICOM file that is now to be copied has a converted output from an earlier run.

    A file there that is neither a copy nor a conversion of it raises an ArchiveError.
    """
    if (output := _read_existing_output(file.output_path, options)) is None or output == file.data:
        return False
    if (difference := find_difference(file, output, options)) not in (None, INCOMPLETE):
        raise _conflict_error(file.output_path, difference)
    return True


def is_already_copied(source: Path, output_path: Path, options: Options) -> bool:
    """Return whether `output_path` has the source's bytes. A file with other bytes raises an ArchiveError."""
    if not _output_exists(output_path, options):
        return False
    if not have_same_bytes(source, output_path):
        raise _conflict_error(output_path)
    return True


def is_already_written(data: bytes, output_path: Path, options: Options) -> bool:
    """Return whether `output_path` has these bytes. A file with other bytes raises an ArchiveError."""
    if (output := _read_existing_output(output_path, options)) not in (None, data):
        raise _conflict_error(output_path)
    return output is not None


def already_done(source: Path, output_path: Path, message: str = "") -> Outcome:
    """Accept an up-to-date output. It loses any permissions that its source has lost since it was written."""
    restrict_permissions(output_path, source)
    return success(Status.ALREADY_DONE, source, output_path, message)


def _read_existing_output(output_path: Path, options: Options) -> bytes | None:
    """Return the bytes at `output_path`, or None if there is no file or `force` is to replace it."""
    return output_path.read_bytes() if _output_exists(output_path, options) else None


def _output_exists(output_path: Path, options: Options) -> bool:
    if os.path.exists(output_path) and not output_path.is_file():
        raise ArchiveError(f"{output_path} exists and is not a regular file")
    # A link may lead to the source, and so be no copy at all.
    if not options.force and os.path.islink(output_path):
        raise ArchiveError(f"{output_path} is a link; give force=True to replace it")
    return not options.force and os.path.lexists(output_path)


def _conflict_error(output_path: Path, difference: str | None = None) -> ArchiveError:
    detail = f" ({difference})" if difference else ""
    return ArchiveError(f"{output_path} exists with other contents; give force=True to replace it{detail}")


def have_same_bytes(a: Path, b: Path) -> bool:
    filecmp.clear_cache()  # filecmp's cache trusts sizes and dates.
    return filecmp.cmp(a, b, shallow=False)
