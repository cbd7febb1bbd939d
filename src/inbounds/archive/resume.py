"""Finds what is already in an output's place, so that a run can resume where another stopped.

There is no journal, and no date is trusted. An output appears whole or not at all, and it is up to date
only if its contents match its source's. Another version of inbounds may have written it with other bytes.
"""

import errno
import io
import os
import stat
from pathlib import Path

import numpy as np

import inbounds as ib
from inbounds.archive.jobs import Options
from inbounds.archive.results import ArchiveError
from inbounds.archive.tasks import Run, Task
from inbounds.image.io.files import open_regular, read_error

BLOCK_BYTES = 1 << 20
"""Files that are copied or compared are read in blocks of this size."""


def read_existing_outputs(tasks: list[Task], options: Options) -> None:
    """Set `existing` for each task that has something in its output's place, unless `force` replaces that.

    An error is only stored, since the file may yet be copied under another name.
    """
    files, wanted = ib.Files([task.output_path for task in tasks]), []
    for index in np.flatnonzero(files.errors != errno.ENOENT).tolist():
        try:
            if output_exists(tasks[index].output_path, options):
                wanted.append(index)
        except ArchiveError as error:
            tasks[index].existing = error
    if wanted:
        contents, errors = files.read(np.array(wanted))
        for index, data, code in zip(wanted, contents, errors.tolist(), strict=True):
            tasks[index].existing = read_error(code, files.names[index]) if code else data


def output_exists(output_path: Path, options: Options) -> bool:
    """Return whether a file is there that `force` does not replace. Anything else raises an ArchiveError."""
    try:
        status = os.lstat(output_path)
    except OSError:  # Writing the output will report any error but that it is absent.
        return False
    if not stat.S_ISREG(status.st_mode):
        if os.path.exists(output_path) and not output_path.is_file():
            raise ArchiveError(f"{output_path} exists and is not a regular file")
        if not options.force:  # A link may lead to the source, and so be no copy at all.
            raise ArchiveError(f"{output_path} is a link; give force=True to replace it")
    return not options.force


def is_already_copied(source: str | Path, output_path: Path, run: Run) -> bool:
    """Return whether `output_path` has the source's bytes. A file with other bytes raises an ArchiveError."""
    if not output_exists(output_path, run.options):
        return False
    if not have_same_bytes(source, output_path, run):
        raise conflict_error(output_path)
    return True


def conflict_error(output_path: Path, difference: str | None = None) -> ArchiveError:
    detail = f" ({difference})" if difference else ""
    return ArchiveError(f"{output_path} exists with other contents; give force=True to replace it{detail}")


def have_same_bytes(a: str | Path, b: str | Path, run: Run) -> bool:
    with io.BufferedReader(open_regular(a)) as first, io.BufferedReader(open_regular(b)) as second:
        while (block := first.read(BLOCK_BYTES)) == second.read(BLOCK_BYTES):
            if not block:
                return True
            run.raise_if_stopped()
    return False
